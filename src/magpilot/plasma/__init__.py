"""One plasma, in JAX. Batch it with `jax.vmap`."""

"""Maximum a posteriori policy optimisation, which needs no gradients of the task."""

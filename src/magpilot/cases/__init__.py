"""The case files of `solve`."""

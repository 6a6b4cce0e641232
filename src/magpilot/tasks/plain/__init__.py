"""Tasks with no reference, whose measurements are one list of numbers. They run in NumPy."""

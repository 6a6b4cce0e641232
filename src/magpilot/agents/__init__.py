"""Ways to make a controller."""

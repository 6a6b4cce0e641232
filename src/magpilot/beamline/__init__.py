"""An accelerator's optics, and how its orbit responds to kicks."""

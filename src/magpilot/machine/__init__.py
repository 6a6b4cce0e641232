"""A validated tokamak description, and the magnetic operators built from it."""

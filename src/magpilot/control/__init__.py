"""The controller type."""

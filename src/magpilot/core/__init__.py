"""Errors, settings, files and the cache."""

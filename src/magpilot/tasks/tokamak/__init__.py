"""Magnetic control of a tokamak."""

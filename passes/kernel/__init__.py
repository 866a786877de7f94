"""Passes that make and lower kernels."""

"""Passes that make and lower the host program."""

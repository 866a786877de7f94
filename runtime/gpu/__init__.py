"""A GPU's memory, streams and programs, on top of one driver protocol."""

"""Devices, tensors, and calling compiled code. Nothing here imports xDSL."""

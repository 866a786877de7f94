"""Kernels that read quantized weights as the blocks that they are stored in."""

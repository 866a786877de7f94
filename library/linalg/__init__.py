"""Linear algebra kernels."""

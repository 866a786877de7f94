"""The kernels of state-space models such as Mamba."""

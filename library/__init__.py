"""The kernels, written in the public kernel language and registered as a user's ops are."""

from .algorithm.rowwise import rowwise
from .linalg.matmul import matmul

# The kernel for each op that the graph dialect names.
KERNELS = {"matmul": matmul}

__all__ = ["KERNELS", "rowwise"]

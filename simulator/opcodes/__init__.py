"""What each PTX instruction does. To add one, write a function under `@opcode` in the file of its kind."""

from . import bits, comparison, control, conversion, floats, integers, matrices, memory, warp_matrices, warps

__all__ = [
    "bits",
    "comparison",
    "control",
    "conversion",
    "floats",
    "integers",
    "matrices",
    "memory",
    "warp_matrices",
    "warps",
]

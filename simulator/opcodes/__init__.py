"""What each PTX instruction does. To add one, write a function under `@opcode` in the file of its kind."""

from . import (
    bits,
    bulk_copies,
    clusters,
    comparison,
    control,
    conversion,
    floats,
    integers,
    matrices,
    mbarriers,
    memory,
    warp_matrices,
    warpgroups,
    warps,
)

__all__ = [
    "bits",
    "bulk_copies",
    "clusters",
    "comparison",
    "control",
    "conversion",
    "floats",
    "integers",
    "matrices",
    "mbarriers",
    "memory",
    "warp_matrices",
    "warpgroups",
    "warps",
]

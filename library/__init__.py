"""The kernels and scaffolds that your own ops can build on. `docs/library.md` is their manual.

They are written in the public kernel language, and registered as a user's ops are.
"""

from . import structured
from .algorithm.monoid import Monoid
from .algorithm.monoids import ARGMAX, MAX, MIN, ONLINE_SOFTMAX, PRODUCT, SUM, WELFORD
from .algorithm.reduce import reduce
from .algorithm.rowwise import Row, rowwise
from .linalg.matmul import matmul

__all__ = [
    "ARGMAX", "MAX", "MIN", "ONLINE_SOFTMAX", "PRODUCT", "SUM", "WELFORD", "Monoid", "Row", "matmul", "reduce",
    "rowwise", "structured",
]  # fmt: skip

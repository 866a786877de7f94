"""The kernels and scaffolds that your own ops can build on. `docs/library.md` is their manual.

They are written in the public kernel language, and registered as a user's ops are.
"""

from .algorithm.monoid import Monoid
from .algorithm.monoids import ARGMAX, MAX, MIN, ONLINE_SOFTMAX, PRODUCT, SUM, WELFORD
from .algorithm.reduce import reduce
from .algorithm.rowwise import Row, rowwise
from .linalg.matmul import matmul, matmul_to_int32
from .nn.conv import conv
from .ordering.scan import scan
from .ordering.scatter import scatter
from .ordering.search import search
from .ordering.sort import argsort

# The kernel for each op that the graph dialect names. Internal.
KERNELS = {
    "matmul": matmul,
    "matmul_to_int32": matmul_to_int32,
    "conv": conv,
    "scan": scan,
    "scatter": scatter,
    "argsort": argsort,
    "search": search,
}

__all__ = [
    "ARGMAX", "MAX", "MIN", "ONLINE_SOFTMAX", "PRODUCT", "SUM", "WELFORD", "Monoid", "Row", "matmul", "reduce",
    "rowwise",
]  # fmt: skip

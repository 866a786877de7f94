"""Integer expressions: polynomials over symbols and variables, with floor division, mod, min and max.

They serve shapes, index maps, loop bounds and buffer sizes. A constant is always a Python `int`, so
`Dim` is `int | Expr` and ordinary arithmetic works on both. Divisors are taken to be positive.
"""

from .evaluate import SIZE_HINT, estimate, evaluate, rename, substitute
from .polynomial import (
    Atom,
    Call,
    Dim,
    Expr,
    Symbol,
    TooComplex,
    Var,
    constant_term,
    leaves,
    linear_in,
    product,
    symbol,
    symbols_of,
    variable,
    variables_of,
)
from .ranges import interval, proves_le, proves_lt
from .simplify import (
    broadcast,
    ceildiv,
    division_count,
    exact_quotient,
    floordiv,
    maximum,
    minimum,
    mod,
    recombine,
    rejoin,
    round_up,
)
from .text import format_dim, format_shape

__all__ = [
    "SIZE_HINT",
    "Atom",
    "Call",
    "Dim",
    "Expr",
    "Symbol",
    "TooComplex",
    "Var",
    "broadcast",
    "ceildiv",
    "constant_term",
    "division_count",
    "estimate",
    "evaluate",
    "exact_quotient",
    "floordiv",
    "format_dim",
    "format_shape",
    "interval",
    "leaves",
    "linear_in",
    "maximum",
    "minimum",
    "mod",
    "product",
    "proves_le",
    "proves_lt",
    "recombine",
    "rejoin",
    "rename",
    "round_up",
    "substitute",
    "symbol",
    "symbols_of",
    "variable",
    "variables_of",
]  # fmt: skip

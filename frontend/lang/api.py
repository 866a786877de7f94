"""The names in `fusile.lang`. The library's kernels are written with these and nothing more."""

from ...ir.builder import Index, Scalar
from ...ir.layout import Layout
from .functions import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cast,
    ceil,
    ceildiv,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    fma,
    fmod,
    lanes,
    log,
    log10,
    log1p,
    log2,
    maximum,
    minimum,
    opaque,
    pow,
    reduce_lanes,
    round,
    select,
    sin,
    sinh,
    splat,
    sqrt,
    tan,
    tanh,
    target,
    thread_count,
    trunc,
    unravel,
    upper_bound,
)
from .loops import foreach, parallel_range, static_range, vector_range
from .op import Op, op
from .refs import Input, Output, Ref, column_panels, local, scratch

__all__ = [
    "Index", "Input", "Layout", "Op", "Output", "Ref", "Scalar", "acos", "acosh", "asin", "asinh", "atan", "atan2",
    "atanh", "cast", "ceil", "ceildiv", "column_panels", "copysign", "cos", "cosh", "erf", "exp", "expm1", "floor",
    "fma", "fmod", "foreach", "lanes", "local", "log", "log10", "log1p", "log2", "maximum", "minimum", "op", "opaque",
    "parallel_range", "pow", "reduce_lanes", "round", "scratch", "select", "sin", "sinh", "splat", "sqrt",
    "static_range", "tan", "tanh", "target", "thread_count", "trunc", "unravel", "upper_bound", "vector_range",
]  # fmt: skip

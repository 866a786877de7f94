"""The functions of the kernel language. Each takes numbers, run-time scalars and vectors alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.target import Target
from ...ir import index_map, kernel
from ...ir.builder import Index, Operand, Scalar
from ...ir.expr import interval
from .state import builder, current


def target() -> Target:
    """The machine that the kernel is being compiled for."""
    return current().target


def thread_count() -> Index:
    """How many threads will run the kernel. Use it to size tasks, and never let it change a result."""
    return builder().index(kernel.THREADS)


def lanes(count: int) -> Any:
    """The vector `0, 1, ..., count - 1`: `x[i + lang.lanes(8)]` is eight neighbours, and `if` on a vector masks."""
    if type(count) is not int or not 1 <= count <= 1024 or count & (count - 1):
        raise FusileError(f"a vector's lane count must be a power of two up to 1024, not {count!r}")
    return builder().lanes(count)


def splat(value: Operand, dtype: DType, count: int = 1) -> Scalar:
    """A number or scalar as `dtype`, in each of `count` lanes."""
    lanes(count)
    return builder().convert(value, DType.of(dtype), count)


def cast(value: Operand, dtype: DType) -> Scalar:
    """A number, scalar or vector as `dtype`."""
    return builder().cast(value, DType.of(dtype))


def select(condition: Operand, if_true: Operand, if_false: Operand) -> Any:
    """One of two values that are both computed, with no branch."""
    return builder().select(condition, if_true, if_false)


def reduce_lanes(value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    """Combine the lanes of a vector, or of a tuple of vectors, pairwise into scalars."""
    from .calls import converted

    function = converted(combine)
    if isinstance(value, tuple | list):
        return tuple(builder().across_lanes(value, function))
    return builder().across_lanes([value], lambda low, high: [function(low[0], high[0])])[0]


def unravel(position: Index, shape: Sequence[Index]) -> tuple[Index, ...]:
    """The coordinate at a row-major position in a shape."""
    into = builder()
    return tuple(map(into.index, index_map.unravel(into.expression(position), [*map(into.expression, shape)])))


def ceildiv(numerator: Any, divisor: Any) -> Any:
    """The quotient, rounded up."""
    return (numerator + divisor - 1) // divisor


def opaque(index: Index) -> Index:
    """The index, computed once here. Coordinates that use it stay short, since they no longer see how it was made."""
    return builder().opaque(index)


def upper_bound(index: Index) -> float:
    """The largest value that an index is known to stay within at compile time, which may be infinity."""
    return interval(builder().expression(index))[1]


def minimum(*values: Operand) -> Any:
    """The smallest, or NaN if there is one. Python's `min` means this in a kernel."""
    return functools.reduce(lambda a, b: builder().apply("minimum", a, b), values)


def maximum(*values: Operand) -> Any:
    """The largest, or NaN if there is one. Python's `max` means this in a kernel."""
    return functools.reduce(lambda a, b: builder().apply("maximum", a, b), values)


def fma(a: Operand, b: Operand, c: Operand) -> Any:
    """`a * b + c`, for floats with one rounding where the target can."""
    first, second, third = builder().unify([a, b, c])
    return builder().apply("fma", first, second, third) if first.dtype.is_float else first * second + third


def _math(name: str) -> Callable[..., Any]:
    def function(*values: Operand) -> Any:
        into = builder()
        operands = into.unify(values)
        if not operands[0].dtype.is_float:
            if name in ("floor", "ceil", "trunc", "round"):
                return operands[0]
            operands = [into.convert(x, DType.float64, x.lanes, weak=True) for x in operands]
        expected = 2 if name in ("atan2", "copysign", "fmod", "pow") else 1
        if len(operands) != expected:
            raise FusileError(f"{name} takes {expected} arguments, not {len(operands)}")
        return into.apply(name, *operands)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`ops.{name}` for scalars and vectors."
    return function


sqrt, exp, expm1, erf, pow = map(_math, ("sqrt", "exp", "expm1", "erf", "pow"))
log, log1p, log2, log10 = map(_math, ("log", "log1p", "log2", "log10"))
sin, cos, tan, asin, acos, atan, atan2 = map(_math, ("sin", "cos", "tan", "asin", "acos", "atan", "atan2"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_math, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
floor, ceil, trunc, round, copysign, fmod = map(_math, ("floor", "ceil", "trunc", "round", "copysign", "fmod"))

"""Reductions, under the array API standard's names."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...base.dtypes import DType, Number
from ...ir.builder import Scalar
from ...ir.expr import Dim, product
from ...ir.index_map import Shape
from .elementwise import FLOAT, NUMERIC, astype, check_kind, maximum, primitive, select, sqrt
from .operation import operation
from .primitives import as_tensor, make_map, make_reduce, normalize_axes, require
from .value import TensorValue
from .views import permute_dims, reshape

Axes = int | Sequence[int] | None


def _as_one_axis(x: TensorValue, axes: list[int]) -> tuple[TensorValue, int]:
    """A view in which the given axes are one, and the position of that axis."""
    if len(axes) == 1:
        return x, axes[0]
    place = axes[-1] - len(axes) + 1 if axes else x.ndim
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    sizes = [x.shape[axis] for axis in kept]
    gathered = permute_dims(x, [*kept[:place], *axes, *kept[place:]])
    return reshape(gathered, [*sizes[:place], product(x.shape[axis] for axis in axes), *sizes[place:]]), place


def _reduced_shape(shape: Shape, axes: list[int], keepdims: bool) -> list[Dim]:
    return [1 if axis in axes else size for axis, size in enumerate(shape) if keepdims or axis not in axes]


def _reduce(x: TensorValue, axis: Axes, keepdims: bool, name: str, identity: Number) -> TensorValue:
    axes = sorted(normalize_axes(axis, x.ndim))
    if not axes:
        return x
    flat, place = _as_one_axis(x, axes)
    (result,) = make_reduce([flat], place, [identity], lambda a, b: [primitive(name)(a, b)])
    return reshape(result, _reduced_shape(x.shape, axes, keepdims))


def _accumulate(x: Any, axis: Axes, dtype: DType | None, keepdims: bool, name: str, identity: Number) -> TensorValue:
    x = as_tensor(x)
    target = DType.of(dtype or (x.dtype if x.dtype.is_float else DType.uint64 if x.dtype.is_unsigned else DType.int64))
    check_kind(target, NUMERIC)
    return astype(_reduce(astype(astype(x, target), target.accumulator), axis, keepdims, name, identity), target)


@operation
def sum(x: Any, /, axis: Axes = None, *, dtype: DType | None = None, keepdims: bool = False) -> TensorValue:
    """The sum. Integers and bools add up in 64 bits unless `dtype` is given, and 16-bit floats in float32."""
    return _accumulate(x, axis, dtype, keepdims, "add", 0)


@operation
def prod(x: Any, /, axis: Axes = None, *, dtype: DType | None = None, keepdims: bool = False) -> TensorValue:
    """The product, with the types of `sum`."""
    return _accumulate(x, axis, dtype, keepdims, "multiply", 1)


@operation
def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> TensorValue:
    """The largest element, or NaN if there is one. Of no elements, it is the dtype's lowest value."""
    x = as_tensor(x)
    return _reduce(x, axis, keepdims, "maximum", x.dtype.lowest)


@operation
def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> TensorValue:
    """The smallest element, or NaN if there is one. Of no elements, it is the dtype's highest value."""
    x = as_tensor(x)
    return _reduce(x, axis, keepdims, "minimum", x.dtype.highest)


@operation
def all(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> TensorValue:
    """Whether no element is zero."""
    return _reduce(astype(x, DType.bool), axis, keepdims, "and", True)


@operation
def any(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> TensorValue:
    """Whether some element is not zero."""
    return _reduce(astype(x, DType.bool), axis, keepdims, "or", False)


def count_of(x: TensorValue, axis: Axes) -> Dim:
    return product(x.shape[place] for place in normalize_axes(axis, x.ndim))


def widened(x: Any) -> tuple[TensorValue, DType]:
    """A float tensor in the type that its arithmetic is done in, and the type that it came in."""
    x = as_tensor(x)
    check_kind(x.dtype, FLOAT)
    return astype(x, x.dtype.accumulator), x.dtype


@operation
def mean(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> TensorValue:
    """The arithmetic mean."""
    wide, dtype = widened(x)
    return astype(sum(wide, axis=axis, keepdims=keepdims) / count_of(wide, axis), dtype)


@operation
def var(x: Any, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> TensorValue:
    """The variance, in two passes. `correction=1` gives the sample variance."""
    wide, dtype = widened(x)
    centred = wide - mean(wide, axis=axis, keepdims=True)
    divisor = maximum(astype(count_of(wide, axis), wide.dtype) - correction, 0)
    return astype(sum(centred * centred, axis=axis, keepdims=keepdims) / divisor, dtype)


@operation
def std(x: Any, /, axis: Axes = None, *, correction: float = 0.0, keepdims: bool = False) -> TensorValue:
    """The square root of `var`."""
    wide, dtype = widened(x)
    return astype(sqrt(var(wide, axis=axis, correction=correction, keepdims=keepdims)), dtype)


def _position_of_best(x: Any, axis: int | None, keepdims: bool, largest: bool) -> TensorValue:
    x = as_tensor(x)
    axes = normalize_axes(None if axis is None else [axis], x.ndim)
    flat, place = _as_one_axis(x, axes)
    require(1, "<=", flat.shape[place], "needs an element to choose, but the axis has size {}", flat.shape[place])
    positions = make_map([], flat.shape, lambda region: region.index(region.at[place]))
    beats: Callable[[Scalar, Scalar], Scalar] = (lambda a, b: a > b) if largest else (lambda a, b: a < b)

    def combine(a: Scalar, a_at: Scalar, b: Scalar, b_at: Scalar) -> list[Scalar]:
        wins, ties = beats(a, b), a == b
        if a.dtype.is_float:  # NaN beats every number, as in NumPy.
            wins, ties = wins | ((a != a) & (b == b)), ties | ((a != a) & (b != b))
        keep = wins | (ties & (a_at < b_at))
        return [select(keep, a, b), select(keep, a_at, b_at)]

    worst = x.dtype.lowest if largest else x.dtype.highest
    _, best = make_reduce([flat, positions], place, [worst, DType.int64.highest], combine)
    return reshape(best, _reduced_shape(x.shape, axes, keepdims))


@operation
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> TensorValue:
    """The position of the largest element. Ties take the lowest position."""
    return _position_of_best(x, axis, keepdims, largest=True)


@operation
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> TensorValue:
    """The position of the smallest element. Ties take the lowest position."""
    return _position_of_best(x, axis, keepdims, largest=False)

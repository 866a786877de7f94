"""Resampling onto a finer or a coarser grid, one axis at a time."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import expr
from ...ir.expr import Dim, ceildiv, exact_quotient, floordiv, proves_le
from ...ir.types import as_dim
from . import reductions
from .creation import arange
from .elementwise import astype, clip, floor, maximum, where
from .indexing import take
from .interpolation import SUPPORT, as_floats, check_choice, from_floats, weight_at
from .operation import operation
from .primitives import as_tensor, make_view, require, require_sizes
from .value import TensorValue
from .views import expand_dims
from .windows import per_axis

_MOST_UNROLLED = 4
_FINEST_DENOMINATOR = 2**30

Number = Any
"""A size where that is possible, so that the arithmetic is exact, and otherwise a float64 tensor of rank 0."""


@dataclass(frozen=True)
class Line:
    """Element `i` of the result lies at `(slope * i + offset) / divisor` in the input."""

    slope: Number
    offset: Number
    divisor: Number

    @property
    def is_exact(self) -> bool:
        return not any(isinstance(each, TensorValue) for each in (self.slope, self.offset, self.divisor))

    def positions(self, count: Dim) -> TensorValue:
        return (arange(count, dtype=DType.float64) * self.slope + self.offset) / self.divisor


@dataclass(frozen=True)
class ResizedAxis:
    """An axis that goes from `size` elements to `count`, magnified by `numerator / denominator`."""

    axis: int
    size: Dim
    count: Dim
    numerator: Number
    denominator: Number

    @staticmethod
    def to(axis: int, size: Dim, count: Dim) -> ResizedAxis:
        require_sizes([count])
        if isinstance(factor := exact_quotient(count, size), int) and factor > 0:
            return ResizedAxis(axis, size, count, factor, 1)
        return ResizedAxis(axis, size, count, count, size)

    @staticmethod
    def by(axis: int, size: Dim, scale: Any, count: Dim | None = None) -> ResizedAxis:
        up, down = _simplest_fraction(scale).as_integer_ratio()
        return ResizedAxis(axis, size, floordiv(size * up, down) if count is None else count, up, down)

    def line(self, coordinates: str) -> Line:
        """For the names that ONNX gives to the ways in which the two grids lie on each other."""
        up, down = self.numerator, self.denominator
        has_several = _one_if_positive(self.count - 1)
        match coordinates:
            case "asymmetric":
                return Line(down, 0, up)
            case "align_corners":
                return Line(self.size - 1, 0, expr.maximum(self.count - 1, 1))
            case "half_pixel":
                return Line(2 * down, down - up, 2 * up)
            case "pytorch_half_pixel":
                return Line(2 * down, (down - up) * has_several, 2 * up)
            case "half_pixel_symmetric":
                return Line(2 * down, down - up + self.size * up - self.count * down, 2 * up)
            case "tf_half_pixel_for_nn":  # It must not shift the batch, or any other axis that is not scaled.
                gap = up - down
                is_scaled = (
                    astype(gap != 0, DType.float64) if isinstance(gap, TensorValue) else _one_if_positive(gap * gap)
                )
                return Line(2 * down, down * is_scaled, 2 * up)
            case _:
                raise FusileError(f"unknown coordinate mode {coordinates!r}")


def _one_if_positive(dim: Dim) -> Dim:
    return expr.minimum(expr.maximum(dim, 0), 1)


def _simplest_fraction(scale: Any) -> Fraction:
    """The fraction that a float32 stands for. 0.7 is stored as a little less, yet must take 10 elements to 7."""
    if not isinstance(scale, numbers.Real) or not 1 / _FINEST_DENOMINATOR <= float(scale) <= _FINEST_DENOMINATOR:
        raise FusileError(f"a scale must be a positive number of a sensible size, not {scale!r}")
    fractions = [Fraction(float(scale)).limit_denominator(2**bits) for bits in range(_FINEST_DENOMINATOR.bit_length())]
    return next((each for each in fractions if np.float32(each) == np.float32(scale)), fractions[-1])


@dataclass(frozen=True)
class Filter:
    """How elements are blended. "nearest" is written as `floor(position + rounding)`, with ties up or down."""

    mode: str
    rounding: Fraction = Fraction(1, 2)
    ties_up: bool = True
    cubic_slope: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False


def resample(x: TensorValue, axes: Sequence[tuple[ResizedAxis, Line]], how: Filter) -> TensorValue:
    check_choice("mode", how.mode, SUPPORT)
    for each, _ in axes:
        require(expr.minimum(each.count, 1), "<=", each.size, f"axis {each.axis} is empty, so it cannot be resized")
    moved = [(each, line) for each, line in axes if not _is_unmoved(each, line)]
    if how.mode == "nearest" or not moved:
        for each, line in moved:
            x = _pick(x, each, line, how)
        return x
    wide = as_floats(x)
    for each, line in reversed(moved):  # The last axis needs gathers, so it goes while the others are still short.
        wide = _blend(wide, each, line, how)
    return from_floats(wide, x.dtype)


def _is_unmoved(axis: ResizedAxis, line: Line) -> bool:
    is_level = line.is_exact and line.offset == 0 and line.divisor in (line.slope, expr.maximum(line.slope, 1))
    return is_level and axis.count == axis.size


def _pick(x: TensorValue, axis: ResizedAxis, line: Line, how: Filter) -> TensorValue:
    if not line.is_exact:
        shifted = line.positions(axis.count) + float(how.rounding)
        nearest = floor(shifted) if how.ties_up else -floor(-shifted) - 1
        return take(x, clip(astype(nearest, DType.int64), 0, axis.size - 1), axis=axis.axis)
    up, down = how.rounding.as_integer_ratio()

    def source(position: Dim) -> Dim:
        numerator = (line.slope * position + line.offset) * down + line.divisor * up - (0 if how.ties_up else 1)
        return expr.minimum(expr.maximum(floordiv(numerator, line.divisor * down), 0), axis.size - 1)

    shape = [axis.count if a == axis.axis else size for a, size in enumerate(x.shape)]
    return make_view(x, shape, lambda at: [source(i) if a == axis.axis else i for a, i in enumerate(at)])


def _blend(x: TensorValue, axis: ResizedAxis, line: Line, how: Filter) -> TensorValue:
    reach, stretch = SUPPORT[how.mode], 1
    if how.antialias and not (line.is_exact and proves_le(axis.denominator, axis.numerator)):
        stretch = maximum(astype(axis.denominator, DType.float64) / axis.numerator, 1)
        is_tensor = isinstance(axis.numerator, TensorValue)  # The count was rounded down, so it gives a bound.
        up, down = (axis.count, axis.size) if is_tensor else (axis.numerator, axis.denominator)
        reach = expr.maximum(ceildiv(reach * down, up), reach)
    positions = line.positions(axis.count)
    places = floor(positions) + expand_dims(arange(1 - reach, reach + 1, dtype=DType.float64), 1)  # [taps, count]
    weights = weight_at((places - positions) / stretch, how.mode, how.cubic_slope)
    indices = clip(astype(places, DType.int64), 0, axis.size - 1)
    if how.exclude_outside:
        weights = where((places < 0) | (places >= axis.size), 0, weights)
    if how.exclude_outside or how.antialias:
        weights /= reductions.sum(weights, axis=0)
    weights = expand_dims(astype(weights, x.dtype), range(2, x.ndim - axis.axis + 1))
    if isinstance(reach, int) and 2 * reach <= _MOST_UNROLLED:
        first, *others = (take(x, indices[tap], axis=axis.axis) * weights[tap] for tap in range(2 * reach))
        return sum(others, first)
    # The reach is rounded up, and an infinity that it takes in must not spread.
    return reductions.sum(where(weights == 0, 0, take(x, indices, axis=axis.axis) * weights), axis=axis.axis)


@operation
def resize(
    x: Any,
    /,
    size: Any = None,
    *,
    scale: Any = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    antialias: bool = False,
) -> TensorValue:
    """Resample `[batch, channels, *space]` to a `size` or by a `scale`, in mode nearest, linear or cubic."""
    x = as_tensor(x)
    if x.ndim < 3:
        raise FusileError(f"needs a tensor of shape [batch, channels, *space], but got {x.type}")
    if size is None and scale is None:
        raise FusileError("needs a size or a scale")
    check_choice("coordinates", coordinates, ("half_pixel", "align_corners", "asymmetric"))
    counts = [None if size is None else as_dim(count) for count in per_axis("size", size, x.ndim - 2)]
    require_sizes([count for count in counts if count is not None])
    axes = [
        ResizedAxis.to(axis, x.shape[axis], count)
        if factor is None and count is not None
        else ResizedAxis.by(axis, x.shape[axis], factor, count)
        for axis, (count, factor) in enumerate(zip(counts, per_axis("scale", scale, x.ndim - 2), strict=True), 2)
    ]
    rounding = Fraction(0) if coordinates == "asymmetric" else Fraction(1, 2)
    how = Filter(
        mode, rounding, cubic_slope=-0.5 if antialias else -0.75, antialias=antialias, exclude_outside=antialias
    )
    return resample(x, [(axis, axis.line(coordinates)) for axis in axes], how)

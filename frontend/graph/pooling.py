"""Pooling. A small window is one map over shifted views of the input, so it fuses and keeps the input's layout."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.builder import Scalar
from ...ir.expr import Dim, ceildiv, maximum, minimum, product, proves_le, proves_lt
from ...ir.index_map import Coordinates, Shape, ravel, unravel
from ...ir.types import as_dim
from . import reductions
from .elementwise import FLOAT, NUMERIC, check_kind, isnan, primitive, select, where
from .operation import operation
from .primitives import MapRegion, as_tensor, make_map, make_reduce, make_view, require
from .value import TensorValue
from .views import expand_dims, squeeze
from .windows import Slide, per_axis, slides

# Each tap of a map is a load in the kernel's code.
_MOST_UNROLLED = 32

Finish = Callable[[Scalar, MapRegion], Scalar]


@dataclass(frozen=True)
class PooledAxis:
    """An axis of `size` elements, on which a window takes `count` positions."""

    axis: int
    slide: Slide
    size: Dim
    count: Dim

    def source(self, at: Coordinates, tap: Dim) -> Dim:
        return self.slide.source(at[self.axis], tap)

    def nearest(self, at: Coordinates, tap: Dim) -> Dim:
        """The element to load: the tap's own, or the edge's if the tap is in the padding."""
        source = self.source(at, tap)
        raised = source if self._starts_inside(tap) else maximum(source, 0)
        return raised if self._ends_inside(tap) else minimum(raised, self.size - 1)

    def tests(self, region: MapRegion, tap: Dim) -> list[Scalar]:
        """What must hold for a tap to be in the input, apart from what always does."""
        source = self.source(region.at, tap)
        margins = [] if self._starts_inside(tap) else [source]
        margins += [] if self._ends_inside(tap) else [self.size - 1 - source]
        return [region.index(margin) >= 0 for margin in margins]

    def _starts_inside(self, tap: Dim) -> bool:
        return proves_le(0, self.slide.source(0, tap))

    def _ends_inside(self, tap: Dim) -> bool:
        return proves_lt(self.slide.source(self.count - 1, tap), self.size)

    @property
    def nearest_is_in_window(self) -> bool:
        """Whether a tap in the padding loads an element that another tap of its window has anyway."""
        slide = self.slide
        return slide.dilation == 1 and proves_lt(slide.before, slide.taps) and proves_lt(slide.after, slide.taps)

    def taps_inside(self, at: Coordinates, count_padding: bool) -> Dim:
        slide, start = self.slide, self.source(at, 0)
        low, high = (-slide.before, self.size + slide.after) if count_padding else (0, self.size)
        first, end = (ceildiv(edge - start, slide.dilation) for edge in (low, high))
        if proves_le(slide.source(self.count - 1, slide.taps - 1) + 1, high):
            end = slide.taps
        return maximum(minimum(end, slide.taps) - maximum(first, 0), 0)


def pooled_axes(
    x: TensorValue, window: Any, strides: Any = None, padding: Any = 0, dilations: Any = 1, ceil_mode: bool = False
) -> list[PooledAxis]:
    if x.ndim < 3:
        raise FusileError(f"needs a tensor of shape [batch, channels, *space], but got {x.type}")
    taps = tuple(map(as_dim, per_axis("window", window, x.ndim - 2)))
    axes: list[PooledAxis] = []
    for axis, slide in enumerate(slides(taps, taps if strides is None else strides, dilations, padding), 2):
        size = x.shape[axis]
        require(1, "<=", size, f"cannot pool axis {axis}, whose size is {{}}", size)
        axes.append(PooledAxis(axis, slide, size, slide.positions(size, ceil_mode)))
    return axes


def _pooled_shape(x: TensorValue, axes: Sequence[PooledAxis]) -> Shape:
    counts = {each.axis: each.count for each in axes}
    return tuple(counts.get(axis, size) for axis, size in enumerate(x.shape))


def _nearest(axes: Sequence[PooledAxis], at: Coordinates, taps: Coordinates) -> list[Dim]:
    moved = {each.axis: each.nearest(at, tap) for each, tap in zip(axes, taps, strict=True)}
    return [moved.get(axis, coordinate) for axis, coordinate in enumerate(at)]


def _inside(region: MapRegion, axes: Sequence[PooledAxis], taps: Coordinates, value: Scalar, other: Any) -> Scalar:
    """`value` for a tap in the input, and `other` for one in the padding."""
    tests = [test for each, tap in zip(axes, taps, strict=True) for test in each.tests(region, tap)]
    return select(functools.reduce(operator.and_, tests), value, other) if tests else value


def _unchanged(value: Scalar, *_: object) -> Scalar:
    return value


def fold_windows(
    x: TensorValue,
    axes: Sequence[PooledAxis],
    combine: str,
    start: Callable[[Scalar], Scalar] = _unchanged,
    finish: Finish = _unchanged,
) -> TensorValue:
    """`finish` of the "add" or the "maximum" of `start` of each window's elements. The padding takes no part."""
    extents = [each.slide.taps for each in axes]
    shape = _pooled_shape(x, axes)
    masked = [each for each in axes if combine != "maximum" or not each.nearest_is_in_window]

    def identity(dtype: DType) -> Any:
        return dtype.lowest if combine == "maximum" else 0

    def term(region: MapRegion, element: Scalar, taps: Coordinates) -> Scalar:
        value = start(element)
        return _inside(region, masked, tuple(taps[axes.index(each)] for each in masked), value, identity(value.dtype))

    if isinstance(total := product(extents), int) and total <= _MOST_UNROLLED:
        window = list(itertools.product(*(range(int(extent)) for extent in extents)))

        def fill(region: MapRegion) -> Scalar:
            terms = [term(region, element, taps) for element, taps in zip(region.elements, window, strict=True)]
            return finish(functools.reduce(primitive(combine), terms), region)

        views = [make_view(x, shape, lambda at, taps=taps: _nearest(axes, at, taps)) for taps in window]
        return make_map(views, shape, fill)
    if len(axes) > 1:  # An axis at a time takes the sum of the extents in work, not their product.
        return fold_windows(fold_windows(x, axes[:1], combine, start), axes[1:], combine, finish=finish)
    unfolded = make_view(x, (*shape, total), lambda at: _nearest(axes, at[:-1], at[-1:]))
    terms = make_map([unfolded], unfolded.shape, lambda region: term(region, region.elements[0], region.at[-1:]))
    (folded,) = make_reduce([terms], x.ndim, [identity(terms.dtype)], lambda a, b: [primitive(combine)(a, b)])
    return make_map([squeeze(folded, -1)], shape, lambda region: finish(region.elements[0], region))


def widen(element: Scalar) -> Scalar:
    return element.astype(element.dtype.accumulator)


@operation
def max_pool(
    x: Any, /, window: Any, *, strides: Any = None, padding: Any = 0, dilations: Any = 1, ceil_mode: bool = False
) -> TensorValue:
    """The largest element of each window of `[batch, channels, *space]`. `strides` is the window by default."""
    x = as_tensor(x)
    check_kind(x.dtype, NUMERIC)
    return fold_windows(x, pooled_axes(x, window, strides, padding, dilations, ceil_mode), "maximum")


@operation
def avg_pool(
    x: Any,
    /,
    window: Any,
    *,
    strides: Any = None,
    padding: Any = 0,
    dilations: Any = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> TensorValue:
    """The mean of each window. `count_padding` counts the padding as zeros, but never what `ceil_mode` overhangs."""
    x = as_tensor(x)
    check_kind(x.dtype, FLOAT)
    axes = pooled_axes(x, window, strides, padding, dilations, ceil_mode)

    def divide(total: Scalar, region: MapRegion) -> Scalar:
        counts = [each.taps_inside(region.at, count_padding) for each in axes]
        factors: list[Any] = [n if isinstance(n, int) else region.index(n).astype(total.dtype) for n in counts]
        return (total / functools.reduce(operator.mul, factors)).astype(x.dtype)

    return fold_windows(x, axes, "add", widen, divide)


def max_pool_indices(x: TensorValue, window: Any, *, column_major: bool = False, **options: Any) -> TensorValue:
    """Where in its channel's flattened space each element of `max_pool` first is, or -1 if its window is empty."""
    axes = pooled_axes(x, window, **options)
    best, space, extents = fold_windows(x, axes, "maximum"), x.shape[2:], [each.slide.taps for each in axes]
    shape, none = (*best.shape, product(extents)), DType.int64.highest
    unfolded = make_view(x, shape, lambda at: _nearest(axes, at[:-1], unravel(at[-1], extents)))

    def place(region: MapRegion) -> Scalar:
        taps = unravel(region.at[-1], extents)
        sources = [each.source(region.at, tap) for each, tap in zip(axes, taps, strict=True)]
        return _inside(region, axes, taps, region.index(ravel(sources, space)), none)

    is_best = (unfolded == expand_dims(best, -1)) | isnan(unfolded)
    first = reductions.min(where(is_best, make_map([], shape, place), none), axis=-1)
    found = first
    if column_major:
        found, rest = 0, first
        for size in reversed(space):
            found, rest = rest % size + found * size, rest // size
    return where(first == none, -1, found)

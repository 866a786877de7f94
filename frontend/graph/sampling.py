"""Reading a tensor between its elements, at positions that come from data."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import expr
from ...ir.expr import Dim
from ...ir.index_map import Shape
from .broadcasting import agree, stretch_to
from .elementwise import astype, clip, floor, minimum, round, where
from .indexing import make_gather
from .interpolation import SUPPORT, as_floats, check_choice, from_floats, weight_at
from .reductions import widened
from .value import TensorValue
from .views import expand_dims, rebind


@dataclass(frozen=True)
class Tap:
    """One of the elements that positions on an axis draw on. Where `counts` is false, it stands for a zero."""

    index: TensorValue
    weight: TensorValue | None
    counts: TensorValue | None


def taps_at(position: TensorValue, size: Dim, mode: str, padding: str, align_corners: bool = False) -> list[Tap]:
    """`padding` says what lies outside the axis: "zeros", its "border" or its "reflection"."""
    reach = SUPPORT[mode]
    if padding != "reflection":  # Nothing changes further out, and an infinite position has no fraction.
        position = clip(position, -reach - 1, size + reach)
    places = [floor(position) + step for step in range(1 - reach, reach + 1)] or [round(position)]
    taps: list[Tap] = []
    for place in places:
        index = astype(place, DType.int64)
        if padding == "reflection":  # The mirrors stand on the outer elements, or half an element beyond.
            period = expr.maximum(2 * size - 2 * align_corners, 1)
            index = minimum(index % period, period - (not align_corners) - index % period)
        weight = weight_at(position - place, mode) if reach else None
        counts = (place >= 0) & (place < size) if padding == "zeros" else None
        taps.append(Tap(clip(index, 0, size - 1), weight, counts))
    return taps


def weighted_corners(
    x: TensorValue, taps: Sequence[Sequence[Tap]], shape: Shape, samples: TensorValue | None = None
) -> list[TensorValue]:
    """The terms that add up to `x` at some positions on its last axes.

    The first axes of `shape` are the other axes of `x`, except that `samples` may pick from the very first.
    """
    first = x.ndim - len(taps)
    picked = {} if samples is None else {0: stretch_to(samples, shape)}
    terms: list[TensorValue] = []
    for corner in itertools.product(*taps):
        indices = {axis: stretch_to(tap.index, shape) for axis, tap in enumerate(corner, first)}
        term = make_gather(x, picked | indices, shape, lambda at: at[len(picked) : first])
        if weights := [tap.weight for tap in corner if tap.weight is not None]:
            term = as_floats(term)
            term *= astype(functools.reduce(operator.mul, weights), term.dtype)
        if tests := [tap.counts for tap in corner if tap.counts is not None]:
            term = where(functools.reduce(operator.and_, tests), term, False)
        terms.append(term)
    return terms


def grid_sample(x: TensorValue, grid: TensorValue, mode: str, padding: str, align_corners: bool) -> TensorValue:
    """`[n, c, *space]` at the points `[n, *out, len(space)]`, whose coordinates run from -1 to 1, last axis first."""
    check_choice("mode", mode, SUPPORT)
    check_choice("the padding mode", padding, ("zeros", "border", "reflection"))
    problem = f"{grid.type} is no grid for {x.type}"
    if x.ndim < 3 or grid.ndim != x.ndim:
        raise FusileError(problem)
    agree(grid.shape[0], x.shape[0], problem)
    agree(grid.shape[-1], x.ndim - 2, problem)
    points = expand_dims(rebind(widened(grid)[0], [x.shape[0], *grid.shape[1:]]), 1)
    taps: list[list[Tap]] = []
    for axis, size in enumerate(x.shape[2:]):
        from_start = points[..., x.ndim - 3 - axis] + 1
        position = from_start / 2 * (size - 1) if align_corners else (from_start * size - 1) / 2
        taps.append(taps_at(position, size, mode, padding, align_corners))
    first, *others = weighted_corners(x, taps, (*x.shape[:2], *grid.shape[1:-1]))
    return from_floats(sum(others, first), x.dtype) if others else first

"""Rotary position embeddings. They are composed of primitives, so equal tables merge and the rotation fuses."""

from __future__ import annotations

import math
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.builder import Scalar
from ...ir.expr import Dim
from ...ir.index_map import Coordinates
from .broadcasting import stretch_to
from .elementwise import FLOAT, check_kind, primitive, select
from .operation import operation
from .primitives import MapRegion, as_tensor, make_map, make_view, require
from .value import TensorValue
from .views import concat


@operation
def rotary_embedding(x: Any, positions: Any, frequencies: Any, *, interleaved: bool = False) -> TensorValue:
    """Rotate pairs of elements of `x [..., tokens, heads, size]` by `positions [..., tokens]` times `frequencies`.

    With `n` frequencies, pair `i` is elements `i` and `i + n`, or if `interleaved`, `2 * i` and `2 * i + 1`. Elements
    from `2 * n` on stay as they are. The angles are taken in float64, so large positions lose nothing.
    """
    x, positions, frequencies = map(as_tensor, (x, positions, frequencies))
    check_kind(x.dtype, FLOAT)
    if x.ndim < 3:
        raise FusileError(f"x must be [..., tokens, heads, size], but it is {x.type}")
    if positions.dtype is DType.bool:
        raise FusileError(f"positions must be numbers, but they are {positions.type}")
    if frequencies.ndim != 1 or not frequencies.dtype.is_float:
        raise FusileError(f"frequencies must be a vector of floats, but they are {frequencies.type}")
    (pairs,), size = frequencies.shape, x.shape[-1]
    require(2 * pairs, "<=", size, "{} frequencies need heads of twice that size, but theirs is {}", pairs, size)
    if pairs == 0:
        return x
    shape = (*x.shape[:-1], 2 * pairs)
    table = _cosines_and_sines(stretch_to(positions, x.shape[:-2]), frequencies, x.dtype.accumulator)

    def half_and_pair(at: Coordinates) -> tuple[Dim, Dim]:
        return (at[-1] % 2, at[-1] // 2) if interleaved else (at[-1] // pairs, at[-1] % pairs)

    def partner(at: Coordinates) -> list[Dim]:
        half, pair = half_and_pair(at)
        return [*at[:-1], 2 * pair + 1 - half if interleaved else (1 - half) * pairs + pair]

    def rotate(region: MapRegion) -> Scalar:
        own, other, cosine, sine = (element.astype(table.dtype) for element in region.elements)
        is_first = region.index(half_and_pair(region.at)[0]) == 0
        return (own * cosine + other * select(is_first, -sine, sine)).astype(x.dtype)

    operands = [
        make_view(x, shape, lambda at: at),
        make_view(x, shape, partner),
        make_view(table, shape, lambda at: [*at[:-2], 0, half_and_pair(at)[1]]),
        make_view(table, shape, lambda at: [*at[:-2], 1, half_and_pair(at)[1]]),
    ]
    rotated = make_map(operands, shape, rotate)
    if shape == x.shape:
        return rotated
    rest = make_view(x, (*x.shape[:-1], size - 2 * pairs), lambda at: [*at[:-1], 2 * pairs + at[-1]])
    return concat([rotated, rest], axis=-1)


def _cosines_and_sines(positions: TensorValue, frequencies: TensorValue, dtype: DType) -> TensorValue:
    """`[..., tokens, 2, pairs]`: one tensor, so that it takes one launch."""
    shape = (*positions.shape, 2, *frequencies.shape)

    def fill(region: MapRegion) -> Scalar:
        position, frequency = (element.astype(DType.float64) for element in region.elements)
        angle = position * frequency
        if dtype is not DType.float64:  # Whole turns go first, since float32 could not hold what is left beside them.
            angle = (angle - primitive("round")(angle * (1 / math.tau)) * math.tau).astype(dtype)
        return select(region.index(region.at[-2]) == 0, primitive("cos")(angle), primitive("sin")(angle))

    return make_map([make_view(positions, shape, lambda at: at[:-2]), stretch_to(frequencies, shape)], shape, fill)

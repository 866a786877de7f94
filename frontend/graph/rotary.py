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
    table = _factors(stretch_to(positions, x.shape[:-2]), frequencies, x.dtype.accumulator, interleaved)

    def partner(at: Coordinates) -> list[Dim]:
        half, pair = _half_and_pair(at[-1], pairs, interleaved)
        return [*at[:-1], 2 * pair + 1 - half if interleaved else (1 - half) * pairs + pair]

    def rotate(region: MapRegion) -> Scalar:
        own, other, cosine, sine = (element.astype(table.dtype) for element in region.elements)
        return (own * cosine + other * sine).astype(x.dtype)

    operands = [
        make_view(x, shape, lambda at: at),
        make_view(x, shape, partner),
        make_view(table, shape, lambda at: [*at[:-2], 0, at[-1]]),
        make_view(table, shape, lambda at: [*at[:-2], 1, at[-1]]),
    ]
    rotated = make_map(operands, shape, rotate)
    if shape == x.shape:
        return rotated
    rest = make_view(x, (*x.shape[:-1], size - 2 * pairs), lambda at: [*at[:-1], 2 * pairs + at[-1]])
    return concat([rotated, rest], axis=-1)


def _half_and_pair(element: Dim, pairs: Dim, interleaved: bool) -> tuple[Dim, Dim]:
    return (element % 2, element // 2) if interleaved else (element // pairs, element % pairs)


def _factors(positions: TensorValue, frequencies: TensorValue, dtype: DType, interleaved: bool) -> TensorValue:
    """`[..., tokens, 2, 2 * pairs]`: for each element, the factor of itself, and that of its partner."""
    (pairs,) = frequencies.shape
    shape = (*positions.shape, 2, 2 * pairs)

    def fill(region: MapRegion) -> Scalar:
        position, frequency = (element.astype(DType.float64) for element in region.elements)
        angle = position * frequency
        if dtype is not DType.float64:  # Whole turns go first, since float32 could not hold what is left beside them.
            angle = (angle - primitive("round")(angle * (1 / math.tau)) * math.tau).astype(dtype)
        angle = select(region.index(_half_and_pair(region.at[-1], pairs, interleaved)[0]) == 0, -angle, angle)
        return select(region.index(region.at[-2]) == 0, primitive("cos")(angle), primitive("sin")(angle))

    operands = [
        make_view(positions, shape, lambda at: at[:-2]),
        make_view(frequencies, shape, lambda at: [_half_and_pair(at[-1], pairs, interleaved)[1]]),
    ]
    return make_map(operands, shape, fill)

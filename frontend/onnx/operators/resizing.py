"""Resize, and Upsample before it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir import expr
from ....ir.expr import Dim, floordiv, product
from ...graph.elementwise import astype, floor, where
from ...graph.interpolation import check_choice
from ...graph.primitives import normalize_axes, require, require_sizes
from ...graph.resizing import Filter, Line, ResizedAxis, resample
from ...graph.sizes import size_from
from ...graph.value import TensorValue
from ...graph.views import expand_dims, reshape
from ..node import Node, operator

# For each, what is added before rounding down, and whether a whole number stays as it is.
_NEAREST = {
    "floor": (Fraction(0), True),
    "ceil": (Fraction(1), False),
    "round_prefer_floor": (Fraction(1, 2), False),
    "round_prefer_ceil": (Fraction(1, 2), True),
}
_ALMOST_ONE = 1 - 1e-9


def _is_given(node: Node, position: int) -> bool:
    """Opset 11 has an empty tensor in place of an input that is left out."""
    return node.has(position) and node[position].size != 0


def _one_each(name: str, count: Dim, axes: Sequence[int], per_axis: int = 1) -> None:
    wanted = per_axis * len(axes)
    require(count, "==", wanted, f"{name} must have {wanted} elements for {len(axes)} axes, but has {{}}", count)


def _by_scales(node: Node, position: int, axes: Sequence[int]) -> list[ResizedAxis]:
    """Old exporters join a constant 1 for the batch and the channels to ratios of sizes, and those axes stay fixed."""
    is_data, shape = node.is_data(position), node[0].shape
    known = node.partly_known(position) if is_data else node.numbers(position, "scales")
    _one_each("scales", len(known), axes)
    return [
        _by_data(axis, shape[axis], reshape(node[position], [len(axes)])[number])
        if scale is None
        else ResizedAxis.by(axis, shape[axis], scale)
        for number, (axis, scale) in enumerate(zip(axes, known, strict=True))
    ]


def _by_data(axis: int, size: Dim, scale: TensorValue) -> ResizedAxis:
    extent = scale * size  # Rounding to float32 undoes the scale's own rounding: 0.7 takes 10 elements to 7.
    return ResizedAxis(axis, size, size_from(astype(floor(extent), DType.int64)), astype(extent, DType.float64), size)


def _to_sizes(node: Node, axes: Sequence[int]) -> list[ResizedAxis]:
    counts, sizes = node.sizes(3), [node[0].shape[axis] for axis in axes]
    _one_each("sizes", len(counts), axes)
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    check_choice("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    if policy == "stretch":
        return list(map(ResizedAxis.to, axes, sizes, counts))
    require_sizes(counts)
    down = product(sizes)
    ratios = [count * product(sizes[:n] + sizes[n + 1 :]) for n, count in enumerate(counts)]
    up = (expr.minimum if policy == "not_larger" else expr.maximum)(*ratios)
    return [
        ResizedAxis(axis, size, floordiv(2 * size * up + down, 2 * down), up, down)
        for axis, size in zip(axes, sizes, strict=True)
    ]


def _crop_lines(node: Node, axes: Sequence[ResizedAxis]) -> list[Line]:
    if not _is_given(node, 1):
        raise FusileError("tf_crop_and_resize needs the input roi")
    _one_each("roi", node[1].size, [each.axis for each in axes], per_axis=2)
    starts, ends = reshape(astype(node[1], DType.float64), [2, len(axes)])
    lines: list[Line] = []
    for each, start, end in zip(axes, starts, ends, strict=True):
        first, span, steps = start * (each.size - 1), (end - start) * (each.size - 1), expr.maximum(each.count - 1, 1)
        is_alone = astype(each.count, DType.int64) == 1
        lines.append(Line(span, first * steps + where(is_alone, span / 2, 0), steps))
    return lines


def _crop(node: Node, axes: Sequence[ResizedAxis], how: Filter) -> TensorValue:
    placed = list(zip(axes, _crop_lines(node, axes), strict=True))
    result = resample(node[0], placed, how)
    fill = astype(node.get("extrapolation_value", 0.0), result.dtype)
    for each, line in placed:
        positions = expand_dims(line.positions(each.count), range(1, result.ndim - each.axis))
        result = where((positions < 0) | (positions > each.size - 1), fill, result)
    return result


@operator("Upsample")
def upsample(node: Node) -> TensorValue:
    """It is also Resize at opset 10, where a nearest element is the one below, but the one above when shrinking."""
    mode = node.get("mode", "nearest")
    check_choice("mode", mode, ("nearest", "linear"))

    def line(axis: ResizedAxis) -> Line:
        plain, up, down = axis.line("asymmetric"), axis.numerator, axis.denominator
        if mode != "nearest":
            return plain
        if isinstance(up, TensorValue):
            return replace(plain, offset=where(up < down, up * _ALMOST_ONE, 0))
        return replace(plain, offset=up - 1) if up < down else plain

    axes = _by_scales(node, 1, range(node[0].ndim))
    return resample(node[0], [(axis, line(axis)) for axis in axes], Filter(mode, Fraction(0)))


@operator("Resize")
def resize(node: Node) -> TensorValue:
    if node.opset < 11:
        return upsample(node)
    if _is_given(node, 2) == _is_given(node, 3):
        raise FusileError("needs either scales or sizes")
    chosen = normalize_axes(node.get("axes"), node[0].ndim)
    axes = _by_scales(node, 2, chosen) if _is_given(node, 2) else _to_sizes(node, chosen)
    check_choice("nearest_mode", nearest := node.get("nearest_mode", "round_prefer_floor"), _NEAREST)
    how = Filter(
        node.get("mode", "nearest"),
        *_NEAREST[nearest],
        cubic_slope=node.get("cubic_coeff_a", -0.75),
        antialias=bool(node.get("antialias", 0)),
        exclude_outside=bool(node.get("exclude_outside", 0)),
    )
    coordinates = node.get("coordinate_transformation_mode", "half_pixel")
    if coordinates == "tf_crop_and_resize":
        return _crop(node, axes, how)
    return resample(node[0], [(axis, axis.line(coordinates)) for axis in axes], how)

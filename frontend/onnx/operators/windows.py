"""The attributes that convolution and pooling share."""

from __future__ import annotations

from typing import Any

from ....base.errors import FusileError
from ....ir.expr import Dim, ceildiv, floordiv, maximum
from ....ir.index_map import Shape
from ...graph.windows import slides
from ..node import Node

_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def window_options(node: Node, space: Shape, taps: Shape) -> dict[str, Any]:
    """`strides`, `dilations` and `padding`, as `ops.conv` and the pools take them."""
    options = {name: node.get(name) or 1 for name in ("strides", "dilations")}
    if not auto_pad(node).startswith("SAME"):
        return options | {"padding": explicit_padding(node, len(space))}
    totals = [
        maximum((ceildiv(size, slide.stride) - 1) * slide.stride + slide.span - size, 0)
        for size, slide in zip(space, slides(taps, **options), strict=True)
    ]
    return options | {"padding": [split_padding(total, auto_pad(node)) for total in totals]}


def auto_pad(node: Node) -> str:
    mode = node.get("auto_pad") or "NOTSET"
    if mode not in _AUTO_PADS:
        raise FusileError(f"auto_pad is {mode!r}, but it must be one of {', '.join(_AUTO_PADS)}")
    return mode


def explicit_padding(node: Node, rank: int) -> list[tuple[Dim, Dim]]:
    pads = (auto_pad(node) == "NOTSET" and node.get("pads")) or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise FusileError(f"pads must have two numbers for each of the {rank} spatial axes, but it is {pads}")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def split_padding(total: Dim, mode: str) -> tuple[Dim, Dim]:
    """The odd element goes at the end for SAME_UPPER, and otherwise at the start."""
    half = floordiv(total, 2)
    return (half, total - half) if mode == "SAME_UPPER" else (total - half, half)

"""ONNX's operators that move blocks of an image into its channels, or back."""

from __future__ import annotations

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.builder import Scalar
from ....ir.expr import Dim, floordiv, maximum, minimum, mod, product
from ....ir.index_map import Coordinates, ravel, unravel
from ...graph import reductions
from ...graph.elementwise import select
from ...graph.interpolation import check_choice
from ...graph.primitives import MapRegion, make_map, make_view, require, require_sizes
from ...graph.value import TensorValue
from ...graph.windows import counts_per_axis, slides
from ..node import Node, operator
from .windows import window_options


def _blocks(node: Node) -> tuple[TensorValue, int, bool]:
    """The input, the side of a block, and whether a channel's blocks are next to each other in depth."""
    if node[0].ndim != 4:
        raise FusileError(f"needs a tensor of shape [batch, channels, height, width], but got {node[0].type}")
    check_choice("mode", mode := node.get("mode", "DCR"), ("DCR", "CRD"))
    return node[0], counts_per_axis("blocksize", node.get("blocksize"), 1)[0], mode == "CRD"


def _divided(size: Dim, parts: Dim) -> Dim:
    require(mod(size, parts), "==", 0, "an axis of size {} does not divide into blocks of {}", size, parts)
    return floordiv(size, parts)


@operator("DepthToSpace")
def depth_to_space(node: Node) -> TensorValue:
    x, side, by_channel = _blocks(node)
    channels = _divided(x.shape[1], side * side)

    def source(at: Coordinates) -> list[Dim]:
        within = at[2] % side * side + at[3] % side
        depth = at[1] * side * side + within if by_channel else within * channels + at[1]
        return [at[0], depth, at[2] // side, at[3] // side]

    return make_view(x, [x.shape[0], channels, x.shape[2] * side, x.shape[3] * side], source)


@operator("SpaceToDepth")
def space_to_depth(node: Node) -> TensorValue:
    x, side, by_channel = _blocks(node)
    batch, channels, *space = x.shape

    def source(at: Coordinates) -> list[Dim]:
        if by_channel:
            channel, row, column = unravel(at[1], [channels, side, side])
        else:
            row, column, channel = unravel(at[1], [side, side, channels])
        return [at[0], channel, at[2] * side + row, at[3] * side + column]

    return make_view(x, [batch, channels * side * side, *(_divided(size, side) for size in space)], source)


@operator("Col2Im")
def col2im(node: Node) -> TensorValue:
    """Each element of the image adds up the taps that fell on it, so nothing is scattered."""
    x, image, window = node[0], tuple(node.sizes(1)), tuple(node.sizes(2))
    if x.ndim != 3 or len(image) != len(window):
        raise FusileError(f"needs columns of rank 3 and two shapes of one rank, but got {x.type}, {image} and {window}")
    require_sizes(image)
    axes = slides(window, **window_options(node, image, window))
    counts = [slide.positions(size) for slide, size in zip(axes, image, strict=True)]
    require(x.shape[2], "==", product(counts), "there are {} blocks, but the image has {}", x.shape[2], product(counts))
    area = product(window)

    def starts(at: Coordinates) -> list[Dim]:
        """Where a window would start, counted from where the first does, for a tap to fall on an element."""
        taps = unravel(at[2], window)
        return [place - slide.source(0, tap) for slide, place, tap in zip(axes, at[3:], taps, strict=True)]

    def source(at: Coordinates) -> list[Dim]:
        each_axis = zip(axes, starts(at), counts, strict=True)
        block = [minimum(maximum(start // slide.stride, 0), count - 1) for slide, start, count in each_axis]
        return [at[0], at[1] * area + at[2], ravel(block, counts)]

    def if_it_falls(region: MapRegion) -> Scalar:
        (element,) = region.elements
        for slide, start, count in zip(axes, starts(region.at), counts, strict=True):
            margin = minimum(start, (count - 1) * slide.stride - start, -(start % slide.stride))
            element = select(region.index(margin) >= 0, element, False)
        return element

    taps = make_view(x, [x.shape[0], _divided(x.shape[1], area), area, *image], source)
    landed = make_map([taps], taps.shape, if_it_falls)
    return reductions.any(landed, axis=2) if x.dtype is DType.bool else reductions.sum(landed, axis=2, dtype=x.dtype)

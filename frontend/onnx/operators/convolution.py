"""Conv and ConvTranspose."""

from __future__ import annotations

from dataclasses import replace

from ....base.errors import FusileError
from ....ir.expr import format_shape, maximum, minimum
from ....ir.index_map import Shape
from ...graph.convolution import conv, transposed_conv
from ...graph.value import TensorValue
from ...graph.windows import counts_per_axis, slides
from ..node import Node, operator
from .windows import auto_pad, explicit_padding, split_padding, window_options


def window_of(node: Node, weights: TensorValue) -> Shape:
    x = node[0]
    if x.ndim < 3 or weights.ndim != x.ndim:
        shapes = f"{format_shape(x.shape)} and {format_shape(weights.shape)}"
        raise FusileError(f"the input and the filters need one rank of at least 3, but are {shapes}")
    window, stated = weights.shape[2:], node.get("kernel_shape")
    if stated and all(isinstance(size, int) for size in window) and tuple(stated) != window:
        raise FusileError(f"kernel_shape is {stated}, but the filters are {format_shape(weights.shape)}")
    return window


@operator("Conv")
def _conv(node: Node) -> TensorValue:
    options = window_options(node, node[0].shape[2:], window_of(node, node[1]))
    return conv(node[0], node[1], node.optional(2), groups=node.get("group", 1), **options)


@operator("ConvTranspose")
def _conv_transpose(node: Node) -> TensorValue:
    window, space, mode = window_of(node, node[1]), node[0].shape[2:], auto_pad(node)
    rank = len(window)
    axes = slides(window, node.get("strides") or 1, node.get("dilations") or 1, explicit_padding(node, rank))
    extras = counts_per_axis("output_padding", node.get("output_padding") or 0, rank, least=0)
    wanted = node.get("output_shape")
    if wanted:  # Some exporters put the batch and the channels first.
        wanted = counts_per_axis("output_shape", wanted[2:] if len(wanted) == rank + 2 else wanted, rank, least=0)
    elif mode.startswith("SAME"):
        wanted = [size * slide.stride for size, slide in zip(space, axes, strict=True)]
    for axis, (size, slide, extra) in enumerate(zip(space, axes, extras, strict=True)):
        before, after = slide.before, slide.after
        if wanted:
            excess = (size - 1) * slide.stride + slide.span + extra - wanted[axis]
            before, after = split_padding(maximum(excess, 0), mode)
            after = after + minimum(excess, 0)
        axes[axis] = replace(slide, before=before, after=after - extra)
    return transposed_conv(node[0], node[1], node.optional(2), axes, node.get("group", 1))

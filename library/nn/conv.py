"""Convolution: the choice of path, and the path for groups of few channels."""

from __future__ import annotations

from typing import Any

from ...frontend.lang import api as lang
from ...ir.graph import conv_type
from ..linalg.gpu import multiply_on_gpu
from ..linalg.product import dot
from .convolution import Convolution, block_size
from .direct import convolve_directly
from .patches import PatchProduct

# A group with no more channels than this on either side would leave a register tile nearly empty.
_FEW_CHANNELS = 4
_MOST_UNROLLED = 32


@lang.op("nn.conv", shape=conv_type)
def conv(
    out: lang.Output, x: lang.Input, weights: lang.Input, *, strides: Any, dilations: Any, padding: Any, groups: int
) -> None:
    """The kernel behind `ops.conv`."""
    problem = Convolution(out, x, weights, strides, dilations, padding, groups)
    if groups > 1 and max(lang.upper_bound(problem.inputs), lang.upper_bound(problem.outputs)) <= _FEW_CHANNELS:
        _channel_by_channel(problem, out, x, weights)
        return
    problem.prefer_blocks(out, x)
    if not lang.target().is_gpu:
        convolve_directly(problem, weights)
        return
    if weights.is_constant:
        weights.pack(problem.panels(max(weights.shape[0], 1)))
    multiply_on_gpu(PatchProduct(problem))


def _channel_by_channel(problem: Convolution, out: lang.Output, x: lang.Input, weights: lang.Input) -> None:
    """A depthwise convolution, or one nearly so. Neighbouring channels share a vector."""
    images, channels, *space = out.shape
    block, depth, sum_type = block_size(channels, channels), problem.depth, out.dtype.accumulator
    out.prefer_blocks(1, block)
    x.prefer_blocks(1, block_size(x.shape[1], x.shape[1]))
    if weights.is_constant and channels > 0:
        weights.pack(lang.Layout.blocked(weights.type.shape, 0, block))

    def compute(index: tuple[Any, ...]) -> None:
        image, number, *position, within = index
        channel = number * block + within

        def factors(k: Any) -> tuple[Any, Any]:
            source, *tap = lang.unravel(k, weights.shape[1:])
            element = problem.under(image, channel // problem.outputs * problem.inputs + source, position, tap)
            return element.astype(sum_type), weights[(channel, source, *tap)].astype(sum_type)

        if lang.upper_bound(depth) <= _MOST_UNROLLED and isinstance(depth, int):
            total = lang.cast(0, sum_type)
            for k in lang.unrolled_range(depth, by=max(depth, 1)):
                total = lang.fma(*factors(k), total)
        else:
            total = dot(factors, depth, sum_type)
        out[(image, channel, *position)] = total

    lang.foreach((images, channels // max(block, 1), *space, block), compute)

"""A convolution on a CPU, which reads its input in place.

A register tile has a strip of output positions as its rows, and a panel of filters as its columns. The depth is walked
in *runs*, such as a block of channels under one tap, along which each position's elements lie side by side. A task
takes a block of strips and one panel. It sums a slice of runs at a time in scratch, and stores each element once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...frontend.lang import api as lang
from ...ir.expr import Dim, estimate
from .convolution import Convolution
from .strips import RegisterTile, Split, Stream, width_from

# So many products are summed at a time, which keeps long sums accurate.
_LONGEST_SLICE = 256
# With fewer strips in a block, its tasks would wait for their filters to come from memory.
_FEWEST_STRIPS = 17
_MOST_STRIPS = 64
_L2_SHARE = 4
# A padded copy is made if an image of it has few positions, or not many more than the windows read.
_FEW_POSITIONS, _MOST_STORED_PER_READ = 1 << 18, 16


def convolve_directly(conv: Convolution, weights: lang.Input) -> None:
    images, _, *space = conv.out.shape
    tile = RegisterTile.choose(conv.sum_type, images, math.prod(space), conv.outputs)
    if conv.groups == 1 or (isinstance(conv.outputs, int) and conv.outputs % tile.width == 0):
        stride = tile.width
    else:  # A group's last tile overhangs, into sums that are never stored.
        stride = weights.shape[0] + tile.width
    weights.pack(conv.panels(stride))
    strips, panels = lang.ceildiv(conv.positions, tile.rows), (conv.groups, lang.ceildiv(conv.outputs, tile.width))
    # A block's input stays in a part of L2 while the panels stream past.
    per_strip = max(tile.rows * lang.upper_bound(conv.inputs) * tile.dtype.itemsize, 1)
    most_strips = int(min(max(lang.target().l2_bytes / _L2_SHARE / per_strip, _FEWEST_STRIPS), _MOST_STRIPS))
    # The pool deals out the tasks in order, so a thread gets the positions that it wrote in the layer before.
    threads, per_block = lang.thread_count(), math.prod(panels)
    fewest = lang.opaque(max(lang.ceildiv(strips, most_strips), lang.ceildiv(threads, max(per_block, 1)), 1))
    sharing = lang.opaque(max(min(fewest, threads), 1))
    blocks = Split(strips, lang.ceildiv(fewest, sharing) * sharing)
    plan = _Plan(_without_padding(conv), tile, most_strips, stride, Stream.pace_for(stride, blocks.size))
    for task in lang.parallel_range(blocks.count * per_block):
        block, group, panel = lang.unravel(task, (blocks.count, *panels))
        plan.compute(*blocks.part(block), group, lang.opaque(panel) * tile.width)


def _without_padding(conv: Convolution) -> Convolution:
    """The same convolution of a padded and widened copy, unless the inner loop can take the input as it is."""
    images, channels, *space = conv.x.type.shape
    none = [(0, 0)] * len(space)
    copied, tested = (none, conv.padding) if _has_vast_padding(conv) else (conv.padding, none)
    if conv.x.dtype is conv.sum_type and not any(map(any, copied)):
        return conv
    shape: Any = [images, channels, *_padded(space, copied)]
    block = conv.run if conv.along_channels else 1
    padded = lang.scratch(conv.sum_type, shape, lang.Layout.blocked(shape, 1, block) if block > 1 else None)
    plain = replace(conv, strides=[1] * len(space), padding=copied)

    def copy(index: tuple[Any, ...]) -> None:
        image, number, *position, within = index
        channel = number * block + within
        padded[(image, channel, *position)] = plain.under(image, channel, position, [0] * len(space))

    lang.foreach([padded.shape[0], padded.shape[1] // block, *padded.shape[2:], block], copy)
    return replace(conv, x=padded, padding=tested)


def _has_vast_padding(conv: Convolution) -> bool:
    """Whether long strides or dilations step over nearly all of it, so that testing each place beats storing it."""
    space, reads = conv.x.type.shape[2:], (*conv.out.type.shape[2:], *conv.weights.type.shape[2:])
    stored, given, read = (math.prod(map(estimate, each)) for each in (_padded(space, conv.padding), space, reads))
    return stored > max(_FEW_POSITIONS, _MOST_STORED_PER_READ * (given + read))


def _padded(space: Sequence[Dim], padding: Sequence[Sequence[int]]) -> list[Dim]:
    return [size + sum(pads) for size, pads in zip(space, padding, strict=True)]


@dataclass(frozen=True)
class _Plan:
    conv: Convolution
    tile: RegisterTile
    most_strips: int  # In a block.
    stride: Any  # Between the rows of a panel.
    pace: Any

    def compute(self, first_strip: Any, strips: Any, group: Any, left: Any) -> None:
        conv, tile = self.conv, self.tile
        runs, per_slice = conv.depth // conv.run, max(_LONGEST_SLICE // conv.run, 1)
        if isinstance(runs, int) and runs > 0:
            per_slice = lang.ceildiv(runs, lang.ceildiv(runs, per_slice))
        # With only one slice no sum has to wait, so every strip can use the same memory.
        keeps_sums = lang.upper_bound(runs) > per_slice
        kept = lang.scratch(tile.dtype, [self.most_strips if keeps_sums else 1, tile.rows, tile.width])
        channel = group * conv.outputs + left
        panel = conv.weights.pointer(channel, *[0] * (conv.weights.ndim - 1))
        for first in range(0, max(runs, 1), per_slice):
            start = panel + first * conv.run * self.stride
            for strip in range(strips):
                top, own = (first_strip + strip) * tile.rows, kept.pointer(strip if keeps_sums else 0, 0, 0)
                filters = Stream.for_strip(start, self.stride, per_slice * conv.run, strip, self.pace)
                sums = self._sum_runs(top, group, first, min(per_slice, runs - first), filters)
                tile.save(sums, own, tile.width, adds=keeps_sums and first > 0)
                if first + per_slice >= runs:
                    for row in range(min(tile.rows, conv.positions - top)):
                        image, *position = conv.place(lang.opaque(top + row))
                        for column in lang.vector_range(width_from(left, conv.outputs, tile.width)):
                            conv.out[(image, channel + column, *position)] = own[row * tile.width + column]

    def _sum_runs(self, top: Any, group: Any, first: Any, count: Any, filters: Stream) -> list[Any]:
        """Rows past the end repeat the last."""
        conv, tile = self.conv, self.tile
        places = [conv.place(lang.opaque(min(top + row, conv.positions - 1))) for row in lang.static_range(tile.rows)]
        sums = tile.zeros()
        for run in range(count):

            def factors(k: Any, run: Any = run) -> list[Any]:
                channel, tap = conv.channel_and_tap((first + run) * conv.run, k)
                return [conv.under(image, group * conv.inputs + channel, at, tap) for image, *at in places]

            sums = tile.add_products(sums, conv.run, factors, filters.after(run * conv.run))
        return sums

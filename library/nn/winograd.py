"""A 3x3 convolution by Winograd's method, which `ir/winograd.py` explains.

A task takes a block of tiles. It transforms their inputs, and then, for one band of output channels at a time,

    sums[point, tile, output] = sum over c of inputs[point, tile, c] * filters[point, c, output]

and transforms the sums into the result. All of that stays in the thread's own scratch memory.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from ...frontend.lang import api as lang
from ...ir.constants import static_shape
from ...ir.graph import conv_type
from ...ir.winograd import TAPS, Winograd
from .convolution import Convolution
from .strips import CACHE_LINE, RegisterTile, Split, Stream, width_from

# So many channels are transformed at a time, which keeps a tile of them in L1.
_BAND = 64
# So many products are summed at a time. The output's transform magnifies the rounding of long sums.
_LONGEST_SLICE = 128
# Each filter that comes from memory serves about so many tiles, which is enough to hide the wait for it.
_BLOCK = 30


@lang.op("nn.winograd_conv", shape=lambda x, weights, _, **options: conv_type(x, weights, **options))
def winograd_conv(
    out: lang.Output,
    x: lang.Input,
    weights: lang.Input,
    filters: lang.Input,
    *,
    strides: Any,
    dilations: Any,
    padding: Any,
    groups: int,
) -> None:
    """The kernel behind a `graph.conv` that also has its weights as transformed `filters`."""
    conv = Convolution(out, x, weights, strides, dilations, padding, groups)
    plan = _Plan.of(conv, Winograd.with_points(static_shape(filters.type)[0]))
    conv.prefer_blocks(out, x)
    filters.pack(plan.panels)
    # Tasks that share a block each transform its inputs, so the bands are cut only to give every thread some.
    threads = lang.thread_count()
    fewest = lang.opaque(max(lang.ceildiv(plan.strips, plan.most_strips), 1))
    parts = Split(plan.bands, lang.ceildiv(threads, fewest))
    across = lang.opaque(max(parts.count, 1))
    blocks = Split(plan.strips, lang.ceildiv(fewest * across, threads) * threads // across)
    pace = Stream.pace_for(plan.tile.width, blocks.size)
    for task in lang.parallel_range(blocks.count * across):
        block, part = lang.unravel(task, (blocks.count, across))
        tiles = _Block(conv, filters, plan, *blocks.part(block))
        tiles.transform_inputs()
        first_band, bands = parts.part(part)
        for band in range(bands):
            tiles.multiply(first_band + band, pace)
            tiles.transform_sums(first_band + band)


@dataclass(frozen=True)
class _Plan:
    method: Winograd
    grid: tuple[Any, Any, Any]  # The images, and their tiles down and across.
    tile: RegisterTile  # Its rows are a strip of tiles.
    band: int
    bands: int
    slice: int
    depth: int  # The input channels, padded to whole slices.

    @staticmethod
    def of(conv: Convolution, method: Winograd) -> _Plan:
        images, outputs, *space = conv.out.shape
        down, across = (lang.ceildiv(size, method.size) for size in space)
        tile = RegisterTile.choose(conv.sum_type, images, down * across, outputs)
        band = lang.ceildiv(min(conv.outputs, _BAND), tile.width) * tile.width
        slices = lang.ceildiv(conv.inputs, _LONGEST_SLICE)
        length = lang.ceildiv(conv.inputs, slices)
        return _Plan(method, (images, down, across), tile, band, lang.ceildiv(outputs, band), length, length * slices)

    @property
    def points(self) -> int:
        return self.method.span**2

    @property
    def strips(self) -> Any:
        return lang.ceildiv(math.prod(self.grid), self.tile.rows)

    @property
    def most_strips(self) -> int:
        return int(max(min(lang.upper_bound(self.strips), _BLOCK // self.tile.rows), 1))

    @property
    def panels(self) -> lang.Layout:
        """The filters in the order in which they are read: `[band, point, panel, c, column]`."""
        width, per_point = self.tile.width, self.depth * self.band
        outputs = (width, self.band // width, self.bands)
        return lang.Layout(
            (self.points, self.depth, outputs), (per_point, width, (1, self.depth * width, self.points * per_point))
        )


class _Block:
    def __init__(self, conv: Convolution, filters: lang.Ref, plan: _Plan, first_strip: Any, strips: Any) -> None:
        self.conv, self.filters, self.plan = conv, filters, plan
        self.first_tile, self.strips = first_strip * plan.tile.rows, strips
        dtype, size, span = conv.sum_type, plan.method.size, plan.method.span
        # A spare cache line in each row keeps the rows and the points from starting in the same cache sets.
        strips, spare = [plan.most_strips, plan.points, plan.tile.rows], CACHE_LINE // dtype.itemsize
        self.inputs = lang.scratch(dtype, [*strips, plan.depth + spare])
        self.sums = lang.scratch(dtype, [*strips, plan.band + spare])
        self.halfway = lang.scratch(dtype, [span, span, _BAND])
        self.results = lang.scratch(dtype, [size, size, _BAND])

    def _corner(self, tile: Any) -> tuple[Any, Any, Any]:
        """The image and the first output position of one of the block's tiles. Those past the end repeat the last."""
        plan = self.plan
        image, down, across = lang.unravel(
            lang.opaque(min(self.first_tile + tile, math.prod(plan.grid) - 1)), plan.grid
        )
        return lang.opaque(image), lang.opaque(down) * plan.method.size, lang.opaque(across) * plan.method.size

    def transform_inputs(self) -> None:
        plan, method, span = self.plan, self.plan.method, self.plan.method.span
        # The last tiles overhang the output, and so the padding.
        conv = replace(self.conv, padding=[(before, after + span) for before, after in self.conv.padding])
        is_whole = plan.depth == conv.inputs
        for tile in range(self.strips * plan.tile.rows):
            (image, *corner), (strip, within) = self._corner(tile), divmod(tile, plan.tile.rows)
            for first in range(0, plan.depth, _BAND):
                count = width_from(first, plan.depth, _BAND)
                for j in range(span):
                    for c in lang.vector_range(count):
                        wanted = is_whole or first + c < conv.inputs
                        column = [conv.under(image, first + c, corner, (i, j), wanted) for i in lang.static_range(span)]
                        for i, value in enumerate(method.transform_inputs(column, lang.fma)):
                            self.halfway[i, j, c] = value
                for i in range(span):
                    for c in lang.vector_range(count):
                        row = [self.halfway[i, j, c] for j in lang.static_range(span)]
                        for j, value in enumerate(method.transform_inputs(row, lang.fma)):
                            self.inputs[strip, i * span + j, within, first + c] = value

    def multiply(self, band: Any, pace: Any) -> None:
        plan, width = self.plan, self.plan.tile.width
        for point in range(plan.points):
            for left in range(0, plan.band, width):
                panel = self.filters.pointer(point, 0, band * plan.band + left)
                for first in range(0, plan.depth, plan.slice):
                    for strip in range(self.strips):
                        filters = Stream.for_strip(panel + first * width, width, plan.slice, strip, pace)
                        self._add_slice(strip, point, left, first, filters)

    def _add_slice(self, strip: Any, point: Any, left: Any, first: Any, filters: Stream) -> None:
        plan, tile = self.plan, self.plan.tile

        def factors(k: Any) -> list[Any]:
            return [self.inputs[strip, point, row, first + k] for row in lang.static_range(tile.rows)]

        sums = tile.add_products(tile.zeros(), plan.slice, factors, filters)
        memory = self.sums.pointer(strip, point, 0, left)
        tile.save(sums, memory, self.sums.strides[2], adds=plan.depth > plan.slice and first > 0)

    def transform_sums(self, band: Any) -> None:
        plan, conv, size = self.plan, self.conv, self.plan.method.size
        first, (_, _, height, width) = band * plan.band, conv.out.shape
        count = width_from(first, conv.outputs, plan.band)
        for tile in range(min(self.strips * plan.tile.rows, math.prod(plan.grid) - self.first_tile)):
            image, top, left = self._corner(tile)
            is_finite = self._transform_tile(tile)
            for i in range(min(size, height - top)):
                for j in range(min(size, width - left)):
                    # The transforms spread a NaN or an infinity over the tile, and can overflow.
                    for c in range(0 if is_finite else count):
                        if not abs(self.results[i, j, c]) < math.inf:
                            self.results[i, j, c] = _plain_sum(conv, image, first + c, (top + i, left + j))
                    for c in lang.vector_range(count):
                        conv.out[image, first + c, top + i, left + j] = self.results[i, j, c]

    def _transform_tile(self, tile: Any) -> Any:
        """From `sums` to `results`. Gives whether those are all finite."""
        plan, method, span = self.plan, self.plan.method, self.plan.method.span
        strip, within = divmod(tile, plan.tile.rows)
        lanes = lang.target().lanes(self.sums.dtype.itemsize)
        for j in range(span):
            for c in lang.vector_range(plan.band):
                column = [self.sums[strip, i * span + j, within, c] for i in lang.static_range(span)]
                for i, value in enumerate(method.transform_sums(column, lang.fma)):
                    self.halfway[i, j, c] = value
        total = lang.splat(0, self.sums.dtype, lanes)
        for i in range(method.size):
            for start in range(0, plan.band, lanes):
                channels = start + lang.lanes(lanes)
                row = method.transform_sums([self.halfway[i, j, channels] for j in lang.static_range(span)], lang.fma)
                for j, value in enumerate(row):
                    self.results[i, j, channels] = value
                total += sum(row[1:], row[0])
        return abs(lang.reduce_lanes(total, lambda a, b: a + b)) < math.inf


def _plain_sum(conv: Convolution, image: Any, output: Any, position: tuple[Any, Any]) -> Any:
    """It is slow, so it stops at a NaN, which a tensor that has one is soon full of."""
    total = lang.cast(0, conv.sum_type)
    for number in range(TAPS * TAPS):
        tap, part = divmod(number, TAPS), lang.cast(0, conv.sum_type)
        for c in range(conv.inputs if total == total else 0):
            part = lang.fma(conv.under(image, c, position, tap), conv.weights[(output, c, *tap)], part)
        total += part
    return total

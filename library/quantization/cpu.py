"""The product with quantized weights on a CPU.

The left-hand matrix is rounded to 16-bit integers. Each group of products is summed exactly, in integers, and then
scaled into a float total. One row reads the blocks straight into registers; more rows share one unpacking of them.
Both add in the same order, so a row's result does not depend on how many rows come with it.
"""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ..linalg.grouped import Group
from ..linalg.product import Matrix
from .formats import Format
from .panels import Panel, StoredPanel, UnpackedSlice, interleaved_panels
from .rounding import RoundedRows
from .weights import QuantizedGroups, Weights

# A register tile. Its eight integer sums leave room for the codes and the products.
_ROWS, _VECTORS = 4, 2
# A task that is shorter spends too much of its time on being claimed, and a longer one leaves a thread waiting.
_PRODUCTS_PER_TASK = 1 << 15
# With fewer rows in a task, unpacking the weights would take over a tenth of its time.
_FEWEST_ROWS = 32


def multiply_on_cpu(out: lang.Ref, x: lang.Ref, blocks: lang.Input, stored: Format) -> None:
    rounded = _prepared(x, blocks, stored)
    product = _Product(Matrix(out, (), out.shape[:-1]), rounded, 0, Weights(blocks, stored))
    if product.rows == 1:
        for task in lang.parallel_range(product.strips):
            product.multiply_strip(task)
    else:
        for task in lang.parallel_range(product.bands * product.panels):
            product.multiply_block(task)


def multiply_groups_on_cpu(out: lang.Ref, x: lang.Ref, blocks: lang.Input, offsets: lang.Ref, stored: Format) -> None:
    rounded = _prepared(x, blocks, stored)

    def product_of(group: Group) -> _Product:
        matrices = group.matrices(0)
        return _Product(matrices.result, rounded, group.first_row, matrices.right)

    def task_count(group: Group) -> Any:
        product = product_of(group)
        return product.strips if product.rows == 1 else product.bands * product.panels

    work = QuantizedGroups(out, x, Weights(blocks, stored), offsets, is_packed=True).share_out(task_count)
    for task in lang.parallel_range(work.total):
        group, first = work.find(task)
        if group.rows == 1:
            product_of(group).multiply_strip(lang.opaque(task - first))
        else:
            product_of(group).multiply_block(lang.opaque(task - first))


def _lanes() -> int:
    return lang.target().lanes(DType.int32.itemsize)


def _prepared(x: lang.Ref, blocks: lang.Input, stored: Format) -> RoundedRows:
    blocks.pack(interleaved_panels(blocks.type.shape, _VECTORS * _lanes()))
    return RoundedRows(Matrix(x, (), x.shape[:-1]), stored.GROUP, spare_rows=_ROWS - 1, with_sums=stored.HAS_OFFSET)


class _Product:
    """The rounded rows from `first_row` on, times one matrix."""

    def __init__(self, result: Matrix, rounded: RoundedRows, first_row: Any, weights: Weights) -> None:
        self.result, self.rounded, self.first_row, self.weights = result, rounded, first_row, weights
        self.rows, self.columns = result.shape
        self.lanes, self.width, self.group_size = _lanes(), _VECTORS * _lanes(), weights.stored.GROUP
        self.groups, self.panels = weights.shape[0] // self.group_size, lang.ceildiv(self.columns, self.width)
        depth = max(weights.shape[0], 1)
        # For one row, a task is a strip of panels.
        self.strip_panels = lang.ceildiv(_PRODUCTS_PER_TASK, depth * self.width)
        self.strips = lang.ceildiv(self.panels, self.strip_panels)
        # For more, it is a band of rows and a panel. The band stays in half of L2, a slice of the panel in half of L1.
        target, code_bytes = lang.target(), DType.int16.itemsize
        self.band_tiles = max(target.l2_bytes // 2 // (depth * code_bytes), _FEWEST_ROWS) // _ROWS
        self.tiles = lang.ceildiv(self.rows, _ROWS)
        self.bands = lang.ceildiv(self.tiles, self.band_tiles)
        slices = max(round(depth * self.width * code_bytes / (target.l1_bytes // 2)), 1)
        self.slice_groups = max(lang.ceildiv(self.groups, slices), 1)

    def multiply_strip(self, strip: Any) -> None:
        totals = lang.scratch(DType.float32, [1, self.width])
        for number in range(strip * self.strip_panels, min((strip + 1) * self.strip_panels, self.panels)):
            totals[0, lang.lanes(self.width)] = 0
            for group in range(self.groups):
                self._add_group(totals, 0, [0], self._panel(number), group)
            self._store(totals, 0, 1, number)

    def multiply_block(self, block: Any) -> None:
        band, number = lang.unravel(block, (self.bands, self.panels))
        top = lang.opaque(self.tiles * band // self.bands * _ROWS)
        count = lang.opaque(self.tiles * (band + 1) // self.bands * _ROWS - top)
        totals = lang.scratch(DType.float32, [self.band_tiles * _ROWS, self.width])
        for row in range(count):
            totals[row, lang.lanes(self.width)] = 0
        for first in range(0, self.groups, self.slice_groups):
            length = min(self.slice_groups, self.groups - first)
            unpacked = UnpackedSlice(self._panel(number), first, length, self.slice_groups)
            for tile in range(0, count, _ROWS):
                for group in range(first, first + length):
                    self._add_group(totals, top, [tile + r for r in lang.static_range(_ROWS)], unpacked, group)
        self._store(totals, top, min(count, self.rows - top), number)

    def _panel(self, number: Any) -> StoredPanel:
        return StoredPanel(self.weights, number * self.width, self.width, self.lanes)

    def _add_group(self, totals: lang.Ref, top: Any, rows: list[Any], panel: Panel, group: Any) -> None:
        rounded, size, first = self.rounded, self.group_size, self.first_row + top
        columns = lang.static_range(0, self.width, self.lanes)
        panel.prefetch(group)
        sums = [[lang.splat(0, DType.int32, self.lanes) for _ in rows] for _ in columns]
        for pair in lang.unrolled_range(size // 4, by=size // 4):
            for k in (2 * pair, 2 * pair + size // 2):  # Four-bit codes that are so far apart often share a byte.
                codes = [panel.codes(group, k, column) for column in columns]
                left = [rounded.pair(first + row, group * size + k, self.lanes) for row in rows]
                # Left to itself, LLVM reorders these sums until they no longer fit in the registers.
                sums = [
                    [lang.intrinsics.hold(sums[v][r] + lang.dot_pairs(x, y)) for r, x in enumerate(left)]
                    for v, y in enumerate(codes)
                ]
        for column, column_sums in zip(columns, sums, strict=True):
            scale, vector = panel.scale(group, column), column + lang.lanes(self.lanes)
            offset = 0 if rounded.sums is None else panel.offset(group, column)
            for row, total in zip(rows, column_sums, strict=True):
                part = total.astype(DType.float32) * scale
                if rounded.sums is not None:
                    part = lang.fma(offset, rounded.sums[first + row, group], part)
                totals[row, vector] = lang.fma(part, rounded.scales[first + row, group], totals[row, vector])

    def _store(self, totals: lang.Ref, top: Any, rows: Any, panel: Any) -> None:
        first = panel * self.width
        for row in range(rows):
            for column in lang.vector_range(min(self.width, self.columns - first)):
                self.result[top + row, first + column] = totals[row, column]

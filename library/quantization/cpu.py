"""The product with quantized weights on a CPU.

The left-hand matrix is rounded to 16-bit integers. Each group of products is summed exactly, in integers, and then
scaled into a float total. One row reads the blocks straight into registers; more rows share one unpacking of them.
Both add in the same order, so a row's result does not depend on how many rows come with it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ..linalg.product import Matrix
from .formats import Format
from .panels import Panel, StoredPanel, UnpackedSlice, interleaved_panels
from .rounding import RoundedRows

# A register tile. Its eight integer sums leave room for the codes and the products.
_ROWS, _VECTORS = 4, 2
# A task that is shorter spends too much of its time on being claimed, and a longer one leaves a thread waiting.
_PRODUCTS_PER_TASK = 1 << 15
# With fewer rows in a task, unpacking the weights would take over a tenth of its time.
_FEWEST_ROWS = 32


def multiply_on_cpu(out: lang.Ref, x: lang.Ref, blocks: lang.Input, stored: Format) -> None:
    lanes = lang.target().lanes(DType.int32.itemsize)
    blocks.pack(interleaved_panels(blocks.type.shape, _VECTORS * lanes))
    left, result = Matrix(x, (), x.shape[:-1]), Matrix(out, (), out.shape[:-1])
    rows = left.shape[0]
    padded_rows = lang.ceildiv(rows, _ROWS) * _ROWS
    rounded = RoundedRows(left, padded_rows, stored.GROUP, with_sums=stored.HAS_OFFSET)
    rounded.fill(lang.select(rows == 1, 1, padded_rows))
    product = _Product(result, rounded, blocks, stored, lanes)
    if rows == 1:
        product.one_row()
    else:
        product.many_rows()


@dataclass(frozen=True)
class _Product:
    result: Matrix
    rounded: RoundedRows
    blocks: lang.Ref
    stored: Format
    lanes: int

    @property
    def width(self) -> int:
        return _VECTORS * self.lanes

    @property
    def groups(self) -> int:
        return self.rounded.x.shape[1] // self.stored.GROUP

    @property
    def panels(self) -> Any:
        return lang.ceildiv(self.result.shape[1], self.width)

    def one_row(self) -> None:
        per_task = lang.ceildiv(_PRODUCTS_PER_TASK, max(self.groups, 1) * self.stored.GROUP * self.width)
        for task in lang.parallel_range(lang.ceildiv(self.panels, per_task)):
            totals = lang.scratch(DType.float32, [1, self.width])
            for number in range(task * per_task, min((task + 1) * per_task, self.panels)):
                totals[0, lang.lanes(self.width)] = 0
                for group in range(self.groups):
                    self._add_group(totals, 0, [0], self._panel(number), group)
                self._store(totals, 0, 1, number)

    def many_rows(self) -> None:
        """A task's rows stay in half of L2 from panel to panel, and a slice of its panel in half of L1."""
        target, rows, group_bytes = lang.target(), self.result.shape[0], self.stored.GROUP * DType.int16.itemsize
        most_tiles = max(target.l2_bytes // 2 // (max(self.groups, 1) * group_bytes), _FEWEST_ROWS) // _ROWS
        most_groups = target.l1_bytes // 2 // (self.width * group_bytes)
        tiles, slices = lang.ceildiv(rows, _ROWS), max(round(self.groups / most_groups), 1)
        bands, slice_groups = lang.ceildiv(tiles, most_tiles), max(lang.ceildiv(self.groups, slices), 1)
        for task in lang.parallel_range(bands * self.panels):
            band, number = lang.unravel(task, (bands, self.panels))
            top = lang.opaque(tiles * band // bands * _ROWS)
            count = lang.opaque(tiles * (band + 1) // bands * _ROWS - top)
            totals = lang.scratch(DType.float32, [most_tiles * _ROWS, self.width])
            for row in range(count):
                totals[row, lang.lanes(self.width)] = 0
            for first in range(0, self.groups, slice_groups):
                length = min(slice_groups, self.groups - first)
                unpacked = UnpackedSlice(self._panel(number), first, length, slice_groups)
                for tile in range(0, count, _ROWS):
                    for group in range(first, first + length):
                        self._add_group(totals, top, [tile + r for r in lang.static_range(_ROWS)], unpacked, group)
            self._store(totals, top, min(count, rows - top), number)

    def _panel(self, number: Any) -> StoredPanel:
        return StoredPanel(self.blocks, self.stored, number * self.width, self.width, self.lanes)

    def _add_group(self, totals: lang.Ref, top: Any, rows: list[Any], panel: Panel, group: Any) -> None:
        rounded, size = self.rounded, self.stored.GROUP
        columns = lang.static_range(0, self.width, self.lanes)
        panel.prefetch(group)
        sums = [[lang.splat(0, DType.int32, self.lanes) for _ in rows] for _ in columns]
        for pair in lang.unrolled_range(size // 4, by=size // 4):
            for k in (2 * pair, 2 * pair + size // 2):  # Four-bit codes that are so far apart often share a byte.
                codes = [panel.codes(group, k, column) for column in columns]
                left = [rounded.pair(top + row, group * size + k, self.lanes) for row in rows]
                # Left to itself, LLVM reorders these sums until they no longer fit in the registers.
                sums = [
                    [lang.intrinsics.hold(sums[v][r] + lang.dot_pairs(x, y)) for r, x in enumerate(left)]
                    for v, y in enumerate(codes)
                ]
        for column, column_sums in zip(columns, sums, strict=True):
            scale, vector = panel.scale(group, column), column + lang.lanes(self.lanes)
            offset = None if rounded.sums is None else panel.offset(group, column)
            for row, total in zip(rows, column_sums, strict=True):
                part = total.astype(DType.float32) * scale
                if rounded.sums is not None:
                    part = lang.fma(offset, rounded.sums[top + row, group], part)
                totals[row, vector] = lang.fma(part, rounded.scales[top + row, group], totals[row, vector])

    def _store(self, totals: lang.Ref, top: Any, rows: Any, panel: Any) -> None:
        first = panel * self.width
        for row in range(rows):
            for column in lang.vector_range(min(self.width, self.result.shape[1] - first)):
                self.result[top + row, first + column] = totals[row, column]

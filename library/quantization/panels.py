"""Quantized weights as a CPU reads them.

The weights' rows are the result's columns, and each has a lane of its own, so no sum ever crosses lanes. For that the
blocks of a panel of rows are interleaved two bytes at a time. Their bytes stay as they are: one load gives two codes
for each column, or each column's scale.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .formats import Format
from .weights import Weights

# How far ahead the weights are asked for: about what arrives from memory while one request is under way.
_PREFETCH_BYTES, _CACHE_LINE = 2048, 64


def interleaved_panels(shape: tuple[Any, ...], width: int) -> lang.Layout:
    *stack, columns, size = shape
    panels = (columns + width - 1) // width
    strides: Any = lang.Layout.row_major([*stack, panels * width * size]).stride
    return lang.Layout((*stack, (width, panels), (2, size // 2)), (*strides[:-1], (2, width * size), (1, 2 * width)))


class Panel(Protocol):
    """Each method gives a vector, for the columns from `column` on."""

    def codes(self, group: Any, k: Any, column: int) -> Any:
        """For each column in turn, the int16 codes of a group's elements `k` and `k + 1`."""

    def scale(self, group: Any, column: int) -> Any: ...

    def offset(self, group: Any, column: int) -> Any: ...

    def prefetch(self, group: Any) -> None: ...


@dataclass(frozen=True)
class StoredPanel:
    weights: Weights
    first_column: Any
    width: int
    lanes: int

    @property
    def stored(self) -> Format:
        return self.weights.stored

    def codes(self, group: Any, k: Any, column: int) -> Any:
        block, element = self._locate(group, column)
        return self.stored.code(block.pair, element + k)

    def scale(self, group: Any, column: int) -> Any:
        return self._scaling(group, column).scale

    def offset(self, group: Any, column: int) -> Any:
        return self._scaling(group, column).offset

    def prefetch(self, group: Any) -> None:
        """Panels lie end to end, so a position past the end of this one is in the next."""
        encoding, pairs_in_line = self.stored.encoding, max(_CACHE_LINE // (2 * self.width), 1)
        groups_in_block = encoding.block_size // self.stored.GROUP
        ahead = lang.opaque((group * encoding.block_bytes // groups_in_block + _PREFETCH_BYTES // self.width) // 2)
        for pair in lang.static_range(0, lang.ceildiv(encoding.block_bytes, 2 * groups_in_block), pairs_in_line):
            self.weights.blocks.prefetch(*self.weights.batch, self.first_column, 2 * (ahead + pair))

    def _scaling(self, group: Any, column: int) -> Any:
        block, element = self._locate(group, column)
        return self.stored.scaling(block, element // self.stored.GROUP)

    def _locate(self, group: Any, column: int) -> tuple[_BlockOfColumns, Any]:
        start, element = self.stored.locate(group * self.stored.GROUP)
        return _BlockOfColumns(self.weights, self.first_column + column, start, self.lanes), element


class UnpackedSlice:
    """Some groups of a panel, ready in L1 for the many rows that will meet them."""

    def __init__(self, panel: StoredPanel, first_group: Any, count: Any, most: int) -> None:
        self.first_group, self.lanes, stored = first_group, panel.lanes, panel.stored
        self._codes = lang.scratch(DType.int16, [most, stored.GROUP // 2, 2 * panel.width])
        self._factors = lang.scratch(DType.float32, [most, 2, panel.width])
        columns = lang.static_range(0, panel.width, panel.lanes)
        for number in range(count):
            group = lang.opaque(first_group + number)
            panel.prefetch(group)
            for pair in lang.unrolled_range(stored.GROUP // 4, by=stored.GROUP // 4):
                for k in (2 * pair, 2 * pair + stored.GROUP // 2):
                    for column in columns:
                        self._codes[number, k // 2, self._pairs(column)] = panel.codes(group, k, column)
            for column in columns:
                self._factors[number, 0, column + lang.lanes(self.lanes)] = panel.scale(group, column)
                if stored.HAS_OFFSET:
                    self._factors[number, 1, column + lang.lanes(self.lanes)] = panel.offset(group, column)

    def codes(self, group: Any, k: Any, column: int) -> Any:
        return self._codes[group - self.first_group, k // 2, self._pairs(column)]

    def scale(self, group: Any, column: int) -> Any:
        return self._factors[group - self.first_group, 0, column + lang.lanes(self.lanes)]

    def offset(self, group: Any, column: int) -> Any:
        return self._factors[group - self.first_group, 1, column + lang.lanes(self.lanes)]

    def prefetch(self, group: Any) -> None:
        pass

    def _pairs(self, column: int) -> Any:
        return 2 * column + lang.lanes(2 * self.lanes)


@dataclass(frozen=True)
class _BlockOfColumns:
    """One block of as many columns as a vector has lanes."""

    weights: Weights
    column: Any
    start: Any
    lanes: int

    def pair(self, at: Any, dtype: DType) -> Any:
        """For each column in turn, its byte at an even position and the next."""
        # Bytes are widened for free as they are loaded. LLVM would rather mask them first, and widen each part.
        return lang.intrinsics.hold(self._bytes(at).bitcast(dtype).astype(DType.int16))

    def halfword(self, at: Any) -> Any:
        return lang.regroup(self._bytes(at), DType.uint16)

    def byte(self, at: Any) -> Any:
        return self.halfword(at) >> lang.cast(at % 2 * 8, DType.uint16) & 255

    def _bytes(self, at: Any) -> Any:
        lane = lang.lanes(2 * self.lanes)
        return self.weights.blocks[*self.weights.batch, self.column + lane // 2, (self.start + at) // 2 * 2 + lane % 2]

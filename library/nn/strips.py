"""What the CPU's convolutions share: a register tile, which is a strip of rows times a panel of filters."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang

CACHE_LINE = 64
# Six rows keep two FMA units busy and their pointers in registers. Fewer than four would leave the units waiting.
_HEIGHTS = (6, 5, 4)
# Loading the filters costs a strip about as much as this many more rows.
_LOADS = 0.25
# A step of the inner loop reads this many lines of filters and asks for one. Its counter is then a small part of it.
_LINES_PER_STEP = 4


@dataclass(frozen=True)
class RegisterTile:
    """Each row is one wide vector, which LLVM cuts into registers. That keeps the IR short."""

    dtype: DType
    rows: int
    width: int

    @staticmethod
    def choose(dtype: DType, images: Any, rows_per_image: Any, columns: Any) -> RegisterTile:
        """One height for all strips keeps the code short, so it is the one that leaves fewest rows idle."""
        count = next((each for each in (images * rows_per_image, rows_per_image) if isinstance(each, int)), 0)
        rows = min(_HEIGHTS, key=lambda rows: lang.ceildiv(count, rows) * (rows + _LOADS))
        return RegisterTile(dtype, rows, width_for(dtype, lang.upper_bound(columns)))

    def zeros(self) -> list[Any]:
        return [lang.splat(0, self.dtype, self.width)] * self.rows

    def add_products(
        self, sums: list[Any], count: int, factors: Callable[[Any], Sequence[Any]], filters: Stream
    ) -> list[Any]:
        """For each `k` below `count`, add each row's factor times the `k`th row of the filters."""
        unroll = max(_LINES_PER_STEP * CACHE_LINE // (self.width * max(self.dtype.itemsize, 4)), 1)
        length = math.gcd(count, unroll)
        for step in lang.unrolled_range(count // length, by=min(unroll // length, _LINES_PER_STEP)):
            filters.prefetch(step * length)
            for k in lang.unrolled_range(step * length, (step + 1) * length, by=length):
                vector = filters.start[k * filters.stride + lang.lanes(self.width)].astype(self.dtype)
                sums = [lang.fma(x, vector, total) for x, total in zip(factors(k), sums, strict=True)]
        return sums

    def save(self, sums: list[Any], memory: lang.Pointer, stride: Any, *, adds: Any) -> None:
        """Store the rows `stride` apart, or add them to what is there."""
        places = [row * stride + lang.lanes(self.width) for row in lang.static_range(self.rows)]
        if adds:
            sums = [total + memory[place] for total, place in zip(sums, places, strict=True)]
        for place, total in zip(places, sums, strict=True):
            memory[place] = total


def _lanes(dtype: DType) -> int:
    return lang.target().lanes(max(dtype.itemsize, 4))


def width_for(dtype: DType, columns: float) -> int:
    """Each vector across takes a register for each row and one for the filters. One more holds a row's factor."""
    width = _lanes(dtype) * ((lang.target().vector_registers - 1) // (max(_HEIGHTS) + 1))
    while width > _lanes(dtype) and width // 2 >= columns:
        width //= 2
    return width


@dataclass(frozen=True)
class Stream:
    """Rows of packed filters. They come from memory, so their readers ask for those that are needed later."""

    start: lang.Pointer
    stride: Any
    later: lang.Pointer
    pace: Any  # How many elements `later` moves for each row.

    @staticmethod
    def pace_for(stride: Any, strips: Any) -> Any:
        """The strips that read the same rows share the asking for as many more, which keeps to memory's pace."""
        return lang.opaque(lang.ceildiv(stride, max(strips, _LINES_PER_STEP)))

    @staticmethod
    def for_strip(start: lang.Pointer, stride: Any, rows: Any, strip: Any, pace: Any) -> Stream:
        return Stream(start, stride, start + rows * (stride + strip * pace), pace)

    def after(self, rows: Any) -> Stream:
        return Stream(self.start + rows * self.stride, self.stride, self.later + rows * self.pace, self.pace)

    def prefetch(self, row: Any) -> None:
        self.later.prefetch(row * self.pace)


class Split:
    """`total` things in at most `parts` parts, of which only the last may be smaller."""

    def __init__(self, total: Any, parts: Any) -> None:
        self.total, self.size = total, lang.opaque(max(lang.ceildiv(total, max(parts, 1)), 1))
        self.count = lang.opaque(lang.ceildiv(total, self.size))

    def part(self, number: Any) -> tuple[Any, Any]:
        """Its start and its size."""
        start = lang.opaque(number * self.size)
        return start, lang.opaque(min(self.size, self.total - start))


def width_from(first: Any, total: Any, width: int) -> Any:
    """How many of `width` channels from `first` on are among the `total`. If it is always all, no mask is needed."""
    return width if isinstance(total, int) and total % width == 0 else min(total - first, width)

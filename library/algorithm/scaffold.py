"""How a CPU works through rows: the threads and vectors under `rowwise`, `reduce` and the graph's own reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang

Values = Sequence[Any]
Combine = Callable[[Values, Values], Values]

# A few microseconds of work, which is well above the cost of claiming a task.
_ELEMENTS_PER_TASK = 8192
# No accumulator takes more steps than this before it is added to the next, which keeps long sums accurate.
_STEPS_PER_LEVEL = 256
_LEVELS = 3


@dataclass(frozen=True)
class VectorRow:
    """One row. Its positions come `lanes` at a time."""

    at: tuple[Any, ...]
    length: Any
    lanes: int

    def reduce(self, identity: Sequence[tuple[Any, Any]], element: Callable[[Any], Values], combine: Combine) -> Values:
        """Combine `element(position)` over the row. `identity` has a `(number, dtype)` for each value."""
        start = tuple(lang.splat(number, dtype, self.lanes) for number, dtype in identity)
        lane = lang.lanes(self.lanes)
        vectors = self.length // self.lanes

        def fold(first: Any, count: Any, level: int) -> Values:
            """Combine `count` vectors, in blocks that are one level shorter."""
            block = _STEPS_PER_LEVEL**level
            total = start
            for offset in range(0, count, block):
                if level == 0:
                    part = element((first + offset) * self.lanes + lane)
                else:
                    part = fold(first + offset, min(block, count - offset), level - 1)
                total = tuple(combine(total, part))
            return total

        levels = sum(lang.upper_bound(vectors) > _STEPS_PER_LEVEL**level for level in lang.static_range(1, _LEVELS))
        total = fold(0, vectors, levels)
        rest = self.length % self.lanes
        if rest > 0 and lane < rest:
            total = tuple(combine(total, element(vectors * self.lanes + lane)))
        return lang.reduce_lanes(total, combine) if self.lanes > 1 else total

    def each(self, emit: Callable[[Any], None]) -> None:
        """Run `emit(position)` over the row."""
        for position in lang.vector_range(self.length) if self.lanes > 1 else range(self.length):
            emit(position)

    def without_vectors(self) -> VectorRow:
        return VectorRow(self.at, self.length, 1)


def row_of(length: Any, at: tuple[Any, ...] = ()) -> VectorRow:
    """A row for the thread that is running."""
    # Two registers' worth of accumulators hides the latency of each step.
    return VectorRow(at, length, lang.target().lanes(4) * (2 if lang.upper_bound(length) >= 64 else 1))


def for_each_row(rows: Sequence[Any], length: Any, body: Callable[[VectorRow], None], across: bool) -> None:
    """Run `body` on each row of a shape, on all threads.

    A vector holds neighbours within a row, or with `across`, the same position of neighbouring rows.
    """
    if across:
        lang.foreach(rows, lambda at: body(VectorRow(at, length, 1)))
        return
    count = math.prod(rows)
    rows_per_task = max(_ELEMENTS_PER_TASK // max(length, 1), 1)
    for task in lang.parallel_range(lang.ceildiv(count, rows_per_task)):
        first = task * rows_per_task
        for row in range(first, min(first + rows_per_task, count)):
            body(row_of(length, lang.unravel(row, rows)))

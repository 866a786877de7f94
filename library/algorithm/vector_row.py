"""A row that one thread works through, a vector at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...frontend.lang import api as lang

Values = Sequence[Any]
Combine = Callable[[Values, Values], Values]

# No accumulator takes more steps than this before it is added to the next, which keeps long sums accurate.
_STEPS_PER_LEVEL = 256
_LEVELS = 3


@dataclass(frozen=True)
class VectorRow:
    """One row. Its positions come `lanes` at a time."""

    at: tuple[Any, ...]
    length: Any
    lanes: int

    @property
    def stride(self) -> int:
        """How many positions one step covers."""
        return self.lanes

    def positions(self, step: Any) -> Any:
        return step * self.lanes + lang.lanes(self.lanes)

    def steps(self, count: Any) -> Any:
        return range(count)

    def in_last_step(self) -> Any:
        """Which lanes have an element after the whole steps."""
        rest = self.length % self.stride
        return rest > 0 and self.positions(0) < rest

    def reduce(self, identity: Sequence[tuple[Any, Any]], element: Callable[[Any], Values], combine: Combine) -> Values:
        """Combine `element(position)` over the row. `identity` has a `(number, dtype)` for each value."""
        start = tuple(lang.splat(number, dtype, self.lanes) for number, dtype in identity)
        vectors = self.length // self.stride

        def fold(first: Any, count: Any, level: int) -> Values:
            """Combine `count` vectors, in blocks that are one level shorter."""
            block = _STEPS_PER_LEVEL**level
            total = start
            for offset in self.steps(count) if level == 0 else range(0, count, block):
                if level == 0:
                    part = element(self.positions(first + offset))
                else:
                    part = fold(first + offset, min(block, count - offset), level - 1)
                total = tuple(combine(total, part))
            return total

        levels = sum(lang.upper_bound(vectors) > _STEPS_PER_LEVEL**level for level in lang.static_range(1, _LEVELS))
        total = fold(0, vectors, levels)
        if self.in_last_step():
            total = tuple(combine(total, element(self.positions(vectors))))
        return lang.reduce_lanes(total, combine) if self.lanes > 1 else total

    def each(self, emit: Callable[[Any], None]) -> None:
        """Run `emit(position)` over the row."""
        for position in lang.vector_range(self.length) if self.lanes > 1 else range(self.length):
            emit(position)

    def without_vectors(self) -> VectorRow:
        return replace(self, lanes=1)


def row_of(length: Any, at: tuple[Any, ...] = ()) -> VectorRow:
    """A row for the thread that is running."""
    # Two registers' worth of accumulators hides the latency of each step.
    return VectorRow(at, length, lang.target().lanes(4) * (2 if lang.upper_bound(length) >= 64 else 1))

"""Where a batch's tokens lie: in `[batch, length, channels]`, or packed in `[tokens, channels]` between offsets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang
from ..linalg.offsets import checked_offsets, part_with


@dataclass(frozen=True, eq=False)
class Batch:
    rows: tuple[Any, ...]  # The shape without the channels.
    offsets: lang.Ref | None

    @staticmethod
    def of(x: lang.Ref, offsets: list[lang.Input]) -> Batch:
        """`offsets` has one tensor or none."""
        return Batch(x.shape[:-1], checked_offsets(offsets[0], x.shape[0]) if len(offsets) else None)

    def sequence(self, number: Any) -> Sequence:
        if self.offsets is None:
            return Sequence(number, None, self.rows[1])
        start, end = lang.opaque(self.offsets[number]), lang.opaque(self.offsets[number + 1])
        return Sequence(number, start, end - start)

    def place_of(self, row: tuple[Any, ...]) -> tuple[Sequence, Any]:
        """The sequence that has a row, and the row's time in it."""
        if self.offsets is None:
            return self.sequence(row[0]), row[1]
        sequence = self.sequence(part_with(row[0], self.offsets))
        return sequence, row[0] - sequence.start


@dataclass(frozen=True, eq=False)
class Sequence:
    number: Any
    start: Any  # Among packed tokens, or None.
    length: Any

    def at(self, time: Any, column: Any) -> tuple[Any, ...]:
        return (self.number, time, column) if self.start is None else (self.start + time, column)

"""Scatters, whose result is that of applying the updates one after the other.

A CPU does just that, on many lines at once. On a GPU, each element of the result looks up its own updates.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .combiners import COMBINERS
from .lines import Coordinate, Lines, in_tasks
from .sort import argsort

# So many neighbouring lines take their updates together: whole cache lines, and still tasks for several threads.
_BAND = 128


@dataclass(frozen=True)
class Positions:
    """Where along the axis each update goes. Lines share their positions along the axes of size 1."""

    tensor: lang.Ref
    lines: Lines

    def shared(self, index: Coordinate) -> Coordinate:
        place, sizes = self.lines.place_of(index), self.lines.place_of(self.tensor.type.shape)
        return self.lines.index(
            [0 if size == 1 else at for at, size in zip(place, sizes, strict=True)], index[self.lines.axis]
        )

    def moved(self, index: Coordinate, position: Any) -> Coordinate:
        return self.lines.index(self.lines.place_of(index), position)

    def is_inside(self, position: Any) -> Any:
        return (position >= 0) & (position < self.lines.length)

    def table(self) -> lang.Ref:
        """A number for each position that can be updated. It starts as -1."""
        table = lang.scratch(DType.int64, self.moved(self.tensor.shape, self.lines.length))
        lang.foreach(table, lambda _: -1)
        return table


@lang.op("ordering.scatter")
def scatter(
    out: lang.Output, x: lang.Input, updates: lang.Input, at: lang.Input, *, axis: int, combine: str | None = None
) -> None:
    positions = Positions(at, Lines(x.shape, axis))
    if not lang.target().is_gpu:
        _apply_in_turn(out, x, updates, positions, combine)
    elif combine is None:
        _take_last(out, x, updates, positions)
    else:
        _combine_sorted(out, x, updates, positions, COMBINERS[combine])


def _apply_in_turn(out: lang.Ref, x: lang.Ref, updates: lang.Ref, positions: Positions, combine: str | None) -> None:
    lines = positions.lines
    count = updates.shape[lines.axis]

    def apply(index: Coordinate) -> None:
        position = positions.tensor[positions.shared(index)]
        if positions.is_inside(position):
            target = positions.moved(index, position)
            out[target] = COMBINERS[combine](out[target], updates[index]) if combine else updates[index]

    def update_line(place: Coordinate) -> None:
        for number in range(count):
            apply(lines.index(place, number))

    def update_band(band: Coordinate) -> None:
        first = band[-1] * _BAND
        for number in range(count):
            for offset in lang.vector_range(min(_BAND, x.shape[-1] - first)):
                apply(lines.index((*band[:-1], first + offset), number))

    lang.foreach(out, lambda index: x[index])
    if lines.are_side_by_side:
        in_tasks((*lines.places[:-1], lang.ceildiv(x.shape[-1], _BAND)), count * min(_BAND, x.shape[-1]), update_band)
    else:
        in_tasks(lines.places, count, update_line)


def _take_last(out: lang.Ref, x: lang.Ref, updates: lang.Ref, positions: Positions) -> None:
    last = positions.table()

    def claim(index: Coordinate) -> None:
        position = positions.tensor[index]
        if positions.is_inside(position):
            lang.atomic_max(last, positions.moved(index, position), index[positions.lines.axis])

    def element(index: Coordinate) -> Any:
        number = last[positions.shared(index)]
        return updates[positions.moved(index, number)] if number >= 0 else x[index]

    lang.foreach(positions.tensor.shape, claim)
    lang.foreach(out, element)


def _combine_sorted(
    out: lang.Ref, x: lang.Ref, updates: lang.Ref, positions: Positions, combine: Callable[[Any, Any], Any]
) -> None:
    """Sorting by position puts each element's updates next to each other, and keeps their order."""
    axis, shape = positions.lines.axis, positions.tensor.shape
    targets, order = lang.scratch(DType.int64, shape), lang.scratch(DType.int64, shape)
    lang.foreach(targets, lambda index: positions.tensor[index])
    argsort(order, targets, axis=axis)
    first = positions.table()

    def target(index: Coordinate, rank: Any) -> Any:
        return targets[positions.moved(index, order[positions.moved(index, rank)])]

    def mark_first(index: Coordinate) -> None:
        rank = index[axis]
        if positions.is_inside(target(index, rank)) and (rank == 0 or target(index, rank - 1) != target(index, rank)):
            first[positions.moved(index, target(index, rank))] = rank

    def element(index: Coordinate) -> Any:
        line = positions.shared(index)
        value, rank = x[index], first[line]
        while 0 <= rank < shape[axis] and target(line, rank) == index[axis]:
            value = combine(value, updates[positions.moved(index, order[positions.moved(line, rank)])])
            rank += 1
        return value

    lang.foreach(shape, mark_first)
    lang.foreach(out, element)

"""A tensor, seen as the lines that run along one of its axes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang

Coordinate = tuple[Any, ...]

# A few microseconds of work, which is well above the cost of claiming a task.
_ELEMENTS_PER_TASK = 8192


@dataclass(frozen=True)
class Lines:
    """Each line has a *place*, which is its coordinate on the other axes."""

    shape: Sequence[Any]
    axis: int

    @property
    def length(self) -> Any:
        return self.shape[self.axis]

    @property
    def places(self) -> Coordinate:
        return self.place_of(self.shape)

    @property
    def count(self) -> Any:
        return math.prod(self.places)

    @property
    def are_side_by_side(self) -> bool:
        """Whether neighbours in memory belong to different lines."""
        return lang.upper_bound(math.prod(self.shape[self.axis + 1 :])) > 1

    def place(self, number: Any) -> Coordinate:
        return lang.unravel(number, self.places)

    def place_of(self, index: Sequence[Any]) -> Coordinate:
        return (*index[: self.axis], *index[self.axis + 1 :])

    def index(self, place: Sequence[Any], position: Any) -> Coordinate:
        return (*place[: self.axis], position, *place[self.axis :])


def in_tasks(shape: Sequence[Any], elements: Any, work: Callable[[Coordinate], None]) -> None:
    """On a CPU's threads, call `work` for each coordinate of a shape. One call handles about so many `elements`."""
    count, calls_per_task = math.prod(shape), lang.opaque(max(_ELEMENTS_PER_TASK // max(elements, 1), 1))
    for task in lang.parallel_range(lang.ceildiv(count, calls_per_task)):
        for number in range(task * calls_per_task, min((task + 1) * calls_per_task, count)):
            work(lang.unravel(number, shape))

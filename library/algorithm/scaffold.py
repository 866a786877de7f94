"""The threads and vectors under `rowwise`, `reduce` and the graph's own reductions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ...frontend.lang import api as lang
from ...frontend.lang.teams import tried_in_teams
from .team_row import for_each_row_in_teams
from .vector_row import VectorRow, row_of

# A few microseconds of work, which is well above the cost of claiming a task.
_ELEMENTS_PER_TASK = 8192


def for_each_row(rows: Sequence[Any], length: Any, body: Callable[[VectorRow], None], across: bool) -> None:
    """Run `body` on each row of a shape, on all threads.

    A vector holds neighbours within a row, or with `across`, the same position of neighbouring rows.
    """
    count = math.prod(rows)

    def in_teams() -> None:
        for_each_row_in_teams(count, length, lambda number, row: body(replace(row, at=lang.unravel(number, rows))))

    if not across and tried_in_teams(in_teams, count, length):
        return
    if across or lang.target().is_gpu:
        lang.foreach(rows, lambda at: body(VectorRow(at, length, 1)))
        return
    rows_per_task = max(_ELEMENTS_PER_TASK // max(length, 1), 1)
    for task in lang.parallel_range(lang.ceildiv(count, rows_per_task)):
        first = task * rows_per_task
        for row in range(first, min(first + rows_per_task, count)):
            body(row_of(length, lang.unravel(row, rows)))

"""A row that a warp or a block of a GPU works through. Neighbouring threads take neighbouring vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.limits import WARP_SIZE
from ...frontend.lang import api as lang
from ...frontend.lang.teams import as_one, divided
from .vector_row import Combine, Values, VectorRow

_WARPS_PER_BLOCK = 4
_LARGEST_TEAM = 512
# So many vectors for each thread are unrolled, and then stay in registers from one phase to the next.
_VECTORS_IN_REGISTERS = 8


@dataclass(frozen=True)
class TeamRow(VectorRow):
    threads: int
    thread: Any

    @property
    def stride(self) -> int:
        return self.lanes * self.threads

    def positions(self, step: Any) -> Any:
        return (step * self.threads + self.thread) * self.lanes + lang.lanes(self.lanes)

    def steps(self, count: Any) -> Any:
        return lang.static_range(count) if isinstance(count, int) and count <= _VECTORS_IN_REGISTERS else range(count)

    def in_last_step(self) -> Any:
        if isinstance(self.length, int) and self.length % self.lanes == 0:  # Then no vector is partly inside.
            return self.thread < self.length % self.stride // self.lanes
        return super().in_last_step()

    def meet(self) -> None:
        lang.warp_barrier() if self.threads == WARP_SIZE else lang.barrier()

    def reduce(self, identity: Sequence[tuple[Any, Any]], element: Callable[[Any], Values], combine: Combine) -> Values:
        with divided():
            self.meet()  # The elements' function may store too.
            total = _across_lanes(super().reduce(identity, element, combine), combine, WARP_SIZE)
            if self.threads > WARP_SIZE:
                total = self._across_warps(total, combine)
            else:
                self.meet()
            return tuple(lang.shuffle(value, 0) for value in total)

    def _across_warps(self, total: Values, combine: Combine) -> Values:
        warps, lane = self.threads // WARP_SIZE, self.thread % WARP_SIZE
        partials = [lang.shared(value.dtype, [warps]) for value in total]
        if lane == 0:
            for memory, value in zip(partials, total, strict=True):
                memory[self.thread // WARP_SIZE] = value
        lang.barrier()
        return _across_lanes([memory[lane % warps] for memory in partials], combine, warps)

    def each(self, emit: Callable[[Any], None]) -> None:
        with divided():
            self.meet()  # Others may still be reading what this phase writes.
            for step in self.steps(self.length // self.stride):
                emit(self.positions(step))
            if self.in_last_step():
                emit(self.positions(self.length // self.stride))
            self.meet()


def _across_lanes(values: Values, combine: Combine, count: int) -> Values:
    """Lane 0 gets the combination of the first `count` lanes, which is a power of two."""
    for level in reversed(lang.static_range(count.bit_length() - 1)):
        values = tuple(combine(values, [lang.shuffle_down(value, 1 << level) for value in values]))
    return values


def for_each_row_in_teams(rows: Any, length: Any, body: Callable[[Any, TeamRow], None]) -> None:
    """Run `body(number, row)` for each of a number of rows. A short one gets a warp, and a long one a block."""
    lanes = 4 if lang.upper_bound(length) >= 4 * WARP_SIZE else 1
    if length <= WARP_SIZE * lanes * _VECTORS_IN_REGISTERS:
        _launch(rows, length, body, lanes, WARP_SIZE)
    elif isinstance(length, int):
        half_full = lang.ceildiv(length, lanes * _VECTORS_IN_REGISTERS // 2)
        _launch(rows, length, body, lanes, min(1 << (half_full - 1).bit_length(), _LARGEST_TEAM))
    else:
        _launch(rows, length, body, lanes, _LARGEST_TEAM // 2)


def _launch(rows: Any, length: Any, body: Callable[[Any, TeamRow], None], lanes: int, threads: int) -> None:
    teams = _WARPS_PER_BLOCK if threads == WARP_SIZE else 1

    def work_through_row() -> None:
        number = lang.block_idx.x * teams + lang.thread_idx.y
        if number < rows:
            row = TeamRow((), length, lanes, threads, lang.thread_idx.x)
            with as_one(row.thread == 0, row.meet):
                body(number, row)

    lang.launch(work_through_row, grid_dim=lang.ceildiv(rows, teams), block_dim=(threads, teams))

"""Warpgroups with separate roles: one that loads, and others that compute."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.limits import MAX_BLOCK_REGISTERS, WARP_SIZE, WARPGROUP_SIZE
from ...frontend.lang import api as lang

_PRODUCER_REGISTERS = 40  # They hold its addresses and counters.


@dataclass(frozen=True)
class Roles:
    """A block of `threads`: a warpgroup whose first thread is the producer, and `consumers` warpgroups after it."""

    consumers: int

    @property
    def threads(self) -> int:
        """The launch's `block_dim`."""
        return (1 + self.consumers) * WARPGROUP_SIZE

    @property
    def consumer_warps(self) -> int:
        """How many warps use each stage of a `Ring`."""
        return self.consumers * WARPGROUP_SIZE // WARP_SIZE

    def run(self, produce: Callable[[], None], consume: Callable[[Any], None]) -> None:
        """Call `produce()` in one thread, and `consume(number)` in each consumer, which gets the spare registers."""
        # Through a shuffle, ptxas sees that a warp's lanes agree, and keeps what follows from it in uniform registers.
        group = lang.opaque(min(max(lang.shuffle(lang.thread_idx.x // WARPGROUP_SIZE, 0), 0), self.consumers))
        at_first = MAX_BLOCK_REGISTERS // self.threads // 8 * 8
        trades = lang.intrinsics.has_wgmma() and self.consumers > 1  # One has all that it can use.
        if group == 0:
            if trades:
                lang.intrinsics.set_registers(_PRODUCER_REGISTERS)
            if lang.thread_idx.x == 0:
                produce()
        else:
            if trades:
                lang.intrinsics.set_registers(at_first + (at_first - _PRODUCER_REGISTERS) // self.consumers // 8 * 8)
            consume(lang.opaque(max(group - 1, 0)))

"""Keeping the ranks in step, so that a mistake is a message and not a hang.

Before a call, a rank sends the ranks that take part a header with what it is about to do, and reads theirs. The end of
the process counts as a call too. That finds any two ranks that disagree. What is left is ranks that wait for each other
with nothing sent, so one that is late tells the others each second whom it waits for, and they look for a circle.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from typing import NamedTuple

from ...base.dtypes import DType
from ...base.limits import MAX_RANK
from ...base.ranks import HEADER_WORDS, REDUCTIONS, Call, Word
from .recipes import Do, Operand, Words, address_of, within
from .world import HEADER_TAG, REPORT_TAG, World

_WORD_BYTES = ctypes.sizeof(ctypes.c_int64)
_HEADER_BYTES = HEADER_WORDS * _WORD_BYTES
# Once all of a circle's ranks have waited for this many seconds, no header can still be on its way to one.
_PATIENCE = 4
_FRESH_SECONDS = 2.5
_libc = ctypes.CDLL(None)


class _Report(NamedTuple):
    doing: str
    awaited: Sequence[int]  # Any one of these could end the wait.
    seconds: int


def described(header: Words) -> str:
    call = Call(header[Word.CALL])
    if call in (Call.END, Call.START_NCCL):
        return "is ending" if call is Call.END else "loads its first GPU model with collectives"
    if call is Call.ABANDON:
        return "has failed partway through a model"
    name = f"shmem.{call.name.lower()}" if call >= Call.PUT else call.name.lower()
    if call in (Call.ALL_REDUCE, Call.REDUCE_SCATTER):
        name += f" ({REDUCTIONS[header[Word.REDUCTION]]})"
    if call is Call.BROADCAST:
        name += f" from rank {header[Word.ROOT]}"
    shape = list(header[Word.SHAPE :][: min(header[Word.AXES], MAX_RANK)])
    return f"calls {name}" + (f" of {DType(header[Word.DTYPE])}{shape}" if header[Word.DTYPE] else "")


class Agreement:
    def __init__(self, world: World) -> None:
        self.world, self._reports = world, dict[int, tuple[float, _Report]]()
        self._last_look = 0.0

    def among_all(self, call: Call) -> list[Do]:
        others = self.world.others
        return [*map(self.announce, others), *(step for rank in others for step in self.expect(rank, call))]

    def announce(self, rank: Operand) -> Do:
        world = self.world
        return world.do("Bsend", Word.SELF, _HEADER_BYTES, world.mpi.BYTE.handle, rank, HEADER_TAG, world.comm.handle)

    def expect(self, rank: Operand, call: Call) -> list[Do]:
        """Wait for a rank's next header, which must be for `call`, and otherwise like this rank's."""
        world, status = self.world, address_of(Word.STATUS)

        def peer(words: Words) -> int:
            return words[rank] if isinstance(rank, Word) else int(rank)  # pyright: ignore

        def differs(_: int, words: Words) -> str:
            sides = sorted([(world.rank, described(words)), (peer(words), described(words[Word.HEARD :]))])
            return "the ranks disagree: " + ", but ".join(f"rank {number} {doing}" for number, doing in sides)

        source = rank, HEADER_TAG, world.comm.handle
        rest = address_of(Word.CALL + 1), address_of(Word.HEARD + 1), _HEADER_BYTES - _WORD_BYTES
        return [
            world.do("Iprobe", *source, address_of(Word.FOUND), status),
            within(Word.FOUND, 1, 2**31, lambda seconds, words: self.late(words, [peer(words)], seconds), back=1),
            world.do("Recv", address_of(Word.HEARD), _HEADER_BYTES, world.mpi.BYTE.handle, *source, status),
            within(Word.HEARD, int(call), int(call), differs),
            Do(_libc.memcmp, rest, differs),
        ]

    def late(self, words: Words, awaited: Sequence[int], seconds: int) -> str:
        """Why the wait can never end, or "" if it may."""
        world, own = self.world, _Report(described(words), awaited, seconds)
        for rank in world.others:
            world.comm.bsend(tuple(own), rank, REPORT_TAG)
        self.read_reports()
        recent = time.monotonic() - _FRESH_SECONDS
        waits = {rank: report for rank, (when, report) in self._reports.items() if when > recent} | {world.rank: own}
        stuck = [world.rank]
        for rank in stuck:
            if rank not in waits or waits[rank].seconds < _PATIENCE:
                return ""
            stuck += [each for each in waits[rank].awaited if each not in stuck]
        return "deadlock: " + "; ".join(f"rank {rank} {_waiting(waits[rank])}" for rank in sorted(stuck))

    def read_reports(self) -> None:
        """One counts as new only if the last look was a moment ago, since it may have lain here all that while."""
        world, now, status = self.world, time.monotonic(), self.world.mpi.Status()
        since, self._last_look = self._last_look, now
        while world.comm.Iprobe(tag=REPORT_TAG, status=status):
            self._reports[status.source] = since, _Report(*world.comm.recv(None, status.source, REPORT_TAG))


def _waiting(report: _Report) -> str:
    whom = f"rank {report.awaited[0]}" if len(report.awaited) == 1 else "a signal"
    return f"{report.doing} and waits for {whom}"

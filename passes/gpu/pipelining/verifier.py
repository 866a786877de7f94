"""The proof that a schedule reads no buffer before it has landed, overwrites none that is in use, and cannot hang.

It knows what the hardware promises for each action, and nothing of how the schedules were made. It runs a model in
which each thread has the set of events that it *knows* to be over, having done them or learnt of them by a wait. Each
access must know of those that it conflicts with, so what the model allows is right in every order of the threads. A
parity can name two phases, so each arrival must also know that the phase before has ended, and each phase must know
that the waits for the one before have returned. Then every order pairs the waits with the same phases.

Two threads stand for any number that do the same. An action reaches at most a lap from its turn, and the parities
repeat after two, so a longer loop only repeats the turns of a shorter one. So it is enough to run each pair of short
loops, one after the other, as a loop around them would.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache

from ....base.errors import FusileError
from .schedule import Action, Do, Role, Schedule

Events = int  # A set, with a bit for each.


class ScheduleError(FusileError):
    """A schedule lets a race or a deadlock happen."""


@cache
def verify(schedule: Schedule) -> None:
    reach = max(abs(x.ahead) for role in schedule.roles for x in role.actions)
    longest = max(2 * schedule.depth, schedule.buffers + reach, *(role.lead for role in schedule.roles)) + 1
    for counts in itertools.product(range(longest + 1), repeat=2):
        try:
            _Model(schedule, counts).run()
        except ScheduleError as error:
            loops = f"a loop of {counts[0]} steps and then one of {counts[1]}"
            raise ScheduleError(f"the pipeline's schedule is wrong: {error}, in {loops}") from None


@dataclass(eq=False)
class _Thread:
    role: Role
    block: int
    loads: bool
    knows: Events = 0
    uncommitted: Events = 0
    copies: list[Events] = field(default_factory=list)  # The groups that are running, from the oldest.
    reads: list[Events] = field(default_factory=list)


@dataclass
class _Barrier:
    """Of either kind. `phases` has what each one that has ended knows, which includes its own end."""

    expected: int
    arrived: int = 0
    knows: Events = 0
    phases: list[Events] = field(default_factory=list)
    waits: defaultdict[int, Events] = field(default_factory=lambda: defaultdict(int))  # By the phase that they saw.


class _Model:
    def __init__(self, schedule: Schedule, counts: tuple[int, ...]) -> None:
        self.schedule, self.counts = schedule, counts
        self.threads = [
            _Thread(role, block, loads=role.does(Do.LOAD) and (number == 0 or not schedule.uses_tma))
            for block in range(schedule.blocks)
            for role in schedule.roles
            for number in range(2 if role.does(Do.COMPUTE) else 1)
        ]
        self.loaders = [thread for thread in self.threads if thread.loads]
        self.readers = [thread for thread in self.threads if thread.role.does(Do.COMPUTE)]
        self.bits: defaultdict[Hashable, Events] = defaultdict(lambda: 1 << len(self.bits))
        self.barriers: dict[Hashable, _Barrier] = {}
        self.holders: dict[tuple[_Thread, int], int] = {}  # The step that each loader last put in each buffer.
        self.progress = 0

    def run(self) -> None:
        running = [self._program(thread) for thread in self.threads]
        while running:
            before, waiting = self.progress, [(each, next(each, None)) for each in running]
            running = [each for each, reason in waiting if reason is not None]
            if running and self.progress == before:
                raise ScheduleError(f"it hangs, since {next(reason for _, reason in waiting if reason)}")
        for barrier in self.barriers.values():
            for phase, waits in barrier.waits.items():
                if phase + 1 < len(barrier.phases) and waits & ~barrier.phases[phase + 1]:
                    raise ScheduleError("a barrier can go on to its next phase before a thread has seen the last")

    def _program(self, thread: _Thread) -> Iterator[str]:
        """It yields what it waits for. Steps are numbered on from one loop to the next."""
        for first, count in zip(itertools.accumulate(self.counts, initial=0), self.counts, strict=False):
            for _, turn, actions in thread.role.turns(count):
                for action in actions:
                    step = first + turn + action.ahead
                    yield from self._act(thread, action, step, step if self.schedule.uses_tma else step - first)
                    self.progress += 1
            if thread.reads:
                raise ScheduleError("the loop ends while a wgmma is still running")
            if thread in self.readers and not self._knows(thread, *(("read", thread, first + x) for x in range(count))):
                raise ScheduleError("a step is never computed")

    def _act(self, thread: _Thread, action: Action, step: int, position: int) -> Iterator[str]:
        (lap, stage), buffer = divmod(position, self.schedule.depth), position % self.schedule.buffers
        match action.do:
            case Do.LOAD if thread.loads:
                self._load(thread, step, buffer, stage)
            case Do.COMPUTE:
                self._compute(thread, step, buffer)
            case Do.COMMIT:
                thread.copies.append(thread.uncommitted)
                thread.uncommitted = 0
            case Do.WAIT_COPIES | Do.WAIT_WGMMA:
                groups = thread.copies if action.do is Do.WAIT_COPIES else thread.reads
                while len(groups) > action.pending:
                    thread.knows |= groups.pop(0)
            case Do.RELEASE:
                self._signal(thread, "empty", stage, thread.knows)
            case Do.WAIT_FULL | Do.WAIT_EMPTY:
                name = "full" if action.do is Do.WAIT_FULL else "empty", stage, thread.block
                yield from self._wait(thread, name, lap + action.lap, f"step {step} waits for {name[0]}[{stage}]")
            case Do.BARRIER:
                name = "barrier", 0, thread.block
                phase = self._phases_known(thread, name)
                self._arrive(thread, name, thread.knows)
                yield from self._wait(thread, name, phase, "a thread waits at the block's barrier")

    def _knows(self, thread: _Thread, *events: Hashable) -> bool:
        return all(thread.knows & self.bits[event] for event in events)

    def _load(self, thread: _Thread, step: int, buffer: int, stage: int) -> None:
        held = self.holders.get((thread, buffer))
        if held is not None and not self._knows(thread, *(("read", reader, held) for reader in self.readers)):
            raise ScheduleError(f"step {step} overwrites buffer {buffer} while step {held} may still be using it")
        self.holders[thread, buffer], landed = step, self.bits["landed", thread, step]
        if self.schedule.uses_tma:
            self._signal(thread, "full", stage, thread.knows | landed)
        else:
            thread.uncommitted |= landed

    def _compute(self, thread: _Thread, step: int, buffer: int) -> None:
        if not self._knows(thread, *(("landed", loader, step) for loader in self.loaders)):
            raise ScheduleError(f"step {step} reads buffer {buffer} before its load is known to have landed")
        if self.schedule.overlaps:
            thread.reads.append(self.bits["read", thread, step])
        else:
            thread.knows |= self.bits["read", thread, step]

    def _barrier(self, name: tuple[str, int, int]) -> _Barrier:
        if name not in self.barriers:
            arriving = {"full": self.loaders, "empty": self.readers}.get(name[0])
            self.barriers[name] = _Barrier(len(arriving or [x for x in self.threads if x.block == name[2]]))
        return self.barriers[name]

    def _phases_known(self, thread: _Thread, name: tuple[str, int, int]) -> int:
        count = len(self._barrier(name).phases)
        while count and not self._knows(thread, (name, count - 1)):
            count -= 1
        return count

    def _signal(self, thread: _Thread, kind: str, stage: int, events: Events) -> None:
        for block in range(self.schedule.blocks):
            self._arrive(thread, (kind, stage, block), events)

    def _arrive(self, thread: _Thread, name: tuple[str, int, int], events: Events) -> None:
        barrier = self._barrier(name)
        if self._phases_known(thread, name) < len(barrier.phases):
            raise ScheduleError(f"an arrival at {name[0]}[{name[1]}] may be counted in the phase before its own")
        barrier.arrived, barrier.knows = barrier.arrived + 1, barrier.knows | events
        self.progress += 1
        if barrier.arrived == barrier.expected:
            barrier.phases.append(barrier.knows | self.bits[name, len(barrier.phases)])
            barrier.arrived = barrier.knows = 0

    def _wait(self, thread: _Thread, name: tuple[str, int, int], phase: int, reason: str) -> Iterator[str]:
        """It returns at once if the last phase that the thread knows to have ended has the parity. At first, -1 has."""
        barrier, seen = self._barrier(name), self._phases_known(thread, name) - 1
        if (seen - phase) % 2:
            seen += 1
            while len(barrier.phases) <= seen:
                yield reason
            thread.knows |= barrier.phases[seen]
        returned = self.bits["returned", thread, name, seen]
        thread.knows |= returned
        barrier.waits[seen] |= returned

"""What each thread does in each turn of a pipelined loop. A schedule is plain data: `verifier.py` proves it right."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass


class Do(enum.Enum):
    LOAD = "load"  # Start a step's copies into its buffer.
    COMPUTE = "compute"  # Read a step's buffer.
    WAIT_FULL = "wait full"  # For the mbarrier that counts a step's bytes.
    RELEASE = "release"  # Arrive at the mbarrier that counts a step's readers.
    WAIT_EMPTY = "wait empty"  # For that mbarrier, until the stage's step before this one has been released.
    COMMIT = "commit"  # The thread's `cp.async`s, as a group.
    WAIT_COPIES = "wait copies"
    WAIT_WGMMA = "wait wgmma"
    BARRIER = "barrier"


_FOR_A_STEP = (Do.LOAD, Do.COMPUTE, Do.WAIT_FULL, Do.RELEASE, Do.WAIT_EMPTY)


@dataclass(frozen=True)
class Action:
    """One for a step is for the turn's number plus `ahead`, and is left out if the loop has no such step."""

    do: Do
    ahead: int = 0
    pending: int = 0  # The groups that a wait leaves running.
    lap: int = 0  # A wait at an mbarrier is for the phase of the step's lap of the ring, plus this.

    @property
    def has_step(self) -> bool:
        return self.do in _FOR_A_STEP


@dataclass(frozen=True)
class Role:
    """The prologue runs in turns 0 to `lead - 1`, then `steady` in a turn for each step, and `closing` in one more.

    That one and the turns that have nothing left to load are the drain.
    """

    name: str
    lead: int = 0
    prologue: tuple[Action, ...] = ()
    steady: tuple[Action, ...] = ()
    closing: tuple[Action, ...] = ()

    @property
    def actions(self) -> tuple[Action, ...]:
        return *self.prologue, *self.steady, *self.closing

    @property
    def reach(self) -> int:
        """How many steps a steady turn works ahead."""
        return max((action.ahead for action in self.steady), default=0)

    def does(self, do: Do) -> bool:
        return any(action.do is do for action in self.actions)

    def turns(self, steps: int) -> Iterator[tuple[str, int, list[Action]]]:
        """Each one's part, number, and the actions that are not left out."""
        every = [("prologue", turn, self.prologue) for turn in range(self.lead)]
        every += [("steady" if turn + self.reach < steps else "drain", turn, self.steady) for turn in range(steps)]
        for part, turn, actions in (*every, ("drain", steps, self.closing)):
            yield part, turn, [x for x in actions if not x.has_step or 0 <= turn + x.ahead < steps]


@dataclass(frozen=True)
class Schedule:
    """Steps go round a ring. With TMA its `depth` stages have mbarriers, and a loop goes on where the last ended.

    With one role, all threads do everything, except that only the first starts TMA's loads.
    """

    roles: tuple[Role, ...]
    depth: int
    buffers: int
    uses_tma: bool
    overlaps: bool = False  # Whether a step's buffer is still being read after its compute, until a wait for wgmma.
    blocks: int = 1  # That load into each other's buffers.


def _all(*actions: Action | None) -> tuple[Action, ...]:
    return tuple(filter(None, actions))


_LOAD, _COMPUTE, _COMMIT, _BARRIER = map(Action, (Do.LOAD, Do.COMPUTE, Do.COMMIT, Do.BARRIER))


def with_copies(depth: int) -> Schedule:
    """For `cp.async`. One barrier in a turn both publishes this step's buffer and frees the last step's."""
    if depth == 1:
        steady = (_LOAD, _COMMIT, Action(Do.WAIT_COPIES), _BARRIER, _COMPUTE, _BARRIER)
        return Schedule((Role("all", steady=steady),), 1, 1, uses_tma=False)
    # An empty group counts too, so the same wait is right in the last turns.
    steady = (Action(Do.WAIT_COPIES, pending=depth - 2), _BARRIER, Action(Do.LOAD, depth - 1), _COMMIT, _COMPUTE)
    return Schedule((Role("all", depth - 1, (_LOAD, _COMMIT), steady, (_BARRIER,)),), depth, depth, uses_tma=False)


def with_tma(depth: int, overlaps: bool) -> Schedule:
    """With `overlaps`, a step's `wgmma`s run on through the next turn's start, and so keep their buffer."""
    lead, settle = depth - overlaps, Action(Do.WAIT_WGMMA, pending=1) if overlaps else None
    steady = _all(Action(Do.WAIT_FULL), _COMPUTE, settle, _BARRIER, Action(Do.LOAD, lead))
    closing = (Action(Do.WAIT_WGMMA),) if overlaps else ()
    return Schedule((Role("all", lead, (_LOAD,), steady, closing),), depth, depth, uses_tma=True, overlaps=overlaps)


def with_roles(depth: int, overlaps: bool, blocks: int) -> Schedule:
    """The producer runs ahead as far as there are free stages, so it needs no prologue."""
    producer = Role("producer", steady=(Action(Do.WAIT_EMPTY, lap=-1), _LOAD))
    release, settle = Action(Do.RELEASE, -overlaps), Action(Do.WAIT_WGMMA, pending=1) if overlaps else None
    closing = (Action(Do.WAIT_WGMMA), release) if overlaps else ()
    consumer = Role("consumer", steady=_all(Action(Do.WAIT_FULL), _COMPUTE, settle, release), closing=closing)
    return Schedule((producer, consumer), depth, depth, uses_tma=True, overlaps=overlaps, blocks=blocks)

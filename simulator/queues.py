"""Streams that run their work as late as CUDA allows, so that a missing wait gives a wrong answer."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

# A real stream is finite too: the host waits when it is full.
_CAPACITY = 1024


@dataclass(frozen=True)
class Place:
    """Just after all the work on a stream that is numbered below `number`."""

    stream: int
    number: int


@dataclass(frozen=True)
class Kernel:
    """Work that is left out after a failure, because it would only run on garbage."""

    run: Callable[[], object]


Work = Kernel | Place | Callable[[], object]  # A place is a wait for it.


class Queues:
    """The caller holds a lock, except for `afterwards`."""

    def __init__(self) -> None:
        self._queues: dict[int, deque[tuple[int, Work]]] = {}
        self._afterwards: deque[tuple[int, Callable[[], object]]] = deque()
        self._count = 0

    def end_of(self, stream: int) -> Place:
        return Place(stream, self._count)

    def ends(self) -> list[Place]:
        return list(map(self.end_of, self._queues))

    def add(self, stream: int, work: Work) -> None:
        if len(self._queues.get(stream, ())) >= _CAPACITY:
            self.run_to(self.end_of(stream))
        self._queues.setdefault(stream, deque()).append((self._count, work))
        self._count += 1

    def afterwards(self, action: Callable[[], object]) -> None:
        """Do something as soon as all the work so far is done, on every stream."""
        self._afterwards.append((self._count, action))

    def is_reached(self, place: Place) -> bool:
        return place.stream not in self._queues or self._queues[place.stream][0][0] >= place.number

    def run_to(self, *places: Place) -> None:
        """Run only what these places depend on. The first failure is raised once they have been reached."""
        goals, failure = list(places), None
        while goals:
            self.settle()
            if self.is_reached(goals[-1]):
                goals.pop()
                continue
            queue = self._queues[stream := goals[-1].stream]
            work = queue[0][1]
            if isinstance(work, Place) and not self.is_reached(work):
                goals.append(work)
                continue
            try:
                if callable(work):
                    work()
                elif isinstance(work, Kernel) and failure is None:
                    work.run()
            except BaseException as error:
                failure = failure or error
            queue.popleft()
            if not queue:
                del self._queues[stream]
        if failure is not None:
            raise failure

    def settle(self) -> None:
        while self._afterwards and all(queue[0][0] >= self._afterwards[0][0] for queue in self._queues.values()):
            self._afterwards.popleft()[1]()

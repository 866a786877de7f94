"""Which ops must run before which, through data, through buffers, and through calls between ranks."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator

from xdsl.ir import Block, Operation, SSAValue

from ....ir import graph
from ..effects import changed_during, may_communicate
from .dataflow import final_users, is_free
from .group import Group

Step = Group | Operation
# Looking further for a cycle, for each op, would make compile time quadratic.
_MOST_EDGES_FOLLOWED = 2000
_MOST_SEARCHES_GIVEN_UP = 100  # For one op, which may have thousands of users.
CYCLE = "another kernel must run between them"
FAR_APART = "too many other ops lie between them"


class Order:
    """The dependences between the ops of a block, with the ops of each group taken as one step.

    Each step has a rank above those of the steps that it waits for, so a path between two stays between their ranks.
    Ranks are tuples, so that any number of steps can take the place of one.
    """

    def __init__(self, block: Block) -> None:
        self.position = {op: number for number, op in enumerate(block.ops)}
        self.changed = {op: changed_during(op) for op in block.ops}
        self.group_of: dict[Operation, Group] = {}
        self._rank: dict[Step, tuple[int, ...]] = {op: (number,) for op, number in self.position.items()}
        self._given_up: dict[Operation, int] = defaultdict(int)
        self._before: dict[Operation, list[Operation]] = defaultdict(list)
        self._after: dict[Operation, list[Operation]] = defaultdict(list)
        since_write: dict[SSAValue, list[Operation]] = defaultdict(list)
        last_write: dict[SSAValue, list[Operation]] = defaultdict(list)
        gate: list[Operation] = []  # The latest op to bind a size from data, or to check one. Nothing may overtake it.
        last_call: list[Operation] = []  # Every rank must make its calls in the source's order.
        for op in self.position:
            earlier = [source for operand in op.operands if (source := graph.producer(operand))] + gate
            if (isinstance(op, graph.BindingOp) and op.bound) or (gate and isinstance(op, graph.AssertOp)):
                gate = [op]
            if may_communicate(op):
                earlier, last_call = earlier + last_call, [op]
            if isinstance(op, graph.ReadOp):
                earlier += last_write[op.buffer]
                since_write[op.buffer] += [op, *final_users(op.result)]
            for buffer in self.changed[op]:
                earlier += last_write[buffer] + since_write.pop(buffer, [])
                last_write[buffer] = [op]
            for source in dict.fromkeys(earlier):
                self._before[op].append(source)
                self._after[source].append(op)

    def is_free(self, op: Operation | None) -> bool:
        return op not in self.group_of and is_free(op)

    def _step_of(self, op: Operation) -> Step:
        return self.group_of.get(op, op)

    def _neighbours(self, step: Step, edges: dict[Operation, list[Operation]]) -> Iterator[Step]:
        """The steps next to this one, looking through ops that are free. A group may be its own neighbour."""
        for op in step.members if isinstance(step, Group) else [step]:
            for other in edges[op]:
                yield from self._neighbours(other, edges) if self.is_free(other) else [self._step_of(other)]

    def _in_the_way(self, group: Group, op: Operation) -> list[Step] | str:
        """The steps that an op must take along to reach a group's rank, or the reason why it cannot get there."""
        is_consumer = self._rank[op] > self._rank[group]
        low, high = sorted((self._rank[op], self._rank[group]))
        found: dict[Step, None] = {}
        pending: list[Step] = [op]
        followed = 0
        while pending:
            step = pending.pop()
            for other in self._neighbours(step, self._before if is_consumer else self._after):
                if other is group and step is not op:
                    return CYCLE
                if (followed := followed + 1) > _MOST_EDGES_FOLLOWED:
                    return FAR_APART
                if other not in found and low < self._rank[other] < high:
                    found[other] = None
                    pending.append(other)
        return sorted(found, key=self._rank.__getitem__)

    def refusal(self, group: Group, op: Operation) -> str | None:
        """Why a producer or a consumer of the group cannot run as part of it."""
        found = self._in_the_way(group, op) if self._given_up[op] < _MOST_SEARCHES_GIVEN_UP else FAR_APART
        self._given_up[op] += found == FAR_APART
        return found if isinstance(found, str) else None

    def add(self, group: Group, op: Operation) -> None:
        """The op starts the group, or there is no `refusal`."""
        rank = self._rank.setdefault(group, self._rank[op])
        if group.members and not self.is_free(op) and (moved := self._in_the_way(group, op)):
            assert not isinstance(moved, str)
            steps = [*moved, group] if self._rank[op] > rank else [group, *moved]
            self._rank.update((step, (*rank, number)) for number, step in enumerate(steps))
        group.members.append(op)
        self.group_of[op] = group

    def schedule(self) -> list[Step]:
        """The groups and the other ops that are not free, as near to the source's order as the dependences allow."""
        position = {self._step_of(op): number for op, number in self.position.items() if not self.is_free(op)}
        step_at = {number: step for step, number in position.items()}
        waits_for = {step: set(self._neighbours(step, self._before)) - {step} for step in position}
        releases: dict[Step, list[Step]] = defaultdict(list)
        for step, sources in waits_for.items():
            for source in sources:
                releases[source].append(step)
        ready = sorted(position[step] for step, sources in waits_for.items() if not sources)
        steps: list[Step] = []
        while ready:
            steps.append(step := step_at[heapq.heappop(ready)])
            for waiting in releases[step]:
                waits_for[waiting].remove(step)
                if not waits_for[waiting]:
                    heapq.heappush(ready, position[waiting])
        return steps

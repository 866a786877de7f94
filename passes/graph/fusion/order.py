"""Which ops must run before which, through data and through buffers."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable

from xdsl.ir import Block, Operation, SSAValue

from ....ir import graph
from .dataflow import final_users, is_free
from .group import Group


class Order:
    """The dependences between the ops of a block, with the ops of each group taken as one."""

    def __init__(self, block: Block) -> None:
        self.position = {op: number for number, op in enumerate(block.ops)}
        self.group_of: dict[Operation, Group] = {}
        self._before: dict[Operation, list[Operation]] = defaultdict(list)
        self._after: dict[Operation, list[Operation]] = defaultdict(list)
        since_write: dict[SSAValue, list[Operation]] = defaultdict(list)
        last_write: dict[SSAValue, list[Operation]] = defaultdict(list)
        for op in self.position:
            earlier = [source for operand in op.operands if (source := graph.producer(operand))]
            if isinstance(op, graph.ReadOp):
                earlier += last_write[op.buffer]
                since_write[op.buffer] += [op, *final_users(op.result)]
            for buffer in graph.updated_by(op):
                earlier += last_write[buffer] + since_write.pop(buffer, [])
                last_write[buffer] = [op]
            for source in dict.fromkeys(earlier):
                self._before[op].append(source)
                self._after[source].append(op)

    def is_free(self, op: Operation | None) -> bool:
        return op not in self.group_of and is_free(op)

    def _neighbours(self, op: Operation, edges: dict[Operation, list[Operation]]) -> list[Operation]:
        """The ops next to this one, looking through those that are free."""
        found: list[Operation] = []
        for other in edges[op]:
            found += self._neighbours(other, edges) if self.is_free(other) else [other]
        return found

    def _together(self, op: Operation) -> list[Operation]:
        return self.group_of[op].members if op in self.group_of else [op]

    def would_cycle(self, group: Group, op: Operation, *, as_consumer: bool) -> bool:
        """Whether something outside the group lies between the group and a neighbour that is to join it."""
        edges = self._before if as_consumer else self._after
        pending = [other for other in self._neighbours(op, edges) if self.group_of.get(other) is not group]
        seen: set[Operation] = set()
        while pending:
            other = pending.pop()
            if self.group_of.get(other) is group:
                return True
            if other not in seen:
                seen.update(members := self._together(other))
                pending += [beyond for member in members for beyond in self._neighbours(member, edges)]
        return False

    def schedule(self) -> Iterable[Group | Operation]:
        """The groups and the other ops that are not free, as near to the source's order as the dependences allow."""
        leader = {op: max(self._together(op), key=self.position.__getitem__) for op in self.position}
        waits_for: dict[Operation, set[Operation]] = {leader[op]: set() for op in leader if not self.is_free(op)}
        releases: dict[Operation, list[Operation]] = defaultdict(list)
        for op in leader:
            for source in () if self.is_free(op) else self._neighbours(op, self._before):
                if leader[source] is not leader[op] and leader[source] not in waits_for[leader[op]]:
                    waits_for[leader[op]].add(leader[source])
                    releases[leader[source]].append(leader[op])
        ops = list(self.position)
        ready = [self.position[op] for op, sources in waits_for.items() if not sources]
        heapq.heapify(ready)
        while ready:
            op = ops[heapq.heappop(ready)]
            yield self.group_of.get(op, op)
            for waiting in releases[op]:
                waits_for[waiting].remove(op)
                if not waits_for[waiting]:
                    heapq.heappush(ready, self.position[waiting])

"""Decide which ops share a kernel."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator

from xdsl.ir import Block, Operation, SSAValue

from ....ir import graph, kernel
from ....ir.attributes import type_of
from ....ir.expr import Dim, division_count, estimate
from ....ir.index_map import Coordinates
from . import cost, legality
from .dataflow import final_users, is_padded, sources
from .group import Access, Domain, Group
from .order import Order

Placement = tuple[int, Coordinates]
_COMPUTES = graph.MapOp | graph.ReduceOp | graph.GatherOp | graph.ConcatOp | graph.RelayoutOp | graph.WriteOp
_NEARBY_OPS = 16


class Grouping:
    """Each anchor takes its epilogue, then its prologue. The remaining ops group last, from the outputs backwards."""

    def __init__(self, block: Block, code_of: Callable[[graph.AnchorOp], kernel.FuncOp]) -> None:
        self.order = Order(block)
        self._ops = list(self.order.position)
        self._refusals: dict[tuple[Operation, Operation], str] = {}
        anchored = [self._start_at_anchor(op) for op in self._ops if isinstance(op, graph.AnchorOp)]
        codes = [code_of(group.anchor) for group in anchored if group.anchor]
        for group, code in zip(anchored, codes, strict=True):
            self._take_epilogue(group, code)
        for group, code in zip(anchored, codes, strict=True):
            self._take_prologue(group, code)
        for op in reversed(self._ops):
            if isinstance(op, _COMPUTES) and self._is_unclaimed(op):
                self._take_producers(self._join_producer(op) or self._start_at_root(op))

    def refusals(self) -> Iterator[tuple[Operation, Operation, str]]:
        """For each op and each other kernel that uses it: the op, its user there, and why they are apart."""
        group_of = self.order.group_of
        tried: dict[tuple[Operation | Group | None, Group | None], tuple[Operation, str]] = {}
        for (first, second), reason in self._refusals.items():  # The earliest is the cause of the later ones.
            for source in (first, group_of.get(first)):
                tried.setdefault((source, group_of.get(second)), (second, reason))
        for first in filter(group_of.__contains__, self._ops):
            users = sorted((u for x in first.results for u in self._users(x)), key=self.order.position.__getitem__)
            own, user_in = group_of[first], {group_of[user]: user for user in reversed(users) if user in group_of}
            for group, user in user_in.items():
                if group is own:
                    continue
                if (first, group) in tried:
                    yield first, *tried[first, group]
                elif own.anchor and group.anchor:
                    yield first, user, "a kernel is built around one library or custom op, and each side has its own"
                else:
                    yield first, user, tried.get((own, group), (user, "it was already taken into another kernel"))[1]

    def _refuse(self, producer: Operation, consumer: Operation, reason: str | None) -> bool:
        if reason is not None:
            self._refusals.setdefault((producer, consumer), reason)
        return reason is not None

    def _is_unclaimed(self, op: Operation) -> bool:
        return op not in self.order.group_of and not self.order.is_free(op)

    def _add(self, group: Group, op: Operation, placement: Placement | None) -> None:
        self.order.add(group, op)
        if placement is not None:
            group.placements.update(dict.fromkeys(op.results, placement))

    def _note_access(self, group: Group, reader: Operation, value: SSAValue, access: Access) -> None:
        while self.order.is_free(view := graph.producer(value)) and isinstance(view, graph.ViewOp):
            index_map, value = view.map.data, view.source
            if access.at is None:
                access = Access(None, access.count, (access.divisions + 1) * (index_map.divisions + 1) - 1)
            else:
                access = Access(at := index_map(access.at), access.count, sum(map(division_count, at)))
        group.accesses[value].append(access)
        if isinstance(source := graph.producer(value), _COMPUTES | graph.AnchorOp):
            position = self.order.position
            heapq.heappush(group.undecided, -position[source])
            group.reader_of[source] = max(reader, group.reader_of.get(source, reader), key=position.__getitem__)

    def _note_operands(self, group: Group, op: Operation, access: Access) -> None:
        domain = group.domains[0]
        count = cost.elements_in(domain) if isinstance(op, graph.ReduceOp) else access.count
        for operand, at in sources(op, access.at, domain.row_position):
            share = 1.0
            if isinstance(op, graph.ConcatOp):
                share = estimate(type_of(operand).size) / max(estimate(op.type.size), 1)
            self._note_access(group, op, operand, Access(at, count * share, access.divisions))

    # Starting a group.

    def _start_at_anchor(self, anchor: graph.AnchorOp) -> Group:
        group = Group(anchor=anchor)
        self._add(group, anchor, None)
        for number, result in enumerate(anchor.results):
            group.domains.append(Domain.over(type_of(result).shape, f"out{number}_"))
            group.placements[result] = (number, group.domains[number].at)
        group.domains = group.domains or [Domain.over(())]  # An op may only update buffers.
        return group

    def _start_at_root(self, op: graph.GraphOp) -> Group:
        stored = type_of(op.operands[0]) if isinstance(op, graph.WriteOp) else op.type
        domain = Domain.over(stored.padded_shape)
        access = Access(domain.at, cost.elements_in(domain))
        if isinstance(op, graph.ReduceOp):
            domain = domain.with_new_row(type_of(op.inputs[0]).shape[op.axis.data])
        group = Group(domains=[domain], write=op if isinstance(op, graph.WriteOp) else None)
        self._add(group, op, (0, domain.at[: stored.rank]))
        self._note_operands(group, op, access)
        return group

    # Growing forwards.

    def _take_epilogue(self, group: Group, code: kernel.FuncOp) -> None:
        pending = [self.order.position[user] for value in group.placements for user in self._users(value)]
        heapq.heapify(pending)
        while pending:
            op = self._ops[heapq.heappop(pending)]
            if self._is_unclaimed(op) and isinstance(op, _COMPUTES) and self._take_consumer(group, op, code):
                for user in self._users(op.results[0]):
                    heapq.heappush(pending, self.order.position[user])
        for value in list(group.placements):
            self._store_as_viewed(group, value, code)

    def _users(self, value: SSAValue) -> list[Operation]:
        return final_users(value, self.order.is_free)

    def _source(self, value: SSAValue) -> Operation | None:
        while self.order.is_free(op := graph.producer(value)) and isinstance(op, graph.ViewOp):
            value = op.source
        return op

    def _placement_of(self, group: Group, value: SSAValue) -> Placement | None:
        """Where the group has a member's result, or a view of it whose map is invertible."""
        view = value.owner
        if value in group.placements or not isinstance(view, graph.ViewOp):
            return group.placements.get(value)
        inner = self._placement_of(group, view.source)
        inverse = inner and view.map.data.inverse(view.type.shape, type_of(view.source).shape)
        return (inner[0], inverse(inner[1])) if inner and inverse else None

    def _take_consumer(self, group: Group, op: graph.GraphOp, code: kernel.FuncOp | None) -> bool:
        inside = [x for x in op.operands if (made := self._source(x)) and self.order.group_of.get(made) is group]
        placements = {self._placement_of(group, operand) for operand in inside}
        placement = placements.pop() if len(placements) == 1 else None
        if not isinstance(op, graph.MapOp) and (not isinstance(op, graph.RelayoutOp) or is_padded(op)):
            reason = "only elementwise work can follow a kernel's store"
        elif placement is None:
            reason = "it does not take each element of the result exactly once"
        else:
            reason = (
                (code and legality.epilogue_refusal(code.block.args[placement[0]]))
                or cost.size_refusal(group)
                or cost.placement_refusal(placement[1])
                or (code and cost.scatter_refusal(group, placement, op.results[0]))
                or (code and cost.extra_store_refusal(op, self._users(op.results[0]), self._users(inside[0])))
                or self.order.refusal(group, op)
            )
        if self._refuse(self._source(inside[0]) or op, op, reason) or placement is None:
            return False
        self._add(group, op, placement)
        self._note_operands(
            group, op, Access(placement[1], cost.elements_in(group.domains[placement[0]], placement[1]))
        )
        return True

    def _store_as_viewed(self, group: Group, value: SSAValue, code: kernel.FuncOp) -> None:
        """Store a result in the order of its only view, so that the anchors that follow read it straight."""
        view = value.get_user_of_unique_use()
        if not isinstance(view, graph.ViewOp) or view.map.data.is_reshape(view.type.shape, type_of(value).shape):
            return
        placement = self._placement_of(group, view.result)
        if placement is None or not all(isinstance(user, graph.AnchorOp) for user in graph.users(view.result)):
            return
        refusal = legality.epilogue_refusal(code.block.args[placement[0]])
        if not refusal and not cost.scatter_refusal(group, placement, view.result):
            self._add(group, view, placement)

    def _join_producer(self, op: graph.GraphOp) -> Group | None:
        """Put a map in the kernel that already computes one of its operands, as another output."""
        if not isinstance(op, graph.MapOp):
            return None
        groups = [self.order.group_of.get(source) for x in op.operands if (source := self._source(x))]
        open_groups = [group for group in dict.fromkeys(groups) if group and not group.anchor and not group.write]
        return next((group for group in open_groups if self._take_consumer(group, op, None)), None)

    # Growing backwards.

    def _take_prologue(self, group: Group, code: kernel.FuncOp) -> None:
        anchor = group.anchor
        assert anchor is not None
        closed: set[Operation] = set()
        for operand, argument in zip(anchor.operands, code.block.args[len(anchor.results) :], strict=True):
            source = self._source(operand)
            if source is None or not isinstance(source, _COMPUTES) or not self._is_unclaimed(source):
                continue
            if self._refuse(source, anchor, legality.prologue_refusal(argument) or cost.layout_refusal(operand)):
                closed.add(source)
            self._note_access(group, anchor, operand, Access(None, cost.loads_of(argument, code)))
        self._take_producers(group, closed)

    def _take_producers(self, group: Group, closed: Iterable[Operation] = ()) -> None:
        """Latest first, so that all of an op's users have been decided when its own turn comes."""
        decided = set(closed)
        while group.undecided:
            op = self._ops[-heapq.heappop(group.undecided)]
            if isinstance(op, graph.GraphOp) and op not in decided and self._is_unclaimed(op):
                decided.add(op)
                self._take_producer(group, op)

    def _take_producer(self, group: Group, op: graph.GraphOp) -> None:
        length = self._reduced_length(op)
        domain = None if length is None else self._domain_with_row(group, op, length)
        if (
            domain is not None
            and not isinstance(op, graph.ReduceOp)
            and len(domain.shape) > len(group.domains[0].shape)
        ):
            domain = None  # The op is needed everywhere, so only the reduction itself has to add a row.
        reason = legality.producer_refusal(self.order, group, op, domain) or cost.size_refusal(group)
        reason = reason or cost.branching_refusal(group, op)
        if reason is None and domain is None:
            reason = cost.recomputation_refusal(group, op)
        if reason is None and isinstance(group.anchor, graph.MatmulOp) and self._follows_row_reduction(op):
            reason = "it costs nothing in the kernel of the reduction before it"
        if self._refuse(op, group.reader_of[op], reason):
            return
        if domain is not None:
            group.domains[0] = domain
        self._add(group, op, group.placement_for(op))
        for access in group.accesses_of(op):
            count = cost.elements_in(domain, access.at) if domain else access.count
            self._note_operands(group, op, Access(access.at, count, access.divisions))

    def _follows_row_reduction(self, op: graph.GraphOp) -> bool:
        """Whether an op maps the rows that an earlier one reduces, as the end of a norm does."""
        pending, seen = [op], {op}
        while pending and len(seen) <= _NEARBY_OPS:
            for source in map(self._source, pending.pop(0).operands):
                if (
                    isinstance(source, graph.MapOp | graph.ReduceOp)
                    and self._is_unclaimed(source)
                    and source not in seen
                ):
                    if isinstance(source, graph.ReduceOp) and type_of(source.inputs[0]).shape == op.type.shape:
                        return True
                    seen.add(source)
                    pending.append(source)
        return False

    def _domain_with_row(self, group: Group, op: graph.GraphOp, length: Dim) -> Domain | None:
        if not legality.domain_with_row(group, op, length) and (axes := legality.axes_that_make_row(group, op, length)):
            group.join_axes(*axes)
        return legality.domain_with_row(group, op, length)

    def _reduced_length(self, op: graph.GraphOp, depth: int = 8) -> Dim | None:
        """The length of the reduction that an op is, or whose result it only finishes, as a mean's division does."""
        if isinstance(op, graph.ReduceOp):
            return type_of(op.inputs[0]).shape[op.axis.data]
        for source in map(self._source, op.operands if isinstance(op, graph.MapOp) and depth else ()):
            if not isinstance(source, graph.MapOp | graph.ReduceOp) or not self._is_unclaimed(source):
                continue
            if source.type.size == op.type.size and (length := self._reduced_length(source, depth - 1)) is not None:
                return length
        return None

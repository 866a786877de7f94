"""A set of ops on its way to becoming one kernel."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import lru_cache

from xdsl.ir import Operation, SSAValue

from ....ir import graph
from ....ir.expr import Dim, Var, leaves, product, variables_of
from ....ir.index_map import Coordinates, IndexMap, Shape, coordinates, unravel


@dataclass(frozen=True)
class Domain:
    """What a kernel iterates over: a variable for each axis, and the axis that reductions run along."""

    at: Coordinates
    shape: Shape
    row: int | None = None

    @staticmethod
    def over(shape: Shape, prefix: str = "i") -> Domain:
        return Domain(coordinates(shape, prefix), shape)

    def with_row(self, axis: int) -> Domain:
        return Domain(self.at, self.shape, axis)

    def with_new_row(self, length: Dim) -> Domain:
        return Domain((*self.at, row_variable(length)), (*self.shape, length), len(self.shape))

    def without(self, axis: int) -> Domain:
        return Domain(self.at[:axis] + self.at[axis + 1 :], self.shape[:axis] + self.shape[axis + 1 :])

    @property
    def row_position(self) -> Dim:
        return 0 if self.row is None else self.at[self.row]

    def is_per_row(self, at: Coordinates | None) -> bool:
        """Whether a coordinate stays the same along a row."""
        return self.row is not None and at is not None and leaves(*at).isdisjoint(variables_of(self.row_position))

    def covers(self, at: Coordinates, shape: Shape) -> bool:
        """Whether `at` reaches each element of `shape` exactly once as the kernel runs, once per row if it can."""
        domain = self.without(self.row) if self.row is not None and self.is_per_row(at) else self
        return _covers(domain, at, shape)


def row_variable(length: Dim) -> Dim:
    """Unlike other axes, a row has a variable even if it has one element, so that what varies along it shows."""
    return Var("row", 0, length - 1).expr


@lru_cache(maxsize=4096)
def _covers(domain: Domain, at: Coordinates, shape: Shape) -> bool:
    def moving(at: Coordinates, shape: Shape) -> set[tuple[Dim, Dim]]:
        return {(coordinate, size) for coordinate, size in zip(at, shape, strict=True) if size != 1}

    ours = moving(at, shape)
    if ours == moving(domain.at, domain.shape) and len(ours) == sum(size != 1 for size in shape):
        return True
    return IndexMap.of(domain.at, at).inverse(domain.shape, shape) is not None


@dataclass(frozen=True)
class Access:
    """One way in which a group reads a tensor: where, if that is known, and about how many elements in all."""

    at: Coordinates | None
    count: float
    divisions: int = 0  # In the index maps on the way, since `at` may not show them.


@dataclass(eq=False)
class Group:
    members: list[Operation] = field(default_factory=list)
    domains: list[Domain] = field(default_factory=list)  # One, or with an anchor, one for each of its outputs.
    anchor: graph.AnchorOp | None = None
    write: graph.WriteOp | None = None
    # For the results that the kernel could store: the number of the domain, and the coordinate.
    placements: dict[SSAValue, tuple[int, Coordinates]] = field(default_factory=dict)
    accesses: dict[SSAValue, list[Access]] = field(default_factory=lambda: defaultdict(list))
    # For each op whose results the group reads, the last member that does.
    reader_of: dict[Operation, Operation] = field(default_factory=dict)
    # A heap of the negated positions of those that it has come to read since it last tried to take any.
    undecided: list[int] = field(default_factory=list)

    def accesses_of(self, op: Operation) -> list[Access]:
        """The distinct ways in which the group reads an op's results."""
        every = [access for result in op.results for access in self.accesses.get(result, ())]
        known = {access.at: access for access in every if access.at is not None}
        return [*known.values(), *(access for access in every if access.at is None)]

    def placement_for(self, op: Operation, domain: Domain | None = None) -> tuple[int, Coordinates] | None:
        """Where the group would hold an op's result, if it reads each element once over its domain, or this one."""
        accesses = self.accesses_of(op)
        if len(accesses) != 1 or (at := accesses[0].at) is None:
            return None
        assert isinstance(op, graph.GraphOp)
        domains = self.domains if domain is None else [domain]
        fitting = (number for number, each in enumerate(domains) if self._runs_over(each, at, op.type.shape))
        return next(((number, at) for number in fitting), None)

    def join_axes(self, first: int, last: int) -> None:
        """Walk a run of the domain's axes as one, so that it can be a row. The order of the walk stays the same."""
        (old,) = self.domains
        run = old.shape[first : last + 1]
        new = Domain.over((*old.shape[:first], product(run), *old.shape[last + 1 :]), f"joined{len(old.shape)}_")
        same_place = (*new.at[:first], *unravel(new.at[first], run), *new.at[first + 1 :])

        def moved(at: Coordinates) -> Coordinates:
            return IndexMap.of(old.at, at)(same_place)

        self.domains = [new]
        self.placements = {value: (0, moved(at)) for value, (_, at) in self.placements.items()}
        for accesses in self.accesses.values():
            accesses[:] = [each if each.at is None else replace(each, at=moved(each.at)) for each in accesses]

    @staticmethod
    def _runs_over(domain: Domain, at: Coordinates, shape: Shape) -> bool:
        return set(variables_of(*at)) <= leaves(*domain.at) and domain.covers(at, shape)

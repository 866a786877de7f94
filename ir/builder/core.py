"""Where ops go, which of them are already there, and the link between SSA values and integer expressions."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, TypeVar, cast

import numpy as np
from xdsl.dialects import arith, scf, vector
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, LocationAttr, UnknownLoc
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue

from ...base.dtypes import DType, Number
from ...base.errors import FusileError
from .. import kernel
from ..attributes import MapAttr, scalar_of, scalar_type
from ..expr import Dim, Expr, Symbol, Var, interval, leaves, rename, substitute, variables_of
from ..index_map import IndexMap, parameter
from ..text import LANE
from .scalar import Index, Operand, Scalar

OpT = TypeVar("OpT", bound=Operation)


@dataclass
class Scope:
    """A block that is being filled, and the values in it that can be reused."""

    block: Block
    before: Operation | None = None
    known: dict[Hashable, SSAValue] = field(default_factory=dict)
    is_open: bool = True


@cache
def lane_variable(lanes: int) -> Var:
    return Var(LANE.name, 0, lanes - 1)


class CoreBuilder:
    def __init__(self, place: Block | Operation) -> None:
        """Build at the end of a block, or before an op."""
        self._scopes: list[Scope] = []
        self._entered: list[Block] = []
        self._variables: dict[Var, Scalar] = {}
        self._expressions: dict[SSAValue, Dim] = {}
        self.mask: Scalar | None = None  # The lanes that are running. At least one is.
        self.location: LocationAttr | None = None
        self.locate: Callable[[], LocationAttr | None] = lambda: None  # Asked whenever `location` is not set.
        self.intercept: Callable[[Operation], bool] | None = None  # Sees each op first, and may insert it itself.
        self.formatted: list[tuple[Scalar, str]] = []  # The values in f-strings, with their format specifications.
        self.move_to(place)

    def move_to(self, place: Block | Operation) -> None:
        if isinstance(place, Block):
            self._scopes = [Scope(place)]
        else:
            assert place.parent is not None
            self._scopes = [Scope(place.parent, place)]
            self.location = place.location

    @property
    def scope(self) -> Scope:
        return self._scopes[-1]

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        self._scopes.append(scope)
        self._entered.append(scope.block)
        scope.is_open = True
        try:
            yield
        finally:
            self._scopes.pop().is_open = False

    @contextmanager
    def located_at(self, origin: Operation) -> Iterator[None]:
        """Give what is built the location of `origin`, if it has one."""
        outer = self.location
        self.location = outer if isinstance(origin.location, UnknownLoc) else origin.location
        try:
            yield
        finally:
            self.location = outer

    @contextmanager
    def discarding(self) -> Iterator[Callable[[], bool]]:
        """Build into a block that is thrown away. It gives a function that tells whether the block is empty."""
        block = Block()
        with self.inside(Scope(block)):
            yield lambda: block.is_empty
        block.drop_all_references()

    def drop_abandoned(self) -> None:
        """Forget the blocks that an exception left half built, whose ops would still count as users."""
        for block in self._entered:
            if block.parent is None:
                block.drop_all_references()

    def insert(self, op: OpT) -> OpT:
        if self.intercept is not None and self.intercept(op):
            return op
        scope = self.scope
        if (location := self.location or self.locate()) is not None:
            op.location = location
        if scope.before is None:
            scope.block.add_op(op)
        else:
            scope.block.insert_op_before(op, scope.before)
        return op

    def _recall(self, key: Hashable) -> SSAValue | None:
        for scope in reversed(self._scopes):
            if (found := scope.known.get(key)) is not None:
                return found
        return None

    def pure(
        self,
        op_class: type[Operation],
        operands: Sequence[SSAValue],
        dtype: DType,
        lanes: int,
        properties: dict[str, Attribute] | None = None,
        *,
        weak: bool = False,
    ) -> Scalar:
        """An op without effects, or an equal one that is already there."""
        properties = properties or {}
        result_type = scalar_type(dtype, lanes)
        key = (op_class, *operands, id(result_type), *properties.values())
        result = self._recall(key)
        if result is None:
            op = self.insert(op_class.create(operands=operands, result_types=[result_type], properties=properties))
            result = self.scope.known[key] = op.results[0]
        return self.scalar(result, dtype, lanes, weak=weak)

    def scalar(self, ssa: SSAValue | None, dtype: DType, lanes: int = 1, **details: Any) -> Scalar:
        return Scalar(cast(Any, self), ssa, dtype, lanes, **details)

    def constant(self, number: Number, dtype: DType, *, weak: bool = False) -> Scalar:
        attribute = _number_attribute(struct.pack("d", number) if dtype.is_float else number, dtype)
        result = self._recall(id(attribute))
        if result is None:
            op = arith.ConstantOp.create(result_types=[scalar_type(dtype)], properties={"value": attribute})
            result = self.scope.known[id(attribute)] = self.insert(op).results[0]
        return self.scalar(result, dtype, weak=weak)

    def splat(self, value: Scalar, lanes: int) -> Scalar:
        if value.lanes == lanes:
            return value
        if value.lanes != 1:
            raise FusileError(f"a vector of {value.lanes} lanes cannot meet one of {lanes}")
        return self.pure(vector.BroadcastOp, [value.ssa], value.dtype, lanes, weak=value.weak)

    def wrap(self, ssa: SSAValue, dtype: DType | None = None) -> Scalar:
        """An existing value. If it is an index, its expression and range are recovered from the IR."""
        signless, lanes = scalar_of(ssa)
        dim = self._expression_of(ssa) if (dtype or signless) is DType.int64 else None
        value = self.scalar(ssa, dtype or signless, lanes, expr=dim if isinstance(dim, Expr) else None)
        value.scope = self._scopes[0]  # It was there before any scope that is open now.
        return value

    def _expression_of(self, ssa: SSAValue) -> Dim | None:
        if ssa in self._expressions:
            return self._expressions[ssa]
        if isinstance(ssa, OpResult):
            if isinstance(ssa.op, kernel.IndexOp):
                (dim,) = self.coordinates_of(ssa.op, scalar_of(ssa)[1])
                self._expressions[ssa] = dim if ssa.op.opaque is None else self._opaque_variable(ssa, dim)
                return self._expressions[ssa]
            return constant_of(ssa)  # type: ignore[return-value]
        assert isinstance(ssa, BlockArgument)
        loop = ssa.block.parent_op()
        if isinstance(loop, kernel.LoopOp):
            return self.counter(ssa, self.expression(self.wrap(loop.operands[ssa.index])))
        if isinstance(loop, scf.ForOp) and ssa.index == 0 and constant_of(loop.lb) == 0:
            return self.counter(ssa, self.expression(self.wrap(loop.ub)))
        return None

    def counter(self, ssa: SSAValue, extent: Dim) -> Expr:
        """The variable of a loop counter that runs over `range(extent)`."""
        return self._new_variable(self._defined(ssa), 0, extent - 1)

    def _new_variable(self, value: Scalar, low: Dim | None = None, high: Dim | None = None) -> Expr:
        var = Var(f"v{len(self._variables):03}", low, high)
        self._variables[var] = value
        self._expressions[value.ssa] = var.expr
        return var.expr

    def index(self, dim: Dim) -> Index:
        """An expression as a run-time value."""
        return dim if isinstance(dim, int) else self.scalar(None, DType.int64, self._lanes_of([dim]), expr=dim)

    def lanes(self, count: int) -> Index:
        """The vector `0, 1, ..., count - 1`."""
        return self.index(lane_variable(count).expr) if count > 1 else 0

    def expression(self, value: Operand) -> Dim:
        """An integer as an expression. A value that comes from data becomes a variable without a range."""
        if isinstance(value, Expr):
            return value
        if isinstance(value, int | np.integer):
            return int(value)
        if not isinstance(value, Scalar) or not value.dtype.is_integer:
            raise FusileError(f"expected an integer, but got {value!r}")
        if value.expr is not None:
            return value.expr
        wide = value.astype(DType.int64)
        known = self._expression_of(wide.ssa)
        if known is None:
            return self._new_variable(wide)
        var = known.atom if isinstance(known, Expr) else None
        if isinstance(var, Var) and var in self._variables and not self._variables[var].scope.is_open:
            self._variables[var] = wide  # The same value, but seen from a scope that is open.
        return known

    def opaque(self, value: Operand) -> Index:
        """An index as a variable of its own, which keeps only the numeric range of its expression."""
        dim = self.expression(value)
        if isinstance(dim, int) or isinstance(dim.atom, Symbol | Var) or self._lanes_of([dim]) > 1:
            return self.index(dim)
        index_map, operands, _ = self.pack([dim])
        op = self.insert(kernel.IndexOp.make(operands, [scalar_type(DType.int64)], map=index_map, opaque=True))
        return self.index(self._opaque_variable(op.result, dim))

    def _opaque_variable(self, ssa: SSAValue, dim: Dim) -> Expr:
        low, high = (None if math.isinf(end) else int(end) for end in interval(dim))
        return self._new_variable(self._defined(ssa), low, high)

    def _defined(self, ssa: SSAValue) -> Scalar:
        """An i64 from the block that is being built, or else from before any scope that is open now."""
        value = self.scalar(ssa, DType.int64)
        if (ssa.owner if isinstance(ssa, BlockArgument) else ssa.owner.parent) is not self.scope.block:
            value.scope = self._scopes[0]
        return value

    def _lanes_of(self, dims: Sequence[Dim]) -> int:
        counts = {self._lanes_of_variable(leaf) for leaf in leaves(*dims) if isinstance(leaf, Var)}
        return common_lanes(counts)

    def _lanes_of_variable(self, var: Var) -> int:
        if var.name == LANE.name:
            return cast(int, var.high) + 1
        if var not in self._variables:
            raise FusileError("this index belongs to another kernel")
        return self._variables[var].lanes

    def pack(self, dims: Sequence[Dim]) -> tuple[IndexMap, list[SSAValue], int]:
        """Expressions as an op holds them: a map, the operands that it takes, and the lane count."""
        index_map, variables = _as_map(tuple(dims))
        return index_map, [self._variables[var].ssa for var in variables], self._lanes_of(dims)

    def coordinates_of(self, op: kernel.IndexedOp, lanes: int, variables: Sequence[Operand] | None = None) -> list[Dim]:
        """The inverse of `pack`: an op's expressions, over its own operands or over `variables`."""
        values = [self.wrap(ssa) for ssa in op.variables] if variables is None else variables
        names: dict[Var, Dim] = {parameter(number): self.expression(value) for number, value in enumerate(values)}
        names[LANE] = lane_variable(lanes).expr
        return [substitute(dim, names) for dim in op.index.results]

    def index_operand(self, number: Operand) -> SSAValue:
        return self.materialize(self.expression(number))

    def materialize(self, dim: Dim) -> SSAValue:
        if isinstance(dim, int):
            return self.constant(dim, DType.int64).ssa
        if isinstance(atom := dim.atom, Var) and atom in self._variables:
            return self._variables[atom].ssa
        index_map, operands, lanes = self.pack([dim])
        ssa = self.pure(kernel.IndexOp, operands, DType.int64, lanes, {"map": MapAttr.new(index_map)}).ssa
        self._expressions[ssa] = dim
        return ssa


@lru_cache(maxsize=1 << 13)
def _as_map(dims: tuple[Dim, ...]) -> tuple[IndexMap, list[Var]]:
    """With the variables that its parameters stand for."""
    used = variables_of(*dims)
    variables = [var for var in used if var.name != LANE.name]
    names = dict.fromkeys(used, LANE.expr) | {var: parameter(number).expr for number, var in enumerate(variables)}
    return IndexMap(len(variables), tuple(rename(dim, names) for dim in dims)), variables


def common_lanes(counts: set[int]) -> int:
    counts = counts - {1}
    if len(counts) > 1:
        raise FusileError(f"vectors of {' and '.join(map(str, sorted(counts)))} lanes cannot meet")
    return max(counts, default=1)


def constant_of(ssa: SSAValue) -> Number | None:
    """The number, if the value is a constant or a vector of one constant. Integers come back as signed."""
    op = ssa.owner
    if isinstance(op, vector.BroadcastOp):
        return constant_of(op.operands[0])
    if not isinstance(op, arith.ConstantOp):
        return None
    attribute = op.properties["value"]
    return attribute.value.data if isinstance(attribute, IntegerAttr | FloatAttr) else None


@lru_cache(maxsize=4096)
def _number_attribute(number: bytes | int, dtype: DType) -> Attribute:
    """A float comes as its bytes, so that the cache keeps 0.0 and -0.0 apart."""
    element: Any = scalar_type(dtype)
    if isinstance(number, bytes):
        return FloatAttr(float(dtype.coerce(struct.unpack("d", number)[0])), element)
    return IntegerAttr(int(dtype.coerce(number)), element)

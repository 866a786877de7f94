"""Building existing code again with other values. With vectors for values, that vectorises it."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import IsTerminator

from .. import graph, kernel
from ..attributes import scalar_of, type_of
from ..expr import Dim
from ..scalar_table import is_scalar_op, op_for, primitive_of, spelling_of
from .control import Builder
from .core import common_lanes, constant_of
from .scalar import Scalar

_REPLAYED = (
    scf.IfOp, scf.WhileOp, scf.YieldOp, kernel.IndexOp, kernel.LoadOp, kernel.StoreOp, kernel.PrefetchOp,
    kernel.CheckOp, kernel.HasFailedOp,
)  # fmt: skip


def inline_region(
    builder: Builder, op: graph.GraphOp, arguments: Sequence[Any], at: Sequence[Dim] = ()
) -> list[Scalar]:
    """Build the scalar region of a `graph.map` at the coordinate `at`, or that of a `graph.reduce`."""
    yielded = _Replay(builder, dict(zip(op.block.args, arguments, strict=True)), at).run(op.block)
    dtypes = [type_of(result).dtype for result in op.results]
    return [builder.scalar(value.ssa, dtype, value.lanes) for value, dtype in zip(yielded, dtypes, strict=True)]


def replay(builder: Builder, block: Block, arguments: Sequence[Any]) -> list[Scalar]:
    """Build a block of scalar code that `can_replay` accepts, and give the operands of its terminator."""
    return _Replay(builder, dict(zip(block.args, arguments, strict=True)), ()).run(block)


def can_replay(block: Block) -> bool:
    def is_known(op: Operation) -> bool:
        if isinstance(op, scf.ForOp):
            return constant_of(op.lb) == 0 and constant_of(op.step) == 1
        if isinstance(op, scf.ConditionOp):
            return op.parent is not None and tuple(op.operands[1:]) == op.parent.args
        if isinstance(op, kernel.AccessOp) and op.mask is not None:
            return False
        if isinstance(op, kernel.IntrinsicOp):
            return op.elementwise is not None
        return is_scalar_op(op) or isinstance(op, _REPLAYED)

    def is_scalar(op: Operation) -> bool:
        values = [*op.results, *op.operands[isinstance(op, kernel.AccessOp) :]]
        return all(scalar_of(value)[1] == 1 for value in values)

    return all(is_known(op) and is_scalar(op) for op in block.walk())


class _Replay:
    def __init__(self, builder: Builder, values: MutableMapping[SSAValue, Any], at: Sequence[Dim]) -> None:
        self.builder, self.values, self.at = builder, values, at

    def get(self, ssa: SSAValue) -> Any:
        return self.values[ssa] if ssa in self.values else self.builder.wrap(ssa)

    def typed(self, ssa: SSAValue) -> Scalar:
        """The new value with the old one's signless type, even where it has become a Python number."""
        return self.builder.cast(self.get(ssa), scalar_of(ssa)[0])

    def run(self, block: Block) -> list[Scalar]:
        for op in block.ops:
            if op.has_trait(IsTerminator):
                return [self.typed(operand) for operand in op.operands]
            with self.builder.located_at(op):
                self.values.update(zip(op.results, self.build(op), strict=True))
        return []

    def nested(self, block: Block | None, arguments: Sequence[Any] = ()) -> list[Scalar]:
        if block is None:
            return []
        own: dict[SSAValue, Any] = dict(zip(block.args, arguments, strict=True))
        return _Replay(self.builder, ChainMap(own, self.values), self.at).run(block)

    def build(self, op: Operation) -> Sequence[Any]:
        builder = self.builder
        if isinstance(op, kernel.IndexedOp):
            return self.build_indexed(op)
        if isinstance(op, graph.IndexOp):
            return [builder.index(op.map.data(self.at)[0])]
        if isinstance(op, scf.ForOp):
            initial = [self.typed(value) for value in op.iter_args]
            return builder.loop(
                self.get(op.ub),
                initial,
                lambda i, carried: self.nested(op.body.block, [i, *carried]),
                kernel.unroll_factor(op),
            )
        operands = [self.typed(operand) for operand in op.operands]
        if isinstance(op, scf.IfOp):
            then, otherwise = op.true_region.first_block, op.false_region.first_block
            return builder.branch(operands[0], lambda: self.nested(then), lambda: self.nested(otherwise))
        if isinstance(op, scf.WhileOp):
            before, after = op.before_region.block, op.after_region.block
            return builder.loop_while(
                operands, lambda carried: self.nested(before, carried)[0], lambda carried: self.nested(after, carried)
            )
        if isinstance(op, kernel.CheckOp):
            builder.check(op.number.data, *operands)
            return []
        if isinstance(op, kernel.HasFailedOp):
            return [builder.has_failed()]
        if isinstance(op, arith.SelectOp):
            return [builder.select(*operands)]
        dtype, _ = scalar_of(op.results[0])
        lanes = common_lanes({operand.lanes for operand in operands})
        # An intrinsic's operands of other types are options, such as whether the leading zeros of 0 are defined.
        stays = [isinstance(op, kernel.IntrinsicOp) and x.dtype is not dtype for x in operands]
        ssas = [(x if stay else builder.splat(x, lanes)).ssa for x, stay in zip(operands, stays, strict=True)]
        op_class, properties = op_for(spelling_of(op), lanes > 1) if primitive_of(op) else (type(op), op.properties)
        return [builder.pure(op_class, ssas, dtype, lanes, properties)]

    def build_indexed(self, op: kernel.IndexedOp) -> Sequence[Any]:
        builder = self.builder
        at = builder.coordinates_of(op, 1, [self.get(variable) for variable in op.variables])
        if not isinstance(op, kernel.AccessOp):
            return [builder.opaque(at[0]) if "opaque" in op.properties else builder.index(at[0])]
        flat = op.flat is not None
        if isinstance(op, kernel.LoadOp):
            return [builder.load(op.ref, at, flat=flat)]
        if isinstance(op, kernel.StoreOp):
            builder.store(op.ref, at, self.typed(op.value), flat=flat)
        else:
            builder.prefetch(op.ref, at, flat=flat)
        return []

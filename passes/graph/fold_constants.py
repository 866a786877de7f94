"""Compute at compile time what depends only on constants and sizes.

    %a = graph.constant f32 [1.0, 2.0]
    %b = graph.map %a { negate }          ==>      %b = graph.constant f32 [-1.0, -2.0]

A result that is larger than the constants behind it, such as a broadcast, stays an op. One that is made from
weights in a file is only described here, and computed when a model needs it.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...base.arrays import Array, aligned_zeros
from ...base.deferred import Deferred, materialize
from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import scalar_type, type_of
from ...ir.builder import Builder, Scalar
from ...ir.constants import static_shape
from ...ir.digest import ir_digest
from ...ir.expr import Dim
from ...ir.index_map import IndexMap, parameter
from ...ir.interpreter import Interpreter
from ...ir.shape_values import ShapeValues
from ...ir.structure import erase, remove_unused, replace
from .editing import ConstantMaker, insert_before, new_map
from .folding import Fate, fate_of
from .tied_weights import Tie, store_once, table_of

_COMPUTABLE = (
    graph.MapOp | graph.ReduceOp | graph.ViewOp | graph.GatherOp | graph.ConcatOp | graph.MatmulOp | graph.OrderingOp
)
# Operands are held whole while an op is folded, so a reduction of a huge broadcast is left to run time.
_LARGEST_OPERAND = 1 << 20
# A broadcast is computed again for each op that folds it, through at most this many views.
_MOST_VIEWS = 16


@dataclass(frozen=True)
class FoldConstants(ModulePass):
    name = "fold-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        maker, ties = ConstantMaker(op), list[Tie]()
        functions = graph.functions_of(op)
        controls = [inner for each in functions for inner in each.block.ops if isinstance(inner, graph.ControlOp)]
        users = Counter(control.get(name) for control in controls for name in control.BODIES)
        for function in reversed(functions):  # Each before the bodies that it runs.
            remove_unused(function)
            folder = _Folder(maker, ties, function)
            for inner in list(function.block.ops):
                folder.visit(inner)
                if isinstance(inner, graph.ControlOp) and all(users[inner.get(name)] == 1 for name in inner.BODIES):
                    _move_constants_inside(inner)
            remove_unused(function)
        store_once(op, [*ties, *map(Tie.reversed, ties)])


def _move_constants_inside(control: graph.ControlOp) -> None:
    """An operand that has become a constant can be folded further, and packed, in the bodies that only this op runs."""
    carried, operands = control.get("carried") or 0, list(control.operands)
    for number in reversed(range(carried, len(operands))):
        if isinstance(constant := operands[number].owner, graph.ConstantOp):
            del operands[number]
            for body in control.bodies:
                body.block.insert_op_before(copy := constant.clone(), next(iter(body.block.ops)))
                body.block.args[number].replace_all_uses_with(copy.result)
                body.block.erase_arg(body.block.args[number])
    control.operands = operands


def _deferred(op: Operation, number: int, operands: list[Array | Deferred]) -> Deferred:
    """One result of an op on weights from a file, which any graph with the same op on the same weights shares."""
    detached = op.clone(dict(zip(op.operands, Block(arg_types=op.operand_types).args, strict=True)))

    def compute(*arrays: Array) -> Array:
        return Interpreter().run(detached, arrays)[number]

    result = type_of(op.results[number])
    recipe = ir_digest([op], locations=False), number
    return Deferred(recipe, result.dtype.numpy, static_shape(result), compute, operands)


def _permutation(op: Operation) -> list[int] | None:
    """The source's axis for each of the result's, if the op is a view that only reorders them."""
    if not isinstance(op, graph.ViewOp) or op.type.size != type_of(op.source).size:
        return None
    results, axes = op.map.data.results, [parameter(axis).expr for axis in range(op.type.rank)]
    return [*map(results.index, axes)] if len(results) == len(axes) and set(results) == set(axes) else None


class _Folder:
    def __init__(self, maker: ConstantMaker, ties: list[Tie], function: graph.Function) -> None:
        self.maker, self.ties = maker, ties
        self.given = sum(int(op.type.size) for op in function.block.ops if isinstance(op, graph.ConstantOp))
        self.views_behind: dict[SSAValue, int] = {}
        self.shapes = ShapeValues()
        self.stored: dict[SSAValue, int] = {}  # For each known value, how many stored elements it is made from.

    def visit(self, op: Operation) -> None:
        if isinstance(op, graph.ConstantOp):
            if op.data.data.array is not None:
                self.stored[op.result] = int(op.type.size)
            return
        if not isinstance(op, _COMPUTABLE):
            return
        if all(operand in self.stored for operand in op.operands) and not graph.symbols_in(op):
            self.fold(op)
        elif op.operands and len(op.results) == 1 and (elements := self.shapes.of(op.results[0])) is not None:
            self.fold_shape_arithmetic(op, elements)

    def fold(self, op: graph.GraphOp) -> None:
        # Operands that were folded from one constant would count it twice, and could double it at every step.
        behind = min(sum(self.stored[operand] for operand in set(op.operands)), self.given)
        if any(int(type_of(operand).size) > max(behind, _LARGEST_OPERAND) for operand in op.operands):
            return
        fate = fate_of(op, behind)
        if fate is Fate.RECOMPUTED:
            views = self.views_behind[op.results[0]] = sum(self.views_behind.get(x, 0) + 1 for x in op.operands)
            if views <= _MOST_VIEWS:
                self.stored[op.results[0]] = behind  # Known, but cheaper to compute than to store.
        elif fate is Fate.STORED:
            operands = set(op.operands)
            replace(op, [self.constant(op, *pair) for pair in zip(op.results, self.evaluate(op), strict=True)])
            for operand in operands:
                if operand.first_use is None and isinstance(operand.owner, graph.ConstantOp):
                    erase(operand.owner)

    def evaluate(self, op: Operation) -> list[Array | Deferred]:
        if isinstance(op, graph.ConstantOp):
            return [op.data.data.deferred_elements(op.type)]
        operands = [self.evaluate(operand.owner)[0] for operand in op.operands]  # type: ignore[arg-type]
        if any(isinstance(operand, Deferred) for operand in operands):
            return [_deferred(op, number, operands) for number in range(len(op.results))]
        return list(Interpreter().run(op, materialize(operands)))

    def constant(self, op: Operation, result: SSAValue, elements: Array | Deferred) -> SSAValue:
        if not isinstance(storage := elements, Deferred):
            storage = aligned_zeros(elements.shape, elements.dtype)
            storage[...] = elements
        made = self.maker.make(storage, type_of(result), "folded")
        self.stored[insert_before(op, made)] = storage.size
        if (axes := _permutation(op)) and isinstance(source := op.operands[0].owner, graph.ConstantOp):
            self.ties.append(Tie(table_of(source), table_of(made), axes))
        return made.result

    def fold_shape_arithmetic(self, op: graph.GraphOp, elements: Array) -> None:
        if elements.dtype != object:
            replace(op, [self.constant(op, op.results[0], elements)])
        elif elements.size == 1:
            size: Dim = elements.item()

            def fill(builder: Builder, _: object) -> Scalar:
                index = graph.IndexOp.make([], [scalar_type(DType.int64)], map=IndexMap(op.type.rank, (size,)))
                return builder.scalar(builder.insert(index).result, DType.int64).astype(op.type.dtype)

            replace(op, [insert_before(op, new_map([], op.type, fill))])

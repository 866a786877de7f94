"""Let matmuls and gathers read 16-bit weights as they are, so that folding does not store them at twice the size.

    %w = graph.constant : [32, 64], bf16
    %f = graph.map %w { cast to f32 }               %w = graph.constant : [32, 64], bf16
    %t = graph.view %f (d0, d1) -> (d1, d0)   ==>   %t = graph.view %w (d0, d1) -> (d1, d0)
    %y = graph.matmul %x, %t                        %y = graph.matmul %x, %t

Widening is exact, so no result changes. Any other op that uses the wide weight still gets it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter
from xdsl.traits import Pure

from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import TensorAttr, type_of
from ...ir.scalar_ops import CastOp
from ...ir.structure import remove_unused
from .editing import insert_before, new_map
from .weights import Weights


@dataclass(frozen=True)
class KeepWeightsNarrow(ModulePass):
    name = "keep-weights-narrow"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        narrower, weights, functions = _Narrower(), Weights(op), graph.functions_of(op)
        for function in reversed(functions):  # Each before the bodies that it runs.
            for number in weights.editable_arguments(function):
                narrower.visit_argument(number, function, weights.callers(function))
            for inner in list(function.block.ops):
                narrower.visit(inner)
        for function in functions if narrower.narrow else ():
            remove_unused(function)


class _Narrower:
    def __init__(self) -> None:
        self.constant: set[SSAValue] = set()  # What depends on nothing but constants.
        self.narrow: dict[SSAValue, SSAValue] = {}  # For some of those, the same numbers in 16 bits.

    def visit(self, op: Operation) -> None:
        if isinstance(op, graph.ConstantOp) or (op.has_trait(Pure) and self.constant.issuperset(op.operands)):
            self.constant.update(op.results)
        if _is_widening(op) and op.results[0] in self.constant:
            self.narrow[op.results[0]] = op.operands[0]
        elif isinstance(op, graph.ViewOp | graph.ConcatOp) and (parts := self._all_narrow(list(op.operands))):
            self.narrow[op.result] = _narrow_copy(op, parts)
        elif isinstance(op, graph.GatherOp) and op.table in self.narrow:
            rows = _narrow_copy(op, [self.narrow[op.table], *op.indices])
            op.result.replace_all_uses_with(wide := insert_before(op, _widening(rows)))
            if op.result in self.constant:
                self.constant.add(wide)
        elif isinstance(op, graph.GroupedMatmulOp):
            op.operands[1] = self.narrow.get(op.rhs, op.rhs)
        elif isinstance(op, graph.MatmulOp):
            # With more columns, the kernel would widen each element of a left-hand weight many times.
            number = 0 if op.type.shape[-1] == 1 and op.rhs not in self.narrow else 1
            if type_of(op.lhs).dtype is type_of(op.rhs).dtype:
                op.operands[number] = self.narrow.get(op.operands[number], op.operands[number])

    def visit_argument(self, number: int, body: graph.Function, callers: list[graph.ControlOp]) -> None:
        """If every caller widens a weight for a body, the body does so itself."""
        given = [caller.operands[number] for caller in callers]
        if not self.constant.issuperset(given):
            return
        if narrow := self._all_narrow(given):
            for caller, weight in zip(callers, narrow, strict=True):
                caller.operands[number] = weight
            for arm in callers[0].bodies:
                argument = Rewriter.replace_value_with_new_type(arm.block.args[number], narrow[0].type)
                cast = _widening(argument)
                wide = insert_before(next(iter(arm.block.ops)), cast, callers[0])
                argument.replace_uses_with_if(wide, lambda use, cast=cast: use.operation is not cast)
        self.constant.add(body.block.args[number])

    def _all_narrow(self, values: list[SSAValue]) -> list[SSAValue] | None:
        found = [self.narrow[value] for value in values if value in self.narrow]
        return found if len(found) == len(values) and len({type_of(each).dtype for each in found}) == 1 else None


def _is_widening(op: Operation) -> bool:
    if not isinstance(op, graph.MapOp) or len(op.inputs) != 1:
        return False
    if not (source := type_of(op.inputs[0]).dtype).accumulator is op.type.dtype is not source:
        return False
    *code, end = op.block.ops
    return len(code) == 1 and isinstance(code[0], CastOp) and end.operands[0] is code[0].result


def _widening(source: SSAValue) -> graph.MapOp:
    wide = replace(type_of(source), dtype=DType.float32)
    return new_map([source], wide, lambda _, elements: elements[0].astype(wide.dtype))


def _narrow_copy(op: graph.GraphOp, operands: list[SSAValue]) -> SSAValue:
    """The op once more, on operands of which the first has the dtype of the new result."""
    result = TensorAttr.new(replace(op.type, dtype=type_of(operands[0]).dtype))
    return insert_before(op, op.create(operands=operands, result_types=[result], properties=dict(op.properties)))

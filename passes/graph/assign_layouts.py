"""Give each kernel its inputs in the layouts that it asks for. A constant is packed now, and others get a relayout.

%w = graph.constant : [64, 32]                  %w = graph.constant : [64, 32], [64, [16, 2]] : [16, [1, 1024]]
%y = graph.matmul %x, %w               ==>      %y = graph.matmul %x, %w
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass

from ...ir import graph, kernel
from ...ir.attributes import TensorAttr, type_of
from ...ir.constants import pack
from ...ir.structure import erase, remove_unused, replace
from ...ir.types import TensorType
from .editing import ConstantMaker, insert_before
from .weights import Weights


@dataclass(frozen=True)
class AssignLayouts(ModulePass):
    name = "assign-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        maker = ConstantMaker(op)
        for function in graph.functions_of(op):
            made: dict[tuple[SSAValue, TensorType], SSAValue] = {}
            for anchor in [inner for inner in function.block.ops if isinstance(inner, graph.AnchorOp)]:
                arguments = kernel.kernel_named(op, anchor.get("kernel")).block.args[len(anchor.results) :]
                for number, (operand, wanted) in enumerate(zip(anchor.operands, map(type_of, arguments), strict=True)):
                    if type_of(operand) == wanted:
                        continue
                    if (operand, wanted) not in made:
                        made[operand, wanted] = insert_before(anchor, _in_layout(operand, wanted, maker))
                    anchor.operands[number] = made[operand, wanted]
                    if operand.first_use is None and isinstance(operand.owner, graph.ConstantOp):
                        erase(operand.owner)
        _pack_weights(op, maker)


def _pack_weights(module: ModuleOp, maker: ConstantMaker) -> None:
    """A subgraph's weights are packed where they are constants: at its calls."""
    weights = Weights(module)

    def relayouts(function: graph.Function) -> list[Operation]:
        return [op for op in function.block.ops if isinstance(op, graph.RelayoutOp) and weights.is_constant(op.source)]

    for function in graph.functions_of(module) if weights.hoist(relayouts) else ():
        made: dict[tuple[SSAValue, Attribute], SSAValue] = {}
        for op in relayouts(function):
            if (key := (op.operands[0], op.result_types[0])) not in made:
                made[key] = insert_before(op, _in_layout(op.operands[0], type_of(op.results[0]), maker))
            replace(op, [made[key]])
        remove_unused(function)


def _in_layout(tensor: SSAValue, wanted: TensorType, maker: ConstantMaker) -> graph.GraphOp:
    source = tensor.owner
    if isinstance(source, graph.ConstantOp) and source.data.data.array is not None and wanted.layout is not None:
        storage = pack(source.data.data.elements(source.type), wanted.layout)
        return maker.make(storage, wanted, f"{source.data.data.name or 'constant'}.packed")
    return graph.RelayoutOp.make([tensor], [TensorAttr.new(wanted)])

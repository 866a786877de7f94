"""Give each kernel its inputs in the layouts that it asks for. A constant is packed now, and others get a relayout.

%w = graph.constant : [64, 32]                  %w = graph.constant : [64, 32], [64, [16, 2]] : [16, [1, 1024]]
%y = graph.matmul %x, %w               ==>      %y = graph.matmul %x, %w
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...ir import graph, kernel
from ...ir.attributes import type_of
from ...ir.structure import remove_unused, replace
from .layouts import Layouts
from .weights import Weights


@dataclass(frozen=True)
class AssignLayouts(ModulePass):
    name = "assign-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        layouts = Layouts(op)
        for function in graph.functions_of(op):
            for anchor in [inner for inner in function.block.ops if isinstance(inner, graph.AnchorOp)]:
                arguments = kernel.kernel_named(op, anchor.get("kernel")).block.args[len(anchor.results) :]
                for number, argument in enumerate(arguments):
                    layouts.give(anchor, number, type_of(argument))
        layouts.finish()
        _pack_weights(op, layouts)
        layouts.finish()


def _pack_weights(module: ModuleOp, layouts: Layouts) -> None:
    """A subgraph's weights are packed where they are constants: at its calls."""
    weights = Weights(module)

    def relayouts(function: graph.Function) -> list[Operation]:
        return [op for op in function.block.ops if isinstance(op, graph.RelayoutOp) and weights.is_constant(op.source)]

    for function in graph.functions_of(module) if weights.hoist(relayouts) else ():
        for op in relayouts(function):
            layouts.give(op, 0, type_of(op.results[0]))
            replace(op, [op.operands[0]])
        remove_unused(function)

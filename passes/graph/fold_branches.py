"""Replace a branch whose condition is known by the ops of the arm that it takes.

%y = graph.if 1 with %x then "a" else "b"      ==>      %y = the ops of "a", on %x

The front ends do that themselves where they can. This is for conditions that folding or pinned shapes have decided.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.expr import Dim, Symbol
from ...ir.pinning import substitute_symbols
from ...ir.scopes import check_bodies
from ...ir.shape_values import ShapeValues
from ...ir.structure import erase, replace
from .fold_constants import FoldConstants
from .weights import callers_of


@dataclass(frozen=True)
class FoldBranches(ModulePass):
    name = "fold-branches"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not graph.bodies_of(op):
            return
        check_bodies(op)
        graph.remove_unused_bodies(op)
        while _fold_conditions(op) | _inline_taken_arms(op):
            graph.remove_unused_bodies(op)
            FoldConstants().apply(ctx, op)


def _fold_conditions(module: ModuleOp) -> bool:
    known, values = ShapeValues(), dict[Symbol, Dim]()
    for op in [op for function in graph.functions_of(module) for op in function.block.ops]:
        if isinstance(op, graph.SizesOp) and type_of(op.source).dtype is DType.bool:
            elements = known.of(op.source)
            if elements is not None and elements.dtype != object:
                values.update(zip(op.bound, map(int, elements.flat), strict=True))
                erase(op)
    if values:
        substitute_symbols(module, values)
    return bool(values)


def _inline_taken_arms(module: ModuleOp) -> bool:
    callers, changed = callers_of(module), False
    for op in [op for function in graph.functions_of(module) for op in function.block.ops]:
        if not isinstance(op, graph.IfOp) or not isinstance(op.condition.data, int) or op.parent is None:
            continue
        arm = op.bodies[op.condition.data <= 0]
        if set(callers[arm]) != {op}:  # Its symbols would be bound twice.
            continue
        sizes = op.sizes_given([type_of(x).shape for x in op.results], [type_of(x).shape for x in arm.returned])
        copies: dict[SSAValue, SSAValue] = dict(zip(arm.block.args, op.operands, strict=True))
        op.parent.insert_ops_before([inner.clone(copies) for inner in list(arm.block.ops)[:-1]], op)
        replace(op, [copies[value] for value in arm.returned])
        if sizes:
            substitute_symbols(module, sizes)
        changed = True
    return changed

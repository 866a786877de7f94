"""Fold what a subgraph computes from its weights alone, once for each call.

graph.body "layer" (%x, %w) {                      graph.body "layer" (%x, %t) {
  %t = graph.view %w ...                  ==>        graph.matmul %x, %t
  graph.matmul %x, %t                              }
}                                                  and each call passes its own constant, transposed
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeGuard

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...ir import graph
from ...ir.attributes import type_of
from .fold_constants import FoldConstants
from .folding import Fate, fate_of
from .weights import Weights

# No gather, since one that fails must do so only where it runs.
_MOVABLE = graph.MapOp | graph.ViewOp | graph.ConcatOp | graph.ReduceOp


@dataclass(frozen=True)
class FoldWeights(ModulePass):
    name = "fold-weights"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        weights = Weights(op)
        if weights.hoist(lambda body: _foldable(body, weights)):
            FoldConstants().apply(ctx, op)


def _foldable(body: graph.Function, weights: Weights) -> list[Operation]:
    stored: dict[SSAValue, int] = {x: int(type_of(x).size) for x in body.block.args if weights.is_constant(x)}
    found: list[Operation] = []
    for op in body.block.ops:
        if isinstance(op, graph.ConstantOp):
            stored[op.result] = int(op.type.size)
        elif _is_movable(op) and all(operand in stored for operand in op.operands):
            behind = sum(stored[x] for x in set(op.operands))
            fate = fate_of(op, behind)
            if fate is Fate.STORED:
                found.append(op)
                stored[op.results[0]] = int(op.type.size)
            elif fate is Fate.RECOMPUTED and all(_is_stored(operand, found) for operand in op.operands):
                stored[op.results[0]] = behind  # A broadcast, which moves only with an op that uses it.
    return found


def _is_movable(op: Operation) -> TypeGuard[graph.GraphOp]:
    return isinstance(op, _MOVABLE) and len(op.results) == 1 and not graph.symbols_in(op)


def _is_stored(value: SSAValue, folded: list[Operation]) -> bool:
    return not isinstance(value.owner, graph.ViewOp) or value.owner in folded

"""Compute equal tensors once.

    %a = graph.map %x { exp }
    %b = graph.map %x { exp }      ==>      %a = graph.map %x { exp }

Two reads of a buffer are equal if no write, and no call between ranks, lies between them.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.traits import Pure

from ...ir import graph
from ...ir.structure import replace, structure_of
from .effects import changed_during


@dataclass(frozen=True)
class Cse(ModulePass):
    name = "cse"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in graph.functions_of(op):
            earlier: dict[Hashable, Operation] = {}
            reads: dict[SSAValue, Operation] = {}
            for inner in list(function.block.ops):
                if isinstance(inner, graph.ReadOp):
                    first = reads.setdefault(inner.buffer, inner)
                elif inner.has_trait(Pure):
                    first = earlier.setdefault((*inner.operands, structure_of(inner)), inner)
                else:
                    first = inner
                    for buffer in changed_during(inner) if reads else ():
                        reads.pop(buffer, None)
                if first is not inner:
                    replace(inner, list(first.results))

"""Remove ops that have no effect and no users, at every level of the IR."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..ir.structure import remove_unused


@dataclass(frozen=True)
class Dce(ModulePass):
    name = "dce"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        remove_unused(op)

"""Turn each access's coordinate into an offset, through the layout of its tensor.

kernel.load %x[%i floordiv 4, %i mod 4] : [3, 4]      ==>      kernel.load %x flat [%i]
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...ir import kernel
from ...ir.attributes import type_of
from ...ir.builder import Builder
from ...ir.structure import remove_unused
from ...ir.syntax import FLAG


@dataclass(frozen=True)
class LowerLayouts(ModulePass):
    name = "lower-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for code in kernel.kernels_of(op).values():
            builder = Builder(code.block)
            for access in code.walk():
                if isinstance(access, kernel.AccessOp) and access.flat is None:
                    _flatten(builder, access)
            remove_unused(code)


def _flatten(builder: Builder, access: kernel.AccessOp) -> None:
    others = access.operands[1 + access.index.rank :]
    offset = type_of(access.ref).offset(builder.coordinates_of(access, access.lanes))
    index_map, variables, _ = builder.pack([offset])
    access.set("map", index_map)
    access.properties["flat"] = FLAG
    access.operands = [access.ref, *variables, *others]

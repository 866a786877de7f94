"""Give each fusion a kernel function. Equal fusions share one, so thirty equal layers are lowered once.

%y = graph.fusion %x { exp }      ==>      %y = graph.fusion %x kernel "exp" { exp }
                                           kernel.func "exp" (%y, %x) { foreach i: %y[i] = exp(%x[i]) }
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from ...base.errors import FusileError
from ...ir import graph, kernel
from ...ir.attributes import RefAttr, type_of
from ...ir.builder import Builder, Index
from ...ir.expr import Dim
from ...ir.locations import describe, inherit, source_name
from ...ir.provider import provider_of
from ...ir.structure import remove_unused, structure_of
from .elements import Elements
from .row_kernels import RowKernel
from .splice import splice

_WORDS_IN_TITLE = 4


@dataclass(frozen=True)
class OutlineKernels(ModulePass):
    name = "outline-kernels"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        titles: dict[Hashable, str] = {}
        anchors = kernel.kernels_of(op)
        for code in anchors.values():
            code.detach()
        for function in graph.functions_of(op):
            for fusion in function.block.ops:
                if isinstance(fusion, graph.FusionOp):
                    key = structure_of(fusion)
                    if key not in titles:
                        titles[key] = kernel.unused_title(op, _title(fusion))
                        op.body.block.add_op(_outline(ctx, fusion, titles[key], anchors))
                    fusion.set("kernel", titles[key])


def _title(fusion: graph.FusionOp) -> str:
    working = [op for op in fusion.block.ops if not isinstance(op, graph.ViewOp | graph.YieldOp)]
    words = dict.fromkeys(source_name(op).partition(" ")[0].lower() for op in working)
    return "_".join(list(words)[:_WORDS_IN_TITLE])


def _outline(ctx: Context, fusion: graph.FusionOp, title: str, anchors: dict[str, kernel.FuncOp]) -> kernel.FuncOp:
    block = Block(arg_types=[RefAttr.new(type_of(value)) for value in (*fusion.results, *fusion.operands)])
    code = kernel.FuncOp.make(body=block, title=title)
    targets = block.args[: len(fusion.results)]
    refs = dict(zip(fusion.block.args, block.args[len(targets) :], strict=True))
    builder = Builder(block)
    builder.location = fusion.location
    elements = Elements(builder, fusion, {**refs})

    def store_at(*position: Index) -> None:
        at = [builder.expression(coordinate) for coordinate in position]
        elements.store_sinks(targets, {number: index_map(at) for number, index_map in enumerate(fusion.at.data)})

    if (anchor := fusion.anchor) is not None:
        if anchor.get("kernel") not in anchors:
            raise FusileError(f"{describe(anchor)} has no kernel; run select-kernels first")
        splice(fusion, anchors[anchor.get("kernel")], code, targets, elements.refs)
    elif fusion.row is not None:
        RowKernel(fusion, provider_of(ctx).target).build(elements, targets, provider_of(ctx))
    else:
        _in_storage_order(builder, fusion, store_at)
    remove_unused(code)
    return inherit(code, fusion)


def _in_storage_order(builder: Builder, fusion: graph.FusionOp, visit: Callable[..., None]) -> None:
    """Visit the fusion's positions in the order in which its last sink stores them."""
    shape, layout = fusion.get("over"), type_of(fusion.sinks[-1]).layout
    if layout is None or layout.extents != shape or layout.size == 0:
        builder.independent_loop(kernel.ForeachOp, shape, visit)
        return
    digits = layout.digits

    def visit_digits(*values: Index) -> None:
        position: list[Dim] = [0] * len(shape)
        for (axis, unit, _), value in zip(digits, values, strict=True):
            position[axis] += builder.expression(value) * unit
        visit(*map(builder.index, position))

    builder.independent_loop(kernel.ForeachOp, [size for *_, size in digits], visit_digits)

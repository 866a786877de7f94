"""Merge views, and move single numbers into the scalar code that uses them.

    %a = graph.view %x (d0, d1) -> (d1, d0)
    %b = graph.view %a (d0) -> (d0, 0)      ==>      %b = graph.view %x (d0) -> (0, d0)

No rewrite here assumes that a float is finite: `x * 0` and `x - x` stay as they are.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...base.dtypes import DType, Number
from ...ir import graph
from ...ir.attributes import TensorAttr, scalar_of, type_of
from ...ir.builder import Builder
from ...ir.builder.core import constant_of
from ...ir.index_map import IndexMap
from ...ir.scalar_ops import PowSIOp, PowUIOp
from ...ir.structure import remove_unused, replace
from ...ir.syntax import terminator
from ...ir.types import TensorType
from .editing import insert_before, new_copy, new_map, through_views
from .fusion.cost import MOST_DIVISIONS

_MOST_PARTS = 64


@dataclass(frozen=True)
class Canonicalize(ModulePass):
    name = "canonicalize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in graph.functions_of(op):
            for inner in list(function.block.ops):
                if isinstance(inner, graph.BindingOp):
                    continue
                if isinstance(inner, graph.GraphOp) and _replace_if_empty(inner):
                    continue
                if isinstance(inner, graph.ViewOp):
                    _simplify_view(inner)
                elif isinstance(inner, graph.MapOp):
                    _simplify_map(inner)
                elif isinstance(inner, graph.ConcatOp):
                    _narrow_concat(inner)
            remove_unused(function)


def merge_views(function: graph.Function) -> None:
    """Tidy up after a later pass that has put views on views, and left ops unused."""
    remove_unused(function)
    for view in [op for op in function.block.ops if isinstance(op, graph.ViewOp)]:
        if isinstance(view.source.owner, graph.ViewOp):
            _simplify_view(view)
    remove_unused(function)


def _replace_if_empty(op: graph.GraphOp) -> bool:
    """A tensor that never has an element needs none of its operands."""
    if not op.operands or not op.results or graph.has_effects(op) or any(type_of(x).size != 0 for x in op.results):
        return False
    types = [type_of(result) for result in op.results]
    replace(
        op, [insert_before(op, new_map([], t, lambda builder, _, t=t: builder.constant(0, t.dtype))) for t in types]
    )
    return True


def _simplify_view(view: graph.ViewOp) -> None:
    shape = view.type.shape
    if isinstance(inner := view.source.owner, graph.ViewOp):
        merged = IndexMap.over(shape, lambda at: inner.map.data(view.map.data(at)))
        if merged.divisions <= max(MOST_DIVISIONS, inner.map.data.divisions):
            view.set("map", merged)
            view.operands = [inner.source]
        else:
            view.operands = [insert_before(view, new_copy(view.source))]
    if view.source.type == view.result.type and view.map.data.is_reshape(shape, shape):
        replace(view, [view.source])


def _narrow_concat(concat: graph.ConcatOp) -> None:
    """A kernel has code and an argument for each part, so very many parts are joined in rounds."""
    axis, shape, parts = concat.axis.data, concat.type.shape, list(concat.inputs)

    def joined(run: list[SSAValue]) -> SSAValue:
        size = sum(type_of(part).shape[axis] for part in run)
        result = TensorAttr.new(TensorType(concat.type.dtype, (*shape[:axis], size, *shape[axis + 1 :])))
        return insert_before(concat, graph.ConcatOp.make(run, [result], axis=axis))

    while len(parts) > _MOST_PARTS:
        parts = [joined(parts[start : start + _MOST_PARTS]) for start in range(0, len(parts), _MOST_PARTS)]
        concat.operands = parts


def _single_number(tensor: SSAValue) -> Number | None:
    """The number, if all of a tensor's elements are one that is known now."""
    source = through_views(tensor).owner
    if isinstance(source, graph.MapOp):
        return constant_of(terminator(source.block).operands[0])
    if not isinstance(source, graph.ConstantOp) or (array := source.data.data.array) is None:
        return None
    if source.type.size == 1:
        return source.data.data.elements(source.type).view(source.type.dtype.signless.numpy).item()
    # Exporters write a mask that hides nothing as a table of bools.
    return True if source.type.dtype is DType.bool and isinstance(array, np.ndarray) and array.all() else None


def _simplify_map(op: graph.MapOp) -> None:
    block = op.block
    assert block.first_op is not None
    builder = Builder(block.first_op)
    builder.location = op.location
    kept: dict[SSAValue, SSAValue] = {}
    for tensor, argument in zip(op.inputs, block.args, strict=True):
        if (number := _single_number(tensor)) is not None:
            argument.replace_all_uses_with(builder.constant(number, scalar_of(argument)[0]).ssa)
        elif argument.first_use is not None:
            argument.replace_all_uses_with(kept.setdefault(tensor, argument))
        if kept.get(tensor) is not argument:
            block.erase_arg(argument)
    op.operands = list(kept)
    for inner in list(block.ops):
        if isinstance(inner, arith.SelectOp) and (test := constant_of(inner.cond)) is not None:
            replace(inner, [inner.lhs if test else inner.rhs])
        elif isinstance(inner, math.PowFOp | PowSIOp | PowUIOp) and (power := constant_of(inner.operands[1])) in (
            1,
            2,
            3,
        ):
            builder.move_to(inner)
            base = builder.wrap(inner.operands[0])
            wide = base.astype(base.dtype.accumulator)
            product = wide if power == 1 else wide * wide if power == 2 else wide * wide * wide
            replace(inner, [product.astype(base.dtype).ssa])
    for tensor, argument in kept.items():
        if terminator(block).operands[0] is argument and tensor.type == op.result.type:
            replace(op, [tensor])
            return

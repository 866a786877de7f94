"""Make matmuls, gathers and slices read quantized blocks, so that the weights are never stored as floats.

%w = graph.decode %blocks from "q4_0"
%t = graph.view %w (d0, d1) -> (d1, d0)      ==>      %y = graph.decoded_matmul %x, %blocks from "q4_0"
%y = graph.matmul %x, %t

A gather or a view that keeps the rows whole is applied to the blocks instead, and a body decodes its own arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...ir import graph, structure
from ...ir.attributes import TensorAttr, type_of
from ...ir.expr import Dim, leaves
from ...ir.index_map import IndexMap, Shape, parameter
from ...ir.types import TensorType
from .editing import insert_before
from .weights import Weights


@dataclass(frozen=True)
class ReadBlocks(ModulePass):
    name = "read-blocks"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        functions = graph.functions_of(op)
        if not any(isinstance(inner, graph.DecodeOp) for each in functions for inner in each.block.ops):
            return
        weights = Weights(op)
        for function in reversed(functions):  # Each before the bodies that it runs.
            _decode_inside(function, weights)
            for inner in list(function.block.ops):
                if (value := _reading_blocks(inner)) is not None:
                    structure.replace(inner, [value])
        for function in functions:
            structure.remove_unused(function)


def _decode_inside(body: graph.Function, weights: Weights) -> None:
    callers = weights.callers(body)
    for number in weights.editable_arguments(body):
        decodes = [op for caller in callers if isinstance(op := caller.operands[number].owner, graph.DecodeOp)]
        if len(decodes) == len(callers) and len({decode.encoding for decode in decodes}) == 1:
            for caller, decode in zip(callers, decodes, strict=True):
                caller.operands[number] = decode.blocks
            for arm in callers[0].bodies:
                floats = arm.block.args[number]
                decode = graph.DecodeOp.make([floats], [floats.type], encoding=decodes[0].get("encoding"))
                floats.replace_all_uses_with(insert_before(next(iter(arm.block.ops)), decode, decodes[0]))
                decode.operands = [floats]
                bytes_in_row = type_of(decodes[0].blocks).shape[-1]
                blocks = TensorType(type_of(decodes[0].blocks).dtype, (*type_of(floats).shape[:-1], bytes_in_row))
                Rewriter.replace_value_with_new_type(floats, TensorAttr.new(blocks))


def _reading_blocks(op: Operation) -> SSAValue | None:
    if isinstance(op, graph.ViewOp) and (rows := _Rows.of(op.result)) and rows.axis == op.type.rank - 1:
        return _decoded(op, rows.blocks(op), rows.decode)
    if isinstance(op, graph.GatherOp) and isinstance(decode := op.table.owner, graph.DecodeOp):
        return _gathered(op, decode)
    if isinstance(op, graph.GroupedMatmulOp) and (rows := _Rows.of(op.rhs)) and rows.axis == 1:
        return rows.times(op, op.lhs, op.offsets)
    if isinstance(op, graph.MatmulOp) and type_of(op.rhs).rank == 2:
        if (rows := _Rows.of(op.rhs)) and rows.axis == 0:
            return rows.times(op, op.lhs)
        if (rows := _Rows.of(op.lhs)) and rows.axis == 1 == len(rows.shape) - 1:
            return _transposed(op, rows.times(op, _transposed(op, op.rhs)))
    return None


@dataclass(frozen=True)
class _Rows:
    """A view of decoded weights in which one `axis` runs along their whole rows."""

    decode: graph.DecodeOp
    shape: Shape
    map: IndexMap
    axis: int

    @staticmethod
    def of(value: SSAValue) -> _Rows | None:
        shape = type_of(value).shape
        index_map = IndexMap.over(shape, lambda at: at)
        while isinstance(view := value.owner, graph.ViewOp):
            source_of = view.map.data
            value, index_map = view.source, IndexMap.over(shape, lambda at, f=source_of, g=index_map: f(g(at)))
        if not isinstance(decode := value.owner, graph.DecodeOp):
            return None
        axes = (axis for axis in range(len(shape)) if _runs_along_rows(index_map, shape, axis, decode))
        return next((_Rows(decode, shape, index_map, axis) for axis in axes), None)

    def blocks(self, place: Operation) -> SSAValue:
        """The blocks of those rows, with their bytes along the last axis."""
        source, axis = type_of(self.decode.blocks), self.axis
        shape = (*self.shape[:axis], *self.shape[axis + 1 :], source.shape[-1])
        index_map = IndexMap.over(shape, lambda at: self.map((*at[:axis], at[-1], *at[axis:-1])))
        if shape == source.shape and index_map.is_reshape(shape, shape):
            return self.decode.blocks
        return _view(place, self.decode.blocks, shape, index_map)

    def times(self, place: Operation, x: SSAValue, *offsets: SSAValue) -> SSAValue:
        blocks = self.blocks(place)
        result = TensorType(type_of(x).dtype, (*type_of(x).shape[:-1], type_of(blocks).shape[-2]))
        product = graph.DecodedMatmulOp.make(
            [x, blocks, *offsets], [TensorAttr.new(result)], encoding=self.decode.get("encoding")
        )
        return insert_before(place, product)


def _runs_along_rows(index_map: IndexMap, shape: Shape, axis: int, decode: graph.DecodeOp) -> bool:
    *leading, last = index_map.results
    return (
        shape[axis] == decode.type.shape[-1]
        and last == parameter(axis).expr
        and parameter(axis) not in leaves(*leading)
    )


def _gathered(gather: graph.GatherOp, decode: graph.DecodeOp) -> SSAValue | None:
    last = gather.type.rank - 1
    if last < 0 or not _runs_along_rows(gather.map.data, gather.type.shape, last, decode):
        return None
    views = [view for index in gather.indices if isinstance(view := index.owner, graph.ViewOp)]
    if len(views) != len(gather.indices) or any(parameter(last) in leaves(*view.map.data.results) for view in views):
        return None
    blocks = type_of(decode.blocks)
    shape = (*gather.type.shape[:-1], blocks.shape[-1])
    indices = [_view(gather, view.source, shape, view.map.data) for view in views]
    result = TensorAttr.new(TensorType(blocks.dtype, shape))
    rows = insert_before(gather, graph.GatherOp.make([decode.blocks, *indices], [result], map=gather.map.data))
    return _decoded(gather, rows, decode)


def _decoded(place: graph.GraphOp, blocks: SSAValue, like: graph.DecodeOp) -> SSAValue:
    return insert_before(place, graph.DecodeOp.make([blocks], place.result_types, encoding=like.get("encoding")), like)


def _view(place: Operation, source: SSAValue, shape: Sequence[Dim], index_map: IndexMap) -> SSAValue:
    result = TensorAttr.new(TensorType(type_of(source).dtype, shape))
    return insert_before(place, graph.ViewOp.make([source], [result], map=index_map))


def _transposed(place: Operation, matrix: SSAValue) -> SSAValue:
    shape = type_of(matrix).shape[::-1]
    return _view(place, matrix, shape, IndexMap.over(shape, lambda at: at[::-1]))

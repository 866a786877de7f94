"""Cut a few very long rows into many shorter ones, so that all threads have work.

    %s = graph.reduce %x axis 0 : [1]       %v = graph.view %x : [256, 4096]
                                     ==>    %p = graph.reduce %v axis 1 : [256, 1]
                                            %s = graph.reduce (view of %p) axis 0 : [1]

The cut depends on the shape alone, so the result is the same for every thread count.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from ...ir import graph
from ...ir.attributes import TensorAttr, type_of
from ...ir.expr import Dim, Expr, product
from ...ir.index_map import Coordinates, IndexMap, Shape
from ...ir.types import TensorType
from .editing import insert_before

_ENOUGH_ROWS = 16
_LONG_ROW = 1 << 18  # Below this, a second launch costs more than other threads gain.
_SHORTEST_PIECE, _LONGEST_PIECE = 1 << 10, 1 << 14


@dataclass(frozen=True)
class SplitReductions(ModulePass):
    name = "split-reductions"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in graph.functions_of(op):
            for inner in list(function.block.ops):
                if isinstance(inner, graph.ReduceOp) and (piece := _piece_length(inner)):
                    _split(inner, piece)


def _piece_length(reduce: graph.ReduceOp) -> int | None:
    rows, length = reduce.type.size, type_of(reduce.inputs[0]).shape[reduce.axis.data]
    if isinstance(rows, Expr) or isinstance(length, Expr) or rows >= _ENOUGH_ROWS or length < _LONG_ROW:
        return None
    divisors = [size for size in range(_SHORTEST_PIECE, _LONGEST_PIECE + 1) if length % size == 0]
    # Several axes that are reduced as one are best cut where they were joined, which leaves no division per element.
    joins = [size for size in divisors if size in _source_sizes(reduce.inputs[0])]
    return (joins or divisors or [None])[-1]


def _source_sizes(tensor: SSAValue) -> set[Dim]:
    view = tensor.owner
    shape = type_of(view.source).shape if isinstance(view, graph.ViewOp) else ()
    return {product(shape[axis:]) for axis in range(len(shape))}


def _split(reduce: graph.ReduceOp, piece: int) -> None:
    axis, shape = reduce.axis.data, type_of(reduce.inputs[0]).shape
    before, pieces, after = shape[:axis], int(shape[axis]) // piece, shape[axis + 1 :]

    def view(source: SSAValue, shape: Shape, to_source: Callable[[Coordinates], Sequence[Dim]]) -> SSAValue:
        result = TensorAttr.new(TensorType(type_of(source).dtype, shape))
        return insert_before(reduce, graph.ViewOp.make([source], [result], map=IndexMap.over(shape, to_source)))

    cut = [
        view(
            x,
            (*before, pieces, piece, *after),
            lambda at: (*at[:axis], at[axis] * piece + at[axis + 1], *at[axis + 2 :]),
        )
        for x in reduce.inputs
    ]
    types = [TensorAttr.new(TensorType(type_of(x).dtype, (*before, pieces, 1, *after))) for x in cut]
    body = reduce.body.clone().detach_block(0)
    partial = graph.ReduceOp.make(cut, types, body, axis=axis + 1, identity=reduce.identity.data)
    insert_before(reduce, partial)
    reduce.operands = [
        view(x, (*before, pieces, *after), lambda at: (*at[: axis + 1], 0, *at[axis + 1 :])) for x in partial.results
    ]

"""Let gathers read a table from the transposed or packed copy that another op needs, so that it is stored once.

%w = graph.constant weights "w"                    %t = graph.constant weights "w.T"
%t = graph.constant weights "w.T"        ==>       %e = graph.gather %t, %i (d0, d1, d2) -> (d1, d2)
%e = graph.gather %w, %i (d0, d1, d2) -> (d2, d1)
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from ...ir import graph
from ...ir.attributes import TensorAttr
from ...ir.constants import Constant
from ...ir.index_map import IndexMap
from ...ir.structure import erase
from ...ir.types import TensorType
from .editing import insert_before

# A constant's name, so that a record of it does not keep its data alive.
Table = tuple[str | None, TensorType]


def table_of(op: graph.ConstantOp) -> Table:
    return op.data.data.name, op.type


@dataclass(frozen=True)
class Tie:
    """Two constants with the same elements. Axis `n` of the copy is axis `axes[n]` of the original."""

    original: Table
    copy: Table
    axes: Sequence[int]

    def reversed(self) -> Tie:
        return Tie(self.copy, self.original, [self.axes.index(axis) for axis in range(len(self.axes))])


def store_once(module: ModuleOp, ties: Sequence[Tie]) -> None:
    """Drop each original that only gathers read, if its copy is stored anyway."""
    stored = defaultdict[Table, list[graph.ConstantOp]](list)
    for function in graph.functions_of(module) if ties else ():
        for op in function.block.ops:
            if isinstance(op, graph.ConstantOp) and op.data.data.name is not None and op.result.first_use:
                stored[table_of(op)].append(op)
    for tie in ties:
        if stored[tie.copy] and all(map(_is_only_gathered, stored[tie.original])):
            data = stored[tie.copy][0].data.data
            stored[tie.copy] += [_redirect(op, data, tie) for op in stored.pop(tie.original)]


def _is_only_gathered(op: graph.ConstantOp) -> bool:
    return all(isinstance(use.operation, graph.GatherOp) and use.index == 0 for use in op.result.uses)


def _redirect(table: graph.ConstantOp, data: Constant, tie: Tie) -> graph.ConstantOp:
    copy = graph.ConstantOp.make([], [TensorAttr.new(tie.copy[1])], data=data)
    insert_before(table, copy)
    for gather in [use.operation for use in table.result.uses]:
        assert isinstance(gather, graph.GatherOp)
        reads = gather.map.data
        gather.set("map", IndexMap(reads.rank, tuple(reads.results[axis] for axis in tie.axes)))
        gather.operands[0] = copy.result
    erase(table)
    return copy

"""What the ops of the graph dialect share, and the ops inside their scalar regions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import IsTerminator, Pure

from ...base.dtypes import DType
from ..attributes import (
    MapAttr,
    scalar_type,
    type_of,
)
from ..expr import leaves
from ..index_map import IndexMap
from ..scalar_table import is_scalar_op
from ..syntax import Op
from ..text import LANE
from ..types import TensorType


class GraphOp(Op):
    """An op over tensors, with the checks that they share."""

    @property
    def type(self) -> TensorType:
        return type_of(self.results[0])

    @property
    def updated(self) -> list[SSAValue]:
        """The buffers that it writes."""
        return []

    def require_axis(self, axis: object, rank: int) -> None:
        self.require(type(axis) is int and 0 <= axis < rank, f"{axis} is not an axis of a tensor of rank {rank}")

    def require_map(self, index_map: IndexMap, rank: int, target: TensorType) -> None:
        fits = index_map.rank == rank and len(index_map.results) == target.rank
        self.require(fits, f"the index map must take {rank} coordinates to {target.rank}")
        self.require(LANE not in leaves(*index_map.results), "only a kernel has lanes")

    def require_scalar_region(self, arguments: Sequence[SSAValue], results: Sequence[SSAValue]) -> None:
        def elements(tensors: Sequence[SSAValue]) -> tuple[object, ...]:
            return tuple(scalar_type(type_of(tensor).dtype) for tensor in tensors)

        end = self.block.last_op
        self.require(self.block.arg_types == elements(arguments), "the region must take the operands' element types")
        self.require(isinstance(end, YieldOp), "the region must end with graph.yield")
        self.require(end and end.operand_types == elements(results), "the region must yield the results' element types")
        for op in self.block.ops:
            self.require(op is end or isinstance(op, IndexOp) or is_scalar_op(op), f"{op.name} is no scalar primitive")


@irdl_op_definition
class YieldOp(Op):
    """Ends a region with its results."""

    name = "graph.yield"
    SYNTAX: ClassVar = "%..."
    values = var_operand_def()
    traits = traits_def(IsTerminator())


@irdl_op_definition
class IndexOp(Op):
    """Inside a `graph.map`: an integer expression of the coordinate and the symbols."""

    name = "graph.index"
    SYNTAX: ClassVar = "$map :"
    map = prop_def(MapAttr)
    result = result_def(scalar_type(DType.int64))
    traits = traits_def(Pure())

    def verify_(self) -> None:
        parent = self.parent_op()
        rank = parent.type.rank if isinstance(parent, GraphOp) and parent.name == "graph.map" else None
        fits = self.map.data.rank == rank and len(self.map.data.results) == 1
        self.require(fits and LANE not in leaves(*self.map.data.results), "must take its graph.map's coordinate")

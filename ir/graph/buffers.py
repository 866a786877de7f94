"""Reading and writing the inputs that a model updates in place."""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
)

from ..attributes import (
    BufferAttr,
    MapAttr,
    TensorAttr,
    type_of,
)
from .base import GraphOp


@irdl_op_definition
class ReadOp(GraphOp):
    """What a buffer holds now. The result shares the buffer's memory until the next write."""

    name = "graph.read"
    SYNTAX: ClassVar = "% :"
    buffer = operand_def(BufferAttr)
    result = result_def(TensorAttr)

    def verify_(self) -> None:
        self.require(type_of(self.buffer) == self.type, "the result must have the buffer's type")


@irdl_op_definition
class WriteOp(GraphOp):
    """Store a tensor in a buffer. The map takes each of the tensor's coordinates to a different place there."""

    name = "graph.write"
    SYNTAX: ClassVar = "% into % $map"
    value = operand_def(TensorAttr)
    buffer = operand_def(BufferAttr)
    map = prop_def(MapAttr)

    @property
    def updated(self) -> list[SSAValue]:
        return [self.buffer]

    def verify_(self) -> None:
        self.require(type_of(self.value).dtype is type_of(self.buffer).dtype, "cannot change the dtype")
        self.require_map(self.map.data, type_of(self.value).rank, type_of(self.buffer))

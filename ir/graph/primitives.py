"""The primitives that fusion can look into: maps, reductions and rearrangements."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove, Pure

from ..attributes import (
    LiteralAttr,
    MapAttr,
    TensorAttr,
    type_of,
)
from ..expr import leaves
from ..index_map import parameter
from ..types import TensorType
from .base import GraphOp


@irdl_op_definition
class MapOp(GraphOp):
    """Apply a scalar region at every coordinate. The operands, if any, all have the result's shape."""

    name = "graph.map"
    SYNTAX: ClassVar = "%... : {}"
    inputs = var_operand_def(TensorAttr)
    result = result_def(TensorAttr)
    body = region_def("single_block")
    traits = traits_def(Pure(), IsolatedFromAbove())

    def verify_(self) -> None:
        self.require(all(type_of(x).shape == self.type.shape for x in self.inputs), "needs one shape throughout")
        self.require_scalar_region(self.inputs, self.results)


@irdl_op_definition
class ReduceOp(GraphOp):
    """Combine the operands' elements along an axis, which stays with size 1.

    The region takes two tuples of values and yields one. It must be associative and commutative.
    """

    name = "graph.reduce"
    SYNTAX: ClassVar = "%... axis $axis identity $identity : {}"
    inputs = var_operand_def(TensorAttr)
    axis = prop_def(LiteralAttr)
    identity = prop_def(LiteralAttr)
    outputs = var_result_def(TensorAttr)
    body = region_def("single_block")
    traits = traits_def(Pure(), IsolatedFromAbove())

    def verify_(self) -> None:
        identity = self.identity.data
        count = len(identity) if isinstance(identity, tuple) else 0
        self.require(len(self.inputs) == len(self.outputs) == count > 0, "needs an identity and a result per operand")
        shape, axis = type_of(self.inputs[0]).shape, self.axis.data
        self.require_axis(axis, len(shape))
        for source, result, number in zip(map(type_of, self.inputs), map(type_of, self.outputs), identity, strict=True):
            reduced = TensorType(source.dtype, (*shape[:axis], 1, *shape[axis + 1 :]))
            self.require(source.shape == shape, "the operands need one shape")
            self.require(result == reduced, f"expected a result of type {reduced}")
            fits = isinstance(number, int | float) and not (
                number < source.dtype.lowest or number > source.dtype.highest
            )
            self.require(fits, f"{number} is not a number of type {source.dtype}")
        self.require_scalar_region([*self.inputs, *self.inputs], self.outputs)


@irdl_op_definition
class ViewOp(GraphOp):
    """The source's elements, rearranged. The map takes a result coordinate to a source coordinate."""

    name = "graph.view"
    SYNTAX: ClassVar = "% $map :"
    source = operand_def(TensorAttr)
    map = prop_def(MapAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(type_of(self.source).dtype is self.type.dtype, "cannot change the dtype")
        self.require_map(self.map.data, self.type.rank, type_of(self.source))


@irdl_op_definition
class GatherOp(GraphOp):
    """A view whose map also takes one element of each index tensor, as its last parameters.

    The index tensors have the result's shape. A negative index counts from the end. Out of range is an error.
    """

    name = "graph.gather"
    SYNTAX: ClassVar = "%... $map :"
    table = operand_def(TensorAttr)
    indices = var_operand_def(TensorAttr)
    map = prop_def(MapAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def indexed_axes(self) -> list[int]:
        """The table's axis for each index tensor."""
        rank = self.type.rank
        return [self.map.data.results.index(parameter(rank + number).expr) for number in range(len(self.indices))]

    def verify_(self) -> None:
        rank = self.type.rank
        self.require(type_of(self.table).dtype is self.type.dtype, "cannot change the dtype")
        self.require_map(self.map.data, rank + len(self.indices), type_of(self.table))
        for number, indices in enumerate(map(type_of, self.indices)):
            self.require(indices.dtype.is_integer and indices.shape == self.type.shape, "needs an index per element")
            index = parameter(rank + number)
            uses = [result for result in self.map.data.results if index in leaves(result)]
            self.require(uses == [index.expr], f"{index.name} must be one whole coordinate of the table")


@irdl_op_definition
class ConcatOp(GraphOp):
    """Join tensors along an axis."""

    name = "graph.concat"
    SYNTAX: ClassVar = "%... axis $axis :"
    inputs = var_operand_def(TensorAttr)
    axis = prop_def(LiteralAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        axis, shape, parts = self.axis.data, self.type.shape, [type_of(part) for part in self.inputs]
        self.require_axis(axis, len(shape))
        for part in parts:
            same = part.rank == len(shape) and all(part.shape[i] == size for i, size in enumerate(shape) if i != axis)
            self.require(same and part.dtype is self.type.dtype, f"{part} is not a part of {self.type}")
        self.require(parts and sum(part.shape[axis] for part in parts) == shape[axis], "the sizes do not add up")


@irdl_op_definition
class RelayoutOp(GraphOp):
    """The same tensor under another layout, with zeros in the padding."""

    name = "graph.relayout"
    SYNTAX: ClassVar = "% :"
    source = operand_def(TensorAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        source = type_of(self.source)
        self.require((source.dtype, source.shape) == (self.type.dtype, self.type.shape), "only changes the layout")

"""The anchors for which the order along an axis matters: scans, scatters, sorting and searching."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import LiteralAttr, TensorAttr, type_of
from ..expr import proves_lt
from ..index_map import Shape
from .anchors import AnchorOp

COMBINERS = ("add", "multiply", "maximum", "minimum", "logaddexp")


class OrderingOp(AnchorOp):
    """An anchor whose kernel has its name, and takes its properties as parameters."""

    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return self.name.removeprefix("graph.")

    @property
    def op_parameters(self) -> tuple[tuple[str, object], ...]:
        given = sorted(name for name in self.properties if name != "kernel")
        return tuple((name, isinstance(self.properties[name], UnitAttr) or self.get(name)) for name in given)

    def require_combiner(self, name: object) -> None:
        dtype = self.type.dtype
        self.require(isinstance(name, str) and name in COMBINERS, f"combines by one of {', '.join(COMBINERS)}")
        fits = dtype.is_float or name in ("maximum", "minimum") or (dtype.is_integer and name != "logaddexp")
        self.require(fits, f"cannot combine {dtype} by {name}")


def _without(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], *shape[axis + 1 :])


@irdl_op_definition
class ScanOp(OrderingOp):
    """Each element, combined with all that come before it along an axis."""

    name = "graph.scan"
    SYNTAX: ClassVar = "% axis $axis by $combine kernel?$kernel :"
    source = operand_def(TensorAttr)
    axis = prop_def(LiteralAttr)
    combine = prop_def(LiteralAttr)

    def verify_(self) -> None:
        source = type_of(self.source)
        self.require((source.dtype, source.shape) == (self.type.dtype, self.type.shape), "keeps its operand's type")
        self.require_axis(self.axis.data, source.rank)
        self.require_combiner(self.combine.data)


@irdl_op_definition
class ScatterOp(OrderingOp):
    """A copy of a tensor, in which each update in turn replaces, or is combined with, the element at its position.

    The positions run along `axis`, and have the updates' shape or size 1 on other axes. An update whose position is
    outside the axis is dropped, so positions from data come through a `graph.gather`, which checks them.
    """

    name = "graph.scatter"
    SYNTAX: ClassVar = "% , % at % axis $axis by?$combine kernel?$kernel :"
    source = operand_def(TensorAttr)
    updates = operand_def(TensorAttr)
    positions = operand_def(TensorAttr)
    axis = prop_def(LiteralAttr)
    combine = opt_prop_def(LiteralAttr)

    def verify_(self) -> None:
        source, updates, positions = map(type_of, self.operands)
        axis = self.axis.data
        self.require_axis(axis, source.rank)
        self.require((source.dtype, source.shape) == (self.type.dtype, self.type.shape), "keeps its operand's type")
        fits = updates.rank == source.rank and _without(updates.shape, axis) == _without(source.shape, axis)
        self.require(fits and updates.dtype is source.dtype, f"{updates} cannot update {source} along axis {axis}")
        fits = positions.rank == updates.rank and positions.shape[axis] == updates.shape[axis]
        fits = fits and all(size in (1, full) for size, full in zip(positions.shape, updates.shape, strict=True))
        self.require(fits and positions.dtype is DType.int64, "needs an i64 position for each update")
        if self.combine is not None:
            self.require_combiner(self.combine.data)


@irdl_op_definition
class ArgsortOp(OrderingOp):
    """The positions that sort an axis, or as many of the first of them as the result has room for.

    Equal elements keep their order. NaN is larger than every number, and -0 equals 0.
    """

    name = "graph.argsort"
    SYNTAX: ClassVar = "% axis $axis descending? kernel?$kernel :"
    source = operand_def(TensorAttr)
    axis = prop_def(LiteralAttr)
    descending = opt_prop_def(UnitAttr)

    def verify_(self) -> None:
        source, axis, shape = type_of(self.source), self.axis.data, self.type.shape
        self.require_axis(axis, source.rank)
        fits = len(shape) == source.rank and _without(shape, axis) == _without(source.shape, axis)
        fits = fits and not proves_lt(source.shape[axis], shape[axis])
        self.require(fits and self.type.dtype is DType.int64, f"{self.type} cannot hold positions in {source}")


@irdl_op_definition
class SearchOp(OrderingOp):
    """For each value, how many elements of a sorted vector are less, or with `inclusive`, not more."""

    name = "graph.search"
    SYNTAX: ClassVar = "% for % inclusive? kernel?$kernel :"
    table = operand_def(TensorAttr)
    values = operand_def(TensorAttr)
    inclusive = opt_prop_def(UnitAttr)

    def verify_(self) -> None:
        table, values = map(type_of, self.operands)
        self.require(table.rank == 1 and table.dtype is values.dtype, "needs a vector of the values' dtype")
        self.require((self.type.dtype, self.type.shape) == (DType.int64, values.shape), "gives an i64 for each value")

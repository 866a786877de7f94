"""Integer expressions over i64 values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import MapAttr, describe_scalar, scalar_type
from ..expr import leaves
from ..index_map import IndexMap
from ..syntax import Op
from ..text import LANE

INDEX = scalar_type(DType.int64)


class IndexedOp(Op):
    """An op with integer expressions, whose variables are some of its operands."""

    arguments = var_operand_def()
    map = prop_def(MapAttr)
    FIRST_VARIABLE: ClassVar[int] = 0

    @property
    def index(self) -> IndexMap:
        return self.map.data

    @property
    def variables(self) -> Sequence[SSAValue]:
        return self.operands[self.FIRST_VARIABLE : self.FIRST_VARIABLE + self.index.rank]

    def require_lanes(self, value_type: Attribute, dtype: DType) -> int:
        """Check the index against the type of what is loaded, stored or computed, and give its lane count."""
        _, lanes = describe_scalar(value_type) or (None, 1)
        self.require(value_type == scalar_type(dtype, lanes), f"expected {dtype} elements")
        self.require(lanes > 1 or LANE not in leaves(*self.index.results), "`lane` needs a vector type")
        allowed = (INDEX, scalar_type(DType.int64, lanes))
        self.require(all(value.type in allowed for value in self.variables), "coordinates must be i64")
        return lanes


@irdl_op_definition
class IndexOp(IndexedOp):
    """The value of an integer expression. Other expressions look through it, unless it is `opaque`."""

    name = "kernel.index"
    SYNTAX: ClassVar = "opaque? [$map] :"
    opaque = opt_prop_def(UnitAttr)
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        self.require(len(self.index.results) == 1, "takes one expression")
        self.require_lanes(self.result.type, DType.int64)

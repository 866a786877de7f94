"""The matmul of a mixture of experts."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import TensorAttr, type_of
from ..expr import Dim
from .anchors import ProductOp


@irdl_op_definition
class GroupedMatmulOp(ProductOp):
    """The rows `offsets[g] : offsets[g + 1]` of `[rows, k]`, times matrix `g` of `[groups, k, n]`.

    It is an error unless the offsets rise from 0 to `rows`. With float32 rows, the matrices may be 16-bit floats.
    """

    name = "graph.grouped_matmul"
    SYNTAX: ClassVar = "% , % offsets % kernel?$kernel :"
    lhs = operand_def(TensorAttr)
    rhs = operand_def(TensorAttr)
    offsets = operand_def(TensorAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return "grouped_matmul"

    @property
    def depth(self) -> Dim:
        return type_of(self.lhs).shape[-1]

    def verify_(self) -> None:
        (lhs, rhs, offsets), dtype = map(type_of, self.operands), self.type.dtype
        is_typed = lhs.dtype is dtype is not DType.bool and dtype in (rhs.dtype, rhs.dtype.accumulator)
        self.require(is_typed, "needs one numeric dtype throughout, or 16-bit float matrices with f32")
        fits = (lhs.rank, rhs.rank) == (2, 3) and lhs.shape[1] == rhs.shape[1]
        self.require(fits and self.type.shape == (lhs.shape[0], rhs.shape[2]), f"{lhs} @ {rhs} is not {self.type}")
        fits = offsets.dtype in (DType.int32, DType.int64) and offsets.shape == (rhs.shape[0] + 1,)
        self.require(fits, "needs one more i32 or i64 offset than there are matrices")

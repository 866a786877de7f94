"""The ops whose code comes from the kernel language."""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import (
    BufferAttr,
    LiteralAttr,
    TensorAttr,
    type_of,
)
from ..expr import Dim
from .base import GraphOp


class AnchorOp(GraphOp):
    """An op that a kernel from a provider computes. Once one is selected, `kernel` names it."""

    kernel = opt_prop_def(LiteralAttr)

    @property
    def op_name(self) -> str:
        raise NotImplementedError

    @property
    def op_parameters(self) -> tuple[tuple[str, object], ...]:
        return ()


class ProductOp(AnchorOp):
    """An op whose every element is a sum of products of its two operands' elements."""

    @property
    def depth(self) -> Dim:
        """How many products each sum has."""
        raise NotImplementedError


@irdl_op_definition
class MatmulOp(ProductOp):
    """`[..., m, k] @ [..., k, n]` with equal batch sizes, or `[..., m, k] @ [k, n]`.

    int8 may give int32. With float32, the other operand may be a 16-bit float, which is widened.
    """

    name = "graph.matmul"
    SYNTAX: ClassVar = "% , % kernel?$kernel :"
    lhs = operand_def(TensorAttr)
    rhs = operand_def(TensorAttr)
    result = result_def(TensorAttr)
    traits = traits_def(Pure())

    @property
    def op_name(self) -> str:
        return "matmul" if self.type.dtype in (type_of(x).dtype for x in self.operands) else "matmul_to_int32"

    @property
    def depth(self) -> Dim:
        return type_of(self.lhs).shape[-1]

    def verify_(self) -> None:
        lhs, rhs = type_of(self.lhs), type_of(self.rhs)
        dtype = self.type.dtype
        widens = lhs.dtype is DType.int8 and dtype is DType.int32
        is_typed = lhs.dtype is rhs.dtype is not DType.bool and (dtype is lhs.dtype or widens)
        is_mixed = dtype in (lhs.dtype, rhs.dtype) and lhs.dtype.accumulator is rhs.dtype.accumulator is dtype
        message = "needs one numeric dtype throughout, int8 operands and an int32 result, or one 16-bit float with f32"
        self.require(is_typed or (is_mixed and dtype.is_float), message)
        fits = lhs.rank >= 2 <= rhs.rank and rhs.shape[:-2] in ((), lhs.shape[:-2]) and lhs.shape[-1] == rhs.shape[-2]
        self.require(fits and self.type.shape == (*lhs.shape[:-1], rhs.shape[-1]), f"{lhs} @ {rhs} is not {self.type}")


class CallOp(AnchorOp):
    """A call of an op that is written in the kernel language."""

    SYNTAX: ClassVar = "$callee %... lists?$lists parameters?$parameters kernel?$kernel :"
    callee = prop_def(LiteralAttr)
    lists = opt_prop_def(LiteralAttr)
    parameters = opt_prop_def(LiteralAttr)
    outputs = var_result_def(TensorAttr)

    @property
    def op_name(self) -> str:
        return self.callee.data

    @property
    def op_parameters(self) -> tuple[tuple[str, object], ...]:
        return self.get("parameters") or ()

    def verify_(self) -> None:
        pairs = self.op_parameters
        self.require(isinstance(self.op_name, str) and (self.outputs or self.updated), "needs a name and a result")
        lists = self.get("lists") or ()
        self.require(isinstance(lists, tuple) and all(type(n) is int and n >= 0 for n in lists), "lists are lengths")
        named = isinstance(pairs, tuple) and all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs)
        self.require(named, "parameters must be [name, value] pairs")


@irdl_op_definition
class CustomOp(CallOp):
    """An op written in the kernel language. `parameters` holds `[name, value]` pairs.

    If the op takes several lists of tensors, `lists` has their lengths.
    """

    name = "graph.custom"
    inputs = var_operand_def(TensorAttr)
    traits = traits_def(Pure())


@irdl_op_definition
class UpdateOp(CallOp):
    """Like `graph.custom`, for an op that reads and writes the buffers among its operands."""

    name = "graph.update"
    inputs = var_operand_def(TensorAttr | BufferAttr)

    @property
    def updated(self) -> list[SSAValue]:
        return [operand for operand in self.operands if isinstance(operand.type, BufferAttr)]

    def verify_(self) -> None:
        CallOp.verify_(self)
        buffers = self.updated
        self.require(len(set(buffers)) == len(buffers) > 0, "needs a buffer, and takes each only once")

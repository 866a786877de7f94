"""The ops that only explicit vectors have."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ..attributes import describe_scalar, scalar_type
from ..syntax import Op


@irdl_op_definition
class RegroupOp(Op):
    """The same bits as lanes of another width. The first lane has the lowest bits."""

    name = "kernel.regroup"
    SYNTAX: ClassVar = "% :"
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        sides = [side for side in map(describe_scalar, (self.value.type, self.result.type)) if side]
        self.require(len(sides) == 2 and len({dtype.bits * lanes for dtype, lanes in sides}) == 1, "keeps the bits")


@irdl_op_definition
class HoldOp(Op):
    """The same vector in an x86 register, or index on a GPU. LLVM cannot see through it, and moves no work across."""

    name = "kernel.hold"
    SYNTAX: ClassVar = "% :"
    value = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        dtype, lanes = describe_scalar(self.value.type) or (DType.bool, 1)
        fits = (dtype is not DType.bool and dtype.bits * lanes in (128, 256, 512)) or (dtype, lanes) == (DType.int64, 1)
        self.require(fits and self.result.type == self.value.type, "keeps a vector that fills a register, or an index")


@irdl_op_definition
class DotPairsOp(Op):
    """x86's `pmaddwd` on one register: multiply i16 lanes, and add each pair of products into an i32."""

    name = "kernel.dot_pairs"
    SYNTAX: ClassVar = "% , % :"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        forms = [(*[scalar_type(DType.int16, 2 * n)] * 2, scalar_type(DType.int32, n)) for n in (4, 8, 16)]
        self.require((self.lhs.type, self.rhs.type, self.result.type) in forms, "takes 8, 16 or 32 lanes of i16")

"""Scalar ops of the kernel dialect: those that MLIR leaves undefined somewhere, or xDSL refuses on vectors."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects import arith
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, traits_def
from xdsl.traits import Pure

from ..base.dtypes import DType
from .attributes import LiteralAttr, describe_scalar, scalar_type
from .syntax import Op


class BinaryOp(Op):
    SYNTAX: ClassVar = "% , % :"
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        described = describe_scalar(self.result.type)
        self.require(described and self.lhs.type == self.rhs.type == self.result.type, "needs one type throughout")
        self.require(described and described[0].is_float == isinstance(self, RemFOp), "does not take this type")


@irdl_op_definition
class DivSIOp(BinaryOp):
    """Signed division, towards zero. A divisor of 0 gives 0, and the lowest number over -1 wraps."""

    name = "kernel.divsi"


@irdl_op_definition
class DivUIOp(BinaryOp):
    """Unsigned division. A divisor of 0 gives 0."""

    name = "kernel.divui"


@irdl_op_definition
class RemSIOp(BinaryOp):
    """The remainder of `divsi`, with the dividend's sign. A divisor of 0 gives 0."""

    name = "kernel.remsi"


@irdl_op_definition
class RemUIOp(BinaryOp):
    """The remainder of `divui`. A divisor of 0 gives 0."""

    name = "kernel.remui"


@irdl_op_definition
class RemFOp(BinaryOp):
    """C's `fmod`, which is exact."""

    name = "kernel.remf"


@irdl_op_definition
class PowSIOp(BinaryOp):
    """A wrapping power. A negative exponent gives the true value rounded towards zero, and 0 for a base of 0."""

    name = "kernel.powsi"


@irdl_op_definition
class PowUIOp(BinaryOp):
    """A wrapping power with an unsigned exponent."""

    name = "kernel.powui"


@irdl_op_definition
class ShLIOp(BinaryOp):
    """Shift left. A count that is negative or not below the width shifts every bit out."""

    name = "kernel.shli"


@irdl_op_definition
class ShRSIOp(BinaryOp):
    """Shift right, copying the sign bit. Counts are as for `shli`."""

    name = "kernel.shrsi"


@irdl_op_definition
class ShRUIOp(BinaryOp):
    """Shift right, bringing in zeros. Counts are as for `shli`."""

    name = "kernel.shrui"


@irdl_op_definition
class CastOp(Op):
    """Convert between any two dtypes.

    Floats round to nearest. Integers wrap. Float to integer truncates and saturates, with NaN as 0. To bool is `!= 0`.
    """

    name = "kernel.cast"
    SYNTAX: ClassVar = "% from $source to $target :"
    value = operand_def()
    source = prop_def(LiteralAttr)
    target = prop_def(LiteralAttr)
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        source, target = self.source.data, self.target.data
        described = describe_scalar(self.value.type)
        self.require(isinstance(source, DType) and isinstance(target, DType) and described, "converts between dtypes")
        lanes = described[1] if described else 1
        self.require(self.value.type == scalar_type(source, lanes), f"the operand is not {source}")
        self.require(self.result.type == scalar_type(target, lanes), f"the result is not {target}")


@irdl_op_definition
class BlendOp(Op):
    """`arith.select` with a condition for each lane."""

    name = "kernel.blend"
    SYNTAX: ClassVar = "% , % , % :"
    condition = operand_def()
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        described = describe_scalar(self.result.type)
        self.require(described and self.lhs.type == self.rhs.type == self.result.type, "needs one type throughout")
        self.require(described and self.condition.type == scalar_type(DType.bool, described[1]), "needs a mask")


@irdl_op_definition
class CompareOp(Op):
    """`arith.cmpi` or `arith.cmpf` for each lane, with the same predicates."""

    name = "kernel.compare"
    SYNTAX: ClassVar = "$predicate % , % :"
    predicate = prop_def(LiteralAttr)
    lhs = operand_def()
    rhs = operand_def()
    result = result_def()
    traits = traits_def(Pure())

    def verify_(self) -> None:
        dtype, lanes = describe_scalar(self.lhs.type) or (None, 1)
        self.require(dtype and self.lhs.type == self.rhs.type, "compares operands of one type")
        self.require(self.result.type == scalar_type(DType.bool, lanes), "gives a mask")
        floats = ("oeq", "une", "olt", "ole", "ogt", "oge")
        known = floats if dtype and dtype.is_float else arith.CMPI_COMPARISON_OPERATIONS
        self.require(self.predicate.data in known, f"the predicate must be one of {', '.join(known)}")


@irdl_op_definition
class AnyOp(Op):
    """Whether any lane of a mask is set."""

    name = "kernel.any"
    SYNTAX: ClassVar = "% :"
    mask = operand_def()
    result = result_def(scalar_type(DType.bool))
    traits = traits_def(Pure())


SCALAR_OPS = [
    DivSIOp, DivUIOp, RemSIOp, RemUIOp, RemFOp, PowSIOp, PowUIOp, ShLIOp, ShRSIOp, ShRUIOp, CastOp, BlendOp,
    CompareOp, AnyOp,
]  # fmt: skip

"""Code that goes to LLVM as it is."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    var_operand_def,
    var_result_def,
)

from ..attributes import LiteralAttr, describe_scalar
from ..syntax import Op
from .indices import INDEX


class EscapeOp(Op):
    """`pointers` has the positions of the i64 operands that LLVM is to see as pointers.

    Unless it has `effects`, it only computes its results, and may be removed if they are unused.
    """

    arguments = var_operand_def()
    pointers = opt_prop_def(LiteralAttr)
    effects = opt_prop_def(UnitAttr)
    outputs = var_result_def()

    def verify_(self) -> None:
        self.require(all(map(describe_scalar, (*self.operand_types, *self.result_types))), "takes numbers only")
        pointers = self.get("pointers") or ()
        fits = isinstance(pointers, tuple) and all(number in range(len(self.operands)) for number in pointers)
        self.require(fits and all(self.operands[number].type == INDEX for number in pointers), "a pointer is an i64")


@irdl_op_definition
class IntrinsicOp(EscapeOp):
    """Call an LLVM intrinsic. An `elementwise` one also takes vectors wherever it takes its result's type."""

    name = "kernel.intrinsic"
    SYNTAX: ClassVar = "$callee %... pointers?$pointers effects? elementwise? :"
    callee = prop_def(LiteralAttr)
    elementwise = opt_prop_def(UnitAttr)


@irdl_op_definition
class AsmOp(EscapeOp):
    """Inline assembly, in LLVM's syntax."""

    name = "kernel.asm"
    SYNTAX: ClassVar = "$template , $constraints %... pointers?$pointers effects? :"
    template = prop_def(LiteralAttr)
    constraints = prop_def(LiteralAttr)

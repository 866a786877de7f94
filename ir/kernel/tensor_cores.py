"""A warp's matrix instructions, and the asynchronous copies that feed them.

A warp holds an 8x8 matrix as one *pair* in each lane: lane `l` has row `l // 4`, columns `l % 4 * 2` and the next.
"""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.irdl import irdl_op_definition, opt_prop_def, prop_def, var_operand_def, var_result_def

from ...base.dtypes import DType
from ..attributes import LiteralAttr, scalar_type, type_of
from .gpu import SharedOp, ThreadOp
from .memory import AccessOp

MMA_DTYPES = (DType.float16, DType.bfloat16)


@irdl_op_definition
class LoadMatricesOp(AccessOp):
    """Load four 8x8 matrices from shared memory. Lane `l` gives the start of row `l % 8` of matrix `l // 8`."""

    name = "kernel.load_matrices"
    SYNTAX: ClassVar = "% flat? [$map] transposed? :"
    transposed = opt_prop_def(UnitAttr)
    pairs = var_result_def()

    def verify_(self) -> None:
        self.require_access(None)
        dtype = type_of(self.ref).dtype
        self.require(isinstance(self.ref.owner, SharedOp) and dtype.bits == 16, "takes 16-bit shared memory")
        self.require(self.result_types == (scalar_type(dtype, 2),) * 4, "gives four pairs")


@irdl_op_definition
class StoreMatricesOp(AccessOp):
    """The reverse of `kernel.load_matrices`."""

    name = "kernel.store_matrices"
    SYNTAX: ClassVar = "% flat? [$map] = %... transposed?"
    VALUE_COUNT: ClassVar[int] = 4
    transposed = opt_prop_def(UnitAttr)

    def verify_(self) -> None:
        self.require_access(None)
        dtype = type_of(self.ref).dtype
        self.require(isinstance(self.ref.owner, SharedOp) and dtype.bits == 16, "takes 16-bit shared memory")
        self.require(self.operand_types[1 + self.index.rank :] == (scalar_type(dtype, 2),) * 4, "takes four pairs")


@irdl_op_definition
class MmaOp(ThreadOp):
    """`a @ b + c` for 16x16, 16x8 and 16x8 matrices: four pairs, two that are transposed, and two of float32."""

    name = "kernel.mma"
    SYNTAX: ClassVar = "%... :"
    pairs = var_operand_def()
    sums = var_result_def()

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        sums = (scalar_type(DType.float32, 2),) * 2
        allowed = [(scalar_type(dtype, 2),) * 6 + sums for dtype in MMA_DTYPES]
        self.require(self.operand_types in allowed, "takes six pairs of one 16-bit float, and two of float32")
        self.require(self.result_types == sums, "gives two pairs of float32")


@irdl_op_definition
class CommitCopiesOp(ThreadOp):
    """Make a group of the thread's `asynchronous` stores since the last commit. It may be empty."""

    name = "kernel.commit_copies"
    SYNTAX: ClassVar = ""


@irdl_op_definition
class WaitForCopiesOp(ThreadOp):
    """Wait until all the thread's groups are done, but for the latest `pending`."""

    name = "kernel.wait_for_copies"
    SYNTAX: ClassVar = "$pending"
    pending = prop_def(LiteralAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require(type(self.pending.data) is int and 0 <= self.pending.data < 64, "leaves 0 to 63 groups pending")

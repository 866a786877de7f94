"""What four neighbouring warps do together: `wgmma`, and trading registers with the block's other warps.

A matrix of 64 rows lies in a `kernel.local` of `[2, columns / 4]` in each thread. Each warp has 16 rows, as pairs.
"""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, opt_prop_def, prop_def, result_def, traits_def, var_operand_def
from xdsl.traits import Pure

from ...base.dtypes import DType
from ...base.tensor_maps import SWIZZLE_CODES
from ..attributes import LiteralAttr, RefAttr, scalar_type, type_of
from .gpu import ThreadOp
from .indices import INDEX
from .memory import LocalOp
from .tensor_cores import MMA_DTYPES


def columns_of(matrix: SSAValue) -> int:
    """Those of a warpgroup's matrix in registers, or 0 for anything else."""
    shape = type_of(matrix).shape if isinstance(matrix.owner, LocalOp) else ()
    return 4 * shape[1] if len(shape) == 2 and shape[0] == 2 and isinstance(shape[1], int) and shape[1] % 2 == 0 else 0


@irdl_op_definition
class DescriptorOp(ThreadOp):
    """How `wgmma` finds a matrix in shared memory: its start, two strides in bytes, and its swizzle."""

    name = "kernel.descriptor"
    SYNTAX: ClassVar = "% leading $leading stride $stride swizzle $swizzle :"
    address = operand_def(INDEX)
    leading = prop_def(LiteralAttr)
    stride = prop_def(LiteralAttr)
    swizzle = prop_def(LiteralAttr)
    result = result_def(INDEX)
    traits = traits_def(Pure())

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require_between("leading", 0, 2**18 - 1)
        self.require_between("stride", 0, 2**18 - 1)
        self.require(self.swizzle.data in SWIZZLE_CODES, f"the swizzle must be one of {tuple(SWIZZLE_CODES)}")


@irdl_op_definition
class WgmmaOp(ThreadOp):
    """Start `sums = a @ b`, or `+=` if the last operand holds, for 64x16 and 16xN factors of a 16-bit float.

    A factor is a descriptor, whose rows run along the depth unless it is flagged `across`. `a` may instead be a matrix
    in registers, of which `part` picks 16 columns.
    """

    name = "kernel.wgmma"
    SYNTAX: ClassVar = "$dtype % , % , % , % part?$part a_across? b_across?"
    dtype = prop_def(LiteralAttr)
    sums = operand_def(RefAttr)
    a = operand_def()
    b = operand_def(INDEX)
    adds = operand_def(scalar_type(DType.bool))
    part = opt_prop_def(LiteralAttr)
    a_across = opt_prop_def(UnitAttr)
    b_across = opt_prop_def(UnitAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require(self.dtype.data in [str(dtype) for dtype in MMA_DTYPES], "takes float16 or bfloat16")
        is_sums = 0 < columns_of(self.sums) <= 256 and type_of(self.sums).dtype is DType.float32
        self.require(is_sums, "sums into a local of float32 for 8 to 256 columns")
        if self.part is None:
            self.require(self.a.type == INDEX, "takes a descriptor as `a`, or a local and a part")
        else:
            self.require_between("part", 0, columns_of(self.a) // 16 - 1)
            self.require(str(type_of(self.a).dtype) == self.dtype.data and not self.a_across, "`a` does not fit")


class _RegistersOp(ThreadOp):
    matrices = var_operand_def(RefAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        fits = all(columns_of(each) and type_of(each).dtype in (*MMA_DTYPES, DType.float32) for each in self.matrices)
        self.require(fits, "takes matrices in registers")


@irdl_op_definition
class WgmmaFenceOp(_RegistersOp):
    """Let the next `kernel.wgmma` see what the thread has put in these matrices."""

    name = "kernel.wgmma_fence"
    SYNTAX: ClassVar = "%..."


@irdl_op_definition
class CommitWgmmaOp(ThreadOp):
    """Make a group of the `kernel.wgmma`s since the last commit."""

    name = "kernel.commit_wgmma"
    SYNTAX: ClassVar = ""


@irdl_op_definition
class WaitForWgmmaOp(_RegistersOp):
    """Wait for the groups of `kernel.wgmma`, but for the latest `pending`. No use of the matrices moves before it."""

    name = "kernel.wait_for_wgmma"
    SYNTAX: ClassVar = "$pending %..."
    pending = prop_def(LiteralAttr)

    def verify_(self) -> None:
        _RegistersOp.verify_(self)
        self.require_between("pending", 0, 63)


@irdl_op_definition
class SetRegistersOp(ThreadOp):
    """Give up registers until each of the warpgroup's threads has `count`, or with `more`, wait to get so many."""

    name = "kernel.set_registers"
    SYNTAX: ClassVar = "$count more?"
    count = prop_def(LiteralAttr)
    more = opt_prop_def(UnitAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require(self.count.data in range(24, 257, 8), "takes a multiple of 8 from 24 to 256")

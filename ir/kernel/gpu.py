"""A grid of GPU threads, and what its threads do together."""

from __future__ import annotations

from typing import ClassVar

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation
from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, result_def

from ...base.dtypes import DType
from ..attributes import LiteralAttr, RefAttr, scalar_type
from ..syntax import Op
from .loops import LoopOp

_WORD = scalar_type(DType.int32)

# A row of all 32 banks, which swizzled tiles count from.
SHARED_ALIGNMENT = 128
SHUFFLE_MODES = ("index", "up", "down", "xor")
FENCE_SCOPES = ("block", "device", "system")


@irdl_op_definition
class GridOp(LoopOp):
    """A launch on a GPU. The extents are the grid's x, y and z, then a block's. The body is one thread's code."""

    name = "kernel.grid"
    EXTENT_COUNT: ClassVar[int | None] = 6


def grid_around(op: Operation | None) -> GridOp | None:
    while op is not None and not isinstance(op, GridOp):
        op = op.parent_op()
    return op


class ThreadOp(Op):
    """An op that only a GPU's thread can run."""

    def verify_(self) -> None:
        self.require(grid_around(self), "must be inside a kernel.grid")

    def require_between(self, name: str, least: int, most: int) -> None:
        """Of a property, if it is there."""
        number = self.get(name)
        fits = number is None or (type(number) is int and least <= number <= most)
        self.require(fits, f"`{name}` must be from {least} to {most}")


@irdl_op_definition
class SharedOp(ThreadOp):
    """Uninitialised memory that a block's threads share. All those that are `aliased` start at the same address."""

    name = "kernel.shared"
    SYNTAX: ClassVar = "aliased? alignment?$alignment :"
    aliased = opt_prop_def(UnitAttr)
    alignment = opt_prop_def(LiteralAttr)
    result = result_def(RefAttr)

    @property
    def aligned_to(self) -> int:
        return self.get("alignment") or SHARED_ALIGNMENT

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require(self.aligned_to in (128, 256, 512, 1024), "the alignment must be 128, 256, 512 or 1024 bytes")


@irdl_op_definition
class BarrierOp(ThreadOp):
    """Wait for the block's threads, or for the lanes of the warp that are in a mask, and see what they stored."""

    name = "kernel.barrier"
    SYNTAX: ClassVar = "warp?%"
    lanes = opt_operand_def(_WORD)


@irdl_op_definition
class FenceOp(ThreadOp):
    """Order this thread's earlier accesses before its later ones, as the threads of a scope see them."""

    name = "kernel.fence"
    SYNTAX: ClassVar = "$scope"
    scope = prop_def(LiteralAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require(self.scope.data in FENCE_SCOPES, f"the scope must be one of {FENCE_SCOPES}")


@irdl_op_definition
class ShuffleOp(ThreadOp):
    """Take a word from another lane of the warp, which the mode finds from the second operand."""

    name = "kernel.shuffle"
    SYNTAX: ClassVar = "$mode % , % among % :"
    mode = prop_def(LiteralAttr)
    value = operand_def(_WORD)
    lane = operand_def(_WORD)
    lanes = operand_def(_WORD)
    result = result_def(_WORD)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require(self.mode.data in SHUFFLE_MODES, f"the mode must be one of {SHUFFLE_MODES}")


@irdl_op_definition
class BallotOp(ThreadOp):
    """A bit for each lane of the warp whose condition holds."""

    name = "kernel.ballot"
    SYNTAX: ClassVar = "% among % :"
    condition = operand_def(scalar_type(DType.bool))
    lanes = operand_def(_WORD)
    result = result_def(_WORD)


@irdl_op_definition
class FastExp2Op(ThreadOp):
    """The hardware's `2 ** x`, within 2 ulp. A subnormal result is zero."""

    name = "kernel.fast_exp2"
    SYNTAX: ClassVar = "% :"
    value = operand_def(scalar_type(DType.float32))
    result = result_def(scalar_type(DType.float32))

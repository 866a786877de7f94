"""Loops whose iterations are independent."""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import Operation
from xdsl.irdl import (
    irdl_op_definition,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import NoTerminator

from ..attributes import LiteralAttr
from ..syntax import Op
from .indices import INDEX

# The attribute of an `scf.for` that asks code generation to unroll it.
UNROLL = "unroll"


class LoopOp(Op):
    """A loop from zero whose iterations do not depend on each other."""

    SYNTAX: ClassVar = "%... {}"
    EXTENT_COUNT: ClassVar[int | None] = 1
    extents = var_operand_def(INDEX)
    body = region_def("single_block")
    traits = traits_def(NoTerminator())

    def verify_(self) -> None:
        self.require(self.block.arg_types == self.operand_types, "needs one i64 counter for each extent")
        count = self.EXTENT_COUNT
        self.require(count in (None, len(self.extents)), "takes one extent" if count == 1 else f"takes {count} extents")


@irdl_op_definition
class ParallelOp(LoopOp):
    """Iterations are tasks for the thread pool."""

    name = "kernel.parallel"


@irdl_op_definition
class SimdOp(LoopOp):
    """Iterations become the lanes of vectors."""

    name = "kernel.simd"


@irdl_op_definition
class ForeachOp(LoopOp):
    """A body for one coordinate of a shape. The compiler chooses the threads and the vectors."""

    name = "kernel.foreach"
    EXTENT_COUNT: ClassVar[int | None] = None


def unroll_factor(loop: Operation) -> int:
    hint = loop.attributes.get(UNROLL)
    return hint.data if isinstance(hint, LiteralAttr) else 1


def runs_in_task(op: Operation | None) -> bool:
    """Whether `op` is, or is inside, a loop whose iterations are already independent."""
    while op is not None and not isinstance(op, LoopOp):
        op = op.parent_op()
    return op is not None

"""A group of ops that share one kernel."""

from __future__ import annotations

from typing import ClassVar

from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove

from ..attributes import (
    LiteralAttr,
    MapsAttr,
    ShapeAttr,
    TensorAttr,
)
from ..syntax import terminator
from .anchors import AnchorOp
from .base import GraphOp
from .buffers import WriteOp
from .primitives import GatherOp


@irdl_op_definition
class FusionOp(GraphOp):
    """Ops that share one kernel. It means what its region means.

    The kernel stores the *sinks*: the yielded values, then the value of a `graph.write` if there is one. `at` takes
    the kernel's position to each sink's coordinate. Without an anchor, that position runs `over` a shape, and
    reductions run along its axis `row`. With one, it is the coordinate of the anchor's output that `follows` gives.
    Once outlined, `kernel` names the function, which takes the results and then the operands.
    """

    name = "graph.fusion"
    SYNTAX: ClassVar = "%... over?$over row?$row follows?$follows at $at kernel?$kernel : {}"
    inputs = var_operand_def()
    over = opt_prop_def(ShapeAttr)
    row = opt_prop_def(LiteralAttr)
    follows = opt_prop_def(LiteralAttr)
    at = prop_def(MapsAttr)
    kernel = opt_prop_def(LiteralAttr)
    outputs = var_result_def(TensorAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    @property
    def anchor(self) -> AnchorOp | None:
        return next((op for op in self.block.ops if isinstance(op, AnchorOp)), None)

    @property
    def write(self) -> WriteOp | None:
        return next((op for op in self.block.ops if isinstance(op, WriteOp)), None)

    @property
    def sinks(self) -> list[SSAValue]:
        return [*terminator(self.block).operands, *([write.value] if (write := self.write) else [])]

    @property
    def checks(self) -> list[tuple[GatherOp, int]]:
        """Each gather with each axis that it indexes. The kernel numbers its checks in this order."""
        return [(op, axis) for op in self.block.ops if isinstance(op, GatherOp) for axis in op.indexed_axes]

    def verify_(self) -> None:
        self.require(self.block.arg_types == self.operand_types, "the region must take the operands' types")
        self.require(terminator(self.block).operand_types == self.result_types, "the region must yield the results")
        self.require(len(self.at.data) == len(self.sinks), "needs one map for each sink")
        self.require((self.over if self.anchor is None else self.follows) is not None, "needs `over`, or `follows`")

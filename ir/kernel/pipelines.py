"""Marks on loops whose loads may run ahead of their use. `pipeline-loops` replaces them by the synchronisation."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def

from ...base.limits import MAX_BLOCK_THREADS, MAX_CLUSTER, MAX_PIPELINE_DEPTH, WARP_SIZE
from ..attributes import LiteralAttr
from .gpu import ThreadOp
from .indices import INDEX


@irdl_op_definition
class PipelinedOp(ThreadOp):
    """The loop around it loads shared memory of its own until its first barrier. `depth` steps may hold theirs."""

    name = "kernel.pipelined"
    SYNTAX: ClassVar = "depth $depth"
    depth = prop_def(LiteralAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require_between("depth", 1, MAX_PIPELINE_DEPTH)


@irdl_op_definition
class RingOp(ThreadOp):
    """Stages that one thread of each block of a cluster fills, and that `warps` of each use. All threads run it."""

    name = "kernel.ring"
    SYNTAX: ClassVar = "depth $depth warps $warps blocks $blocks :"
    depth = prop_def(LiteralAttr)
    warps = prop_def(LiteralAttr)
    blocks = prop_def(LiteralAttr)
    result = result_def(INDEX)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require_between("depth", 1, MAX_PIPELINE_DEPTH)
        self.require_between("warps", 1, MAX_BLOCK_THREADS // WARP_SIZE)
        self.require_between("blocks", 1, MAX_CLUSTER)


@irdl_op_definition
class TakeStageOp(ThreadOp):
    """The number of a ring's next stage, which this step of the loop around it has as "producer" or "consumer"."""

    name = "kernel.take_stage"
    SYNTAX: ClassVar = "% as $role :"
    ring = operand_def(INDEX)
    role = prop_def(LiteralAttr)
    result = result_def(INDEX)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require(isinstance(self.ring.owner, RingOp), "takes a kernel.ring")
        self.require(self.role.data in ("producer", "consumer"), 'the role is "producer" or "consumer"')

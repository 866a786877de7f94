"""Barriers in shared memory, and clusters of blocks. Memory is named by the integers that `kernel.address` gives."""

from __future__ import annotations

from typing import ClassVar

from xdsl.irdl import irdl_op_definition, operand_def, opt_operand_def, opt_prop_def, prop_def, result_def

from ...base.limits import MAX_BARRIER_COUNT, MAX_BLOCK_THREADS, MAX_CLUSTER
from ..attributes import LiteralAttr
from .gpu import ThreadOp
from .indices import INDEX


@irdl_op_definition
class InitBarrierOp(ThreadOp):
    """Start an `mbarrier` in phase 0. A phase ends once it has all its arrivals, and the bytes that they announce."""

    name = "kernel.init_barrier"
    SYNTAX: ClassVar = "% arrivals $arrivals"
    barrier = operand_def(INDEX)
    arrivals = prop_def(LiteralAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require_between("arrivals", 1, MAX_BARRIER_COUNT)


@irdl_op_definition
class ArriveOp(ThreadOp):
    """Arrive at an `mbarrier`, or at its twin in a block of the cluster. Its phase then also waits for `bytes`."""

    name = "kernel.arrive"
    SYNTAX: ClassVar = "% block?% bytes?$bytes"
    barrier = operand_def(INDEX)
    rank = opt_operand_def(INDEX)
    bytes = opt_prop_def(LiteralAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require_between("bytes", 1, MAX_BARRIER_COUNT)


@irdl_op_definition
class WaitForPhaseOp(ThreadOp):
    """Wait until an `mbarrier` is not in a phase of this parity, and see what was done before the last one ended."""

    name = "kernel.wait_for_phase"
    SYNTAX: ClassVar = "% , %"
    barrier = operand_def(INDEX)
    parity = operand_def(INDEX)


@irdl_op_definition
class NamedBarrierOp(ThreadOp):
    """Like `kernel.barrier`, for some of the block's warps, which meet at a number from 1 to 15."""

    name = "kernel.named_barrier"
    SYNTAX: ClassVar = "% threads $threads"
    number = operand_def(INDEX)
    threads = prop_def(LiteralAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require_between("threads", 1, MAX_BLOCK_THREADS)


@irdl_op_definition
class ClusterOp(ThreadOp):
    """Declare that each so many neighbouring blocks along x run together, and reach each other's shared memory."""

    name = "kernel.cluster"
    SYNTAX: ClassVar = "$size"
    size = prop_def(LiteralAttr)

    def verify_(self) -> None:
        ThreadOp.verify_(self)
        self.require_between("size", 1, MAX_CLUSTER)


@irdl_op_definition
class ClusterBarrierOp(ThreadOp):
    """Wait for all the cluster's threads, and see what they stored."""

    name = "kernel.cluster_barrier"
    SYNTAX: ClassVar = ""


@irdl_op_definition
class InBlockOp(ThreadOp):
    """The address of the same shared memory in the cluster's block of a rank."""

    name = "kernel.in_block"
    SYNTAX: ClassVar = "% , % :"
    address = operand_def(INDEX)
    rank = operand_def(INDEX)
    result = result_def(INDEX)

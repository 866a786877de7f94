"""Clusters: their barrier, and the addresses of other blocks' shared memory."""

from __future__ import annotations

from ..core.clusters import arrive_at_cluster, await_cluster
from ..core.faults import fail
from ..core.mbarriers import acquire_phase
from ..core.state import (
    ALL_LANES,
    AT_CLUSTER,
    OFFSET_MASK,
    ORDERS_MEMORY,
    RANK_MASK,
    RANK_SHIFT,
    SAME_INSTRUCTION,
    SHARED_WINDOW,
    Problem,
)
from ..native.values import Value
from .op import Op
from .table import opcode


@opcode("barrier", "cluster arrive release|relaxed? aligned?", sm=90)
def arrive(op: Op) -> None:
    op.wait(mask=ALL_LANES, manner=ORDERS_MEMORY | SAME_INSTRUCTION * ("aligned" in op))
    op.attempt(arrive_at_cluster)


@opcode("barrier", "cluster wait acquire? aligned?", sm=90)
def wait(op: Op) -> None:
    op.attempt(await_cluster)
    op.wait(AT_CLUSTER)
    op.call(acquire_phase, op.thread)


@opcode("mapa", "shared::cluster u32|u64", "u64", sm=90)
def map_address(op: Op) -> Value:
    rank = op.read(2, "u32")
    op.when(rank >= op.special("%cluster_nctarank").to("u32"), lambda: op.attempt(fail, Problem.BAD_RANK, 0, rank))
    window = 0 if "shared::cluster" in op else SHARED_WINDOW
    return op.read(1, "u64") & OFFSET_MASK | (rank + 1).to("u64") << RANK_SHIFT | window


@opcode("getctarank", "shared::cluster u32|u64", "u64", sm=90)
def rank_of_address(op: Op) -> Value:
    named = op.read(1, "u64") >> RANK_SHIFT & RANK_MASK
    return named.equals(0).select(op.special("%cluster_ctarank"), named - 1)

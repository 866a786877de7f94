"""Barriers in shared memory, named barriers, and clusters."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....base.limits import MAX_BARRIER_COUNT, MAX_BLOCK_THREADS, MAX_CLUSTER, WARP_SIZE
from ....ir import kernel
from ....ir.builder import Index
from ....ir.builder.mbarriers import new_barriers
from ....ir.kernel.indices import INDEX
from ..copies import thread_in_block
from ..gpu import running_grid
from ..pointers import Pointer
from ..refs import Ref
from ..warps import thread_builder
from .targets import hopper_builder, one_integer, require_count

_MOST_BARRIERS = 256


@dataclass(frozen=True, eq=False)
class Barrier:
    """An `mbarrier`. It starts in phase 0. A phase ends once it has its arrivals and the bytes they announce."""

    _memory: Ref
    _number: Index

    @property
    def _address(self) -> Any:
        return hopper_builder("barriers").address(self._memory._ssa, self._memory._coordinates(self._number)[0]).ssa

    def arrive(self, *, bytes: int | None = None, block: Index | None = None) -> None:
        """Count one arrival, and announce `bytes` that TMA will bring. With `block`, at that block's barrier."""
        if bytes is not None:
            require_count("bytes", bytes, 1, MAX_BARRIER_COUNT)
        rank = [] if block is None else [one_integer("block", block)]
        hopper_builder("arrive").insert(kernel.ArriveOp.make([self._address, *rank], bytes=bytes))

    def wait(self, phase: Index) -> None:
        """Until this phase has ended. Only its parity counts, so it must be the running phase or the one before."""
        hopper_builder("wait").insert(kernel.WaitForPhaseOp.make([self._address, one_integer("a phase", phase)]))


@dataclass(frozen=True, eq=False)
class Barriers:
    """From `barriers`. Subscripts give a `Barrier`."""

    _memory: Ref

    def __getitem__(self, number: Index) -> Barrier:
        one_integer("a barrier's number", number)
        return Barrier(self._memory, number)

    def __iter__(self) -> Any:
        return (self[number] for number in range(int(self._memory.type.size)))


def barriers(count: int, arrivals: int, *, across_cluster: bool = False) -> Barriers:
    """`count` new `mbarrier`s, whose phases each take `arrivals`. All threads must call it, once, and wait in it.

    Set `across_cluster` if other blocks will signal them.
    """
    into = hopper_builder("barriers")
    require_count("count", count, 1, _MOST_BARRIERS)
    require_count("arrivals", arrivals, 1, MAX_BARRIER_COUNT)
    memory = new_barriers(into, [arrivals] * count, thread_in_block("barriers")[0], across_cluster=across_cluster)
    return Barriers(Ref(memory, "the barriers"))


def named_barrier(number: Index, threads: int) -> None:
    """Like `lang.barrier`, for the first `threads` that come to a number from 1 to 15. They must be whole warps."""
    into = thread_builder("intrinsics.named_barrier")
    require_count("threads", threads, WARP_SIZE, MAX_BLOCK_THREADS)
    if isinstance(number, int):
        require_count("number", number, 1, 15)
    if threads % WARP_SIZE:
        raise FusileError(f"a named barrier joins whole warps of {WARP_SIZE} threads, not {threads}")
    into.insert(kernel.NamedBarrierOp.make([one_integer("number", number)], threads=threads))


def cluster(size: int) -> Index:
    """Make each `size` neighbouring blocks along x a cluster, and give the running block's rank in its own."""
    into, grid = hopper_builder("cluster"), running_grid("cluster")
    require_count("a cluster's size", size, 1, MAX_CLUSTER)
    if isinstance(blocks := grid.grid_dim[0], int) and blocks % size:
        raise FusileError(f"the grid has {blocks} blocks along x, which do not make whole clusters of {size}")
    into.insert(kernel.ClusterOp.make(size=size))
    return grid.block_idx[0] % size


def cluster_barrier() -> None:
    """Like `lang.barrier`, for all the cluster's threads. A block must not end while another uses its memory."""
    hopper_builder("cluster_barrier").insert(kernel.ClusterBarrierOp.make())


def in_block(pointer: Pointer, rank: Index) -> Pointer:
    """From a pointer into shared memory, one to the same place in the cluster's block of this rank."""
    into = hopper_builder("in_block")
    base = pointer._base if isinstance(pointer, Pointer) else None
    if base is None or (isinstance(base, Ref) and not isinstance(base._ssa.owner, kernel.SharedOp)):
        raise FusileError(f"in_block takes a pointer into shared memory, not {pointer!r}")
    op = into.insert(kernel.InBlockOp.make([pointer.address.ssa, one_integer("a rank", rank)], [INDEX]))
    return Pointer.at(into.scalar(op.result, DType.uint64), pointer.dtype)

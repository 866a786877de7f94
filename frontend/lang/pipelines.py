"""Loops whose synchronisation the compiler derives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ...base.dtypes import DType
from ...base.limits import MAX_BLOCK_THREADS, MAX_PIPELINE_DEPTH, WARP_SIZE
from ...ir import kernel
from ...ir.builder import Index, Scalar
from ...ir.kernel.indices import INDEX
from .hopper.barriers import cluster
from .hopper.targets import hopper_builder, require_count
from .loops import Range
from .warps import thread_builder


def pipelined_range(*bounds: Index, depth: int) -> Any:
    """Like `range`, for a GPU loop that fills shared memory, calls `barrier`, and computes. Its loads run ahead.

    The memory must be made inside the loop. The compiler keeps `depth` copies of it, and places the waits.
    """
    thread_builder("pipelined_range")
    require_count("depth", depth, 1, MAX_PIPELINE_DEPTH)

    def marked(number: Index) -> Index:
        thread_builder("pipelined_range").insert(kernel.PipelinedOp.make(depth=depth))
        return number

    return replace(Range.of(bounds), item=marked)


@dataclass(frozen=True, eq=False)
class Stages:
    """From `stages`. A loop gives each step with its stage's number, and goes on where the last one ended."""

    _ring: Scalar

    def filling(self, count: Index) -> Any:
        """For one thread of the block. A step waits for a free stage, and starts `tma_load`s with no barrier."""
        return self._loop(count, "producer")

    def using(self, count: Index) -> Any:
        """For all threads of the ring's warps. A step waits for its stage's loads, and frees the stage afterwards."""
        return self._loop(count, "consumer")

    def _loop(self, count: Index, role: str) -> Range:
        def with_stage(step: Index) -> tuple[Index, Index]:
            into = hopper_builder("stages")
            taken = into.insert(kernel.TakeStageOp.make([self._ring.ssa], [INDEX], role=role)).result
            return step, into.index(into.expression(into.scalar(taken, DType.int64)))

        return replace(Range.of([count]), item=with_stage)


def stages(depth: int, warps: int, *, blocks: int = 1) -> Stages:
    """The synchronisation of a ring of stages, which one thread fills and `warps` warps use. All threads must call it.

    With `blocks`, a stage is free only once each block of a cluster of that size has used it, so loads may be shared.
    """
    into = hopper_builder("stages")
    require_count("depth", depth, 1, MAX_PIPELINE_DEPTH)
    require_count("warps", warps, 1, MAX_BLOCK_THREADS // WARP_SIZE)
    if blocks != 1:
        cluster(blocks)
    ring = into.insert(kernel.RingOp.make([], [INDEX], depth=depth, warps=warps, blocks=blocks))
    return Stages(into.scalar(ring.result, DType.int64))

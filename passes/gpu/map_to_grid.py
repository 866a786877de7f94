"""Give each task of a parallel loop a thread of the GPU.

    kernel.parallel %n (%i) {           kernel.grid ceildiv(%n, 256), 1, 1, 256, 1, 1 (%block, ..., %thread, ...) {
      body                      ==>       scf.if %block * 256 + %thread < %n { body }
    }                                   }

Where each thread needs scratch memory, a limited number of threads take the tasks in turn.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...base.limits import GPU_SCRATCH_THREADS, WARP_SIZE
from ...ir import kernel
from ...ir.builder import Builder
from ...ir.expr import ceildiv, interval, maximum, minimum, round_up
from ...ir.provider import provider_of
from ...ir.structure import erase, inline_body

# Eight such blocks fill a multiprocessor.
_BLOCK = 256


@dataclass(frozen=True)
class MapToGrid(ModulePass):
    name = "map-to-grid"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for code in kernel.kernels_of(op).values() if provider_of(ctx).target.is_gpu else ():
            for loop in [inner for inner in code.walk() if isinstance(inner, kernel.ParallelOp)]:
                _map(loop)
                erase(loop)


def _map(loop: kernel.ParallelOp) -> None:
    builder = Builder(loop)
    count = maximum(builder.expression(builder.wrap(loop.operands[0])), 0)

    def run(task: Any) -> None:
        inline_body(loop, builder.scope.block, [builder.index_operand(task)])

    if builder.in_task:
        builder.loop(count, [], lambda task, _: run(task))
        return
    has_scratch = any(isinstance(op, kernel.PrivateOp) for op in loop.walk())
    threads = minimum(count, GPU_SCRATCH_THREADS) if has_scratch else count
    # Few threads with much to do are best spread over many multiprocessors.
    block = WARP_SIZE if has_scratch else int(round_up(int(min(max(interval(count)[1], 1), _BLOCK)), WARP_SIZE))

    def thread(block_number: Any, _y: Any, _z: Any, thread_number: Any, *_: Any) -> None:
        first = block_number * block + thread_number
        if has_scratch:
            turns = ceildiv(count - builder.expression(first), GPU_SCRATCH_THREADS)
            builder.loop(turns, [], lambda turn, _: run(first + turn * GPU_SCRATCH_THREADS))
        else:
            builder.branch(builder.compare("less", first, count), lambda: run(first))

    builder.independent_loop(kernel.GridOp, [ceildiv(threads, block), 1, 1, block, 1, 1], thread)

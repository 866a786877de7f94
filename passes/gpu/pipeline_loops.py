"""Run a marked loop's loads ahead of their use, with the buffers and the waits that this takes.

    for i in range(n):  # depth 3            load 0; load 1
      load(i)                                for i in range(n):
      barrier                       ==>        wait for i; barrier; load(i + 2) into buffer (i + 2) % 3
      compute(i)                               compute(i) from buffer i % 3

A ring's loops get the waits and the arrivals of a producer or a consumer. Each schedule is verified before it is used.
With `show`, its table is printed as comments.
"""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ...ir import graph, kernel
from ...ir.attributes import RefAttr, type_of
from ...ir.builder import Builder
from ...ir.expr import Dim, round_up
from ...ir.locations import describe, error_at
from ...ir.structure import erase, remove_unused, replace
from ...ir.syntax import FLAG
from ...ir.types import TensorType
from .pipelining import schedule as schedules
from .pipelining.bodies import (
    PlainLoop,
    lagging_wait,
    loop_marked_by,
    require_finished,
    tma_loads_in,
    within,
    written_by,
)
from .pipelining.copies import may_land_late
from .pipelining.emitter import Emitter, Part, Ring, Work
from .pipelining.schedule import Schedule
from .pipelining.table import table
from .pipelining.verifier import verify


@dataclass(frozen=True)
class PipelineLoops(ModulePass):
    name = "pipeline-loops"
    show: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for code in kernel.kernels_of(op).values():
            marks = [inner for inner in code.walk() if isinstance(inner, kernel.PipelinedOp | kernel.RingOp)]
            for mark in marks:
                (self._plain if isinstance(mark, kernel.PipelinedOp) else self._ring)(mark)  # pyright: ignore
            if marks:
                remove_unused(code)

    def approved(self, schedule: Schedule) -> Schedule:
        """The schedule to emit. A subclass can put another in its place."""
        verify(schedule)
        return schedule

    def _chosen(self, schedule: Schedule, mark: Operation) -> Schedule:
        schedule = self.approved(schedule)
        if self.show:
            print(textwrap.indent(f"{describe(mark)}\n{table(schedule)}", "// "))
        return schedule

    def _plain(self, mark: kernel.PipelinedOp) -> None:
        loop, depth, ring, wait = loop_marked_by(mark), mark.depth.data, None, None
        body = PlainLoop.of(loop, mark)
        if body.uses_tma:
            wait = lagging_wait(loop, body.computes) if depth > 1 else None
            schedule = self._chosen(schedules.with_tma(depth, overlaps=wait is not None), mark)
            ring = Ring.before(_grid_of(loop).block.first_op or loop, schedule)
            # Like the author's barrier, it shows the first step what was stored before the loop.
            Builder(loop).insert(kernel.BarrierOp.make())
        else:
            schedule = self._chosen(schedules.with_copies(depth), mark)
            for store in may_land_late(loop, body):
                store.properties["asynchronous"] = FLAG
        staged = {memory: _buffers(loop, memory, schedule.buffers) for memory in body.staged}
        for op in [op for op in loop.body.block.ops if isinstance(op, kernel.SharedOp) and op.result not in staged]:
            Builder(loop).insert(loop.body.block.detach_op(op))
        computes = Part([op for op in body.computes if op is not wait], has_results=True)
        work = Work(Part(body.loads), computes, staged=staged, sums=wait.matrices if wait else ())
        results = Emitter(loop, schedule, ring, work).emit(0)
        if wait is not None:  # And like the author's, it keeps what follows from overwriting what the last step reads.
            Builder(loop).insert(kernel.BarrierOp.make())
        replace(loop, results)

    def _ring(self, declared: kernel.RingOp) -> None:
        depth, blocks = declared.depth.data, declared.blocks.data
        marks = [op for op in graph.users(declared.result) if isinstance(op, kernel.TakeStageOp)]
        bodies = {mark: [op for op in loop_marked_by(mark).body.block.ops if op is not mark][:-1] for mark in marks}
        consumers = [mark for mark in marks if mark.role.data == "consumer"]
        filled = {written_by(op) for mark in marks if mark not in consumers for op in within(bodies[mark])}
        for mark in consumers:
            require_finished(bodies[mark], filled)
        waits = {mark: lagging_wait(loop_marked_by(mark), bodies[mark]) for mark in consumers}
        overlaps = depth > 1 and bool(waits) and all(waits.values())
        schedule = self._chosen(schedules.with_roles(depth, overlaps, blocks), declared)
        ring = Ring.before(declared, schedule, declared.warps.data)
        for mark, ops in bodies.items():
            _check_role(mark, ops, blocks)
            loop, wait = loop_marked_by(mark), waits.get(mark) if overlaps else None
            part = Part([op for op in ops if op is not wait], has_results=True)
            work = Work(part, part, stage=mark.result, sums=wait.matrices if wait else ())
            replace(loop, Emitter(loop, schedule, ring, work).emit(mark in consumers))
        if blocks > 1:  # No block may end while another can still arrive at its barriers.
            Builder(_grid_of(declared).block).insert(kernel.ClusterBarrierOp.make())
        erase(declared)


def _grid_of(op: Operation) -> kernel.GridOp:
    grid = kernel.grid_around(op)
    assert grid is not None
    return grid


def _buffers(loop: scf.ForOp, memory: SSAValue, count: int) -> tuple[SSAValue, Dim]:
    """Memory for `count` of a loop's tile, and the elements from one to the next."""
    op, tile = memory.owner, type_of(memory)
    assert isinstance(op, kernel.SharedOp)
    stride = round_up(tile.storage_size, op.aligned_to // tile.dtype.itemsize)
    whole = kernel.SharedOp.make(
        [], [RefAttr.new(TensorType(tile.dtype, [count * stride]))], alignment=op.get("alignment")
    )
    with (builder := Builder(loop)).located_at(op):
        return builder.insert(whole).result, stride


def _check_role(mark: kernel.TakeStageOp, ops: list[Operation], blocks: int) -> None:
    for op in within(ops):
        if isinstance(op, kernel.PipelinedOp | kernel.TakeStageOp | kernel.RingOp):
            raise error_at(op, "a loop over a ring's stages cannot hold another pipelined loop")
    shared = {load.get("blocks") for load in tma_loads_in(ops)} - {None}
    # The proof needs each block's full barrier to hear from every producer.
    if mark.role.data == "producer" and shared != ({blocks} - {1}):
        found = f"loads for {max(shared)}" if shared else "shares no load"
        raise error_at(mark, f"the ring has blocks={blocks}, which a step's shared loads must match, but it {found}")

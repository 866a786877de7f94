"""The code for one role of a schedule."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from ....base.dtypes import DType
from ....base.limits import ALL_LANES, WARP_SIZE
from ....ir import kernel
from ....ir.attributes import RefAttr
from ....ir.builder import Builder, Index, Scalar
from ....ir.builder.mbarriers import new_barriers
from ....ir.expr import Dim, maximum, minimum
from ....ir.structure import copy_of_op
from ....ir.syntax import terminator
from ....ir.types import TensorType
from .bodies import threads_touch_shared, tma_loads_in, within
from .schedule import Action, Do, Role, Schedule


def thread_number(builder: Builder, inside: Operation) -> Any:
    grid = kernel.grid_around(inside)
    assert grid is not None
    x, y, z = (builder.expression(builder.wrap(counter)) for counter in grid.block.args[3:])
    width, height, _ = (builder.expression(builder.wrap(extent)) for extent in grid.extents[3:])
    return builder.index(x + width * (y + height * z))


@dataclass(frozen=True)
class Ring:
    """What outlasts one loop: the stages' full and empty mbarriers, and how far round each role has come."""

    barriers: SSAValue
    positions: SSAValue

    @staticmethod
    def before(op: Operation, schedule: Schedule, warps: int = 0) -> Ring:
        """Each of `warps` releases a stage in each block."""
        builder, depth, roles = Builder(op), schedule.depth, len(schedule.roles)
        arrivals = [1] * depth + [warps * schedule.blocks] * (depth if warps else 0)
        barriers = new_barriers(builder, arrivals, thread_number(builder, op), across_cluster=schedule.blocks > 1)
        positions = builder.insert(kernel.LocalOp.make([], [RefAttr.new(TensorType(DType.int32, [roles]))])).result
        for role in range(roles):
            builder.store(positions, [role], 0, flat=True)
        return Ring(barriers, positions)


@dataclass(frozen=True)
class Part:
    """Some ops of the author's loop."""

    ops: Sequence[Operation] = ()
    has_results: bool = False  # Whether they compute what the loop carries.


@dataclass(frozen=True)
class Work:
    loads: Part
    computes: Part
    stage: SSAValue | None = None  # What stands for the buffer's number, where the author picks the memory by it.
    staged: Mapping[SSAValue, tuple[SSAValue, Dim]] = field(default_factory=dict)  # Or else: all buffers, and a stride.
    sums: Sequence[SSAValue] = ()  # Those of the wait for wgmma that lags.


class Emitter:
    """It builds before the author's loop."""

    def __init__(self, loop: scf.ForOp, schedule: Schedule, ring: Ring | None, work: Work) -> None:
        self.loop, self.schedule, self.ring, self.work = loop, schedule, ring, work
        self.builder = builder = Builder(loop)
        self.steps: Any = builder.index(builder.expression(builder.wrap(loop.ub)))
        self.thread, self.first = thread_number(builder, loop), 0

    def emit(self, number: int) -> list[SSAValue]:
        """The role with this number. Gives the loop's results."""
        builder, role, period = self.builder, self.schedule.roles[number], 2 * self.schedule.depth
        if self.ring is not None:
            position = builder.expression(builder.load(self.ring.positions, [number], flat=True))
            self.first = builder.opaque(minimum(maximum(position, 0), period - 1))
        builder.loop(role.lead, [], lambda turn, _: self._turn(role.prologue, turn, []))
        results = self._steps(role, [*map(builder.wrap, self.loop.iter_args)])
        self._turn(role.closing, self.steps, [])
        if self.ring is not None:
            end = self.first + builder.index(maximum(builder.expression(self.steps), 0))
            builder.store(self.ring.positions, [number], end % period, flat=True)
        return [result.ssa for result in results]

    def _steps(self, role: Role, carried: list[Scalar]) -> list[Scalar]:
        """A branch around the copies would keep them from mixing with the computing, so the drain is a loop apart.

        With TMA the loads are in a branch anyway.
        """
        builder, steps = self.builder, self.builder.expression(self.steps)
        reach = 0 if self.schedule.uses_tma else role.reach
        carried = builder.loop(steps - reach, carried, lambda turn, now: self._turn(role.steady, turn, now, True))
        if not reach:
            return carried
        start, last = builder.index(maximum(steps - reach, 0)), [x for x in role.steady if x.ahead < reach]
        # Were LLVM to unroll this loop, it would sink the arithmetic into what follows, and spill all that was loaded.
        count = builder.pure(kernel.HoldOp, [builder.materialize(minimum(steps, reach))], DType.int64, 1)
        return builder.loop(count, carried, lambda turn, now: self._turn(last, start + turn, now, True))

    def _turn(self, actions: Sequence[Action], turn: Any, carried: list[Scalar], is_step: bool = False) -> list[Scalar]:
        for action in actions:
            step, may_lack = turn + action.ahead, action.has_step and not (is_step and action.ahead == 0)
            tests = [("greater_equal", step, 0), ("less", step, self.steps)] if may_lack else []
            if action.do is Do.LOAD and self.schedule.uses_tma and len(self.schedule.roles) == 1:
                tests.append(("equal", self.thread, 0))
            carried = self._if_all(tests, partial(self._act, action, step, carried), carried)
        return carried

    def _if_all(self, tests: list[tuple[str, Any, Any]], act: Callable[[], Any], carried: list[Scalar]) -> Any:
        if not tests:
            return act() or carried
        return self.builder.branch(
            self.builder.compare(*tests[0]), lambda: self._if_all(tests[1:], act, carried), lambda: carried
        )

    def _act(self, action: Action, step: Any, carried: list[Scalar]) -> list[Scalar] | None:
        builder, schedule, position = self.builder, self.schedule, self.first + step
        stage = position % schedule.depth
        match action.do:
            case Do.LOAD | Do.COMPUTE:
                part = self.work.loads if action.do is Do.LOAD else self.work.computes
                full = self._barrier(stage) if action.do is Do.LOAD and schedule.uses_tma else None
                copies, results = self._copy(part, step, builder.opaque(position % schedule.buffers), carried)
                if full is not None:
                    self._count_bytes(tma_loads_in(copies), full)
                elif schedule.uses_tma and threads_touch_shared(copies):
                    # No barrier orders a thread's loads before TMA's next writes, which can overtake them.
                    builder.insert(kernel.AsyncFenceOp.make())
                return results
            case Do.WAIT_FULL | Do.WAIT_EMPTY:
                barrier = self._barrier(stage if action.do is Do.WAIT_FULL else schedule.depth + stage)
                parity = builder.index_operand((position // schedule.depth + action.lap) % 2)
                builder.insert(kernel.WaitForPhaseOp.make([barrier, parity]))
            case Do.RELEASE:
                self._release(self._barrier(schedule.depth + stage))
            case Do.COMMIT:
                builder.insert(kernel.CommitCopiesOp.make())
            case Do.WAIT_COPIES:
                builder.insert(kernel.WaitForCopiesOp.make(pending=action.pending))
                if any(isinstance(op, kernel.WgmmaOp | kernel.TmaStoreOp) for op in within(self.work.computes.ops)):
                    builder.insert(kernel.AsyncFenceOp.make())
            case Do.WAIT_WGMMA:
                builder.insert(kernel.WaitForWgmmaOp.make(self.work.sums, pending=action.pending))
            case Do.BARRIER:
                builder.insert(kernel.BarrierOp.make())
        return None

    def _barrier(self, number: Index) -> SSAValue:
        assert self.ring is not None
        return self.builder.address(self.ring.barriers, number).ssa

    def _count_bytes(self, loads: Sequence[kernel.TmaLoadOp], barrier: SSAValue) -> None:
        """The bytes may land before they are announced, since the phase cannot end without this arrival."""
        total = 0
        for load in loads:
            load.operands = [*load.operands, barrier]
            total += load.described.box_bytes * (load.get("blocks") or 1)
        self.builder.insert(kernel.ArriveOp.make([barrier], bytes=total or None))

    def _release(self, barrier: SSAValue) -> None:
        """One lane speaks for its warp in each block."""
        builder, lane, blocks = self.builder, self.thread % WARP_SIZE, self.schedule.blocks
        builder.insert(kernel.BarrierOp.make([builder.constant(ALL_LANES, DType.uint32).ssa]))
        operands = [barrier, builder.index_operand(lane)] if blocks > 1 else [barrier]

        def arrive() -> None:
            builder.insert(kernel.ArriveOp.make(operands))

        builder.branch(builder.compare("less", lane, blocks), arrive)

    def _copy(
        self, part: Part, step: Index, buffer: Any, carried: list[Scalar]
    ) -> tuple[list[Operation], list[Scalar] | None]:
        builder, body = self.builder, self.loop.body.block
        values: dict[SSAValue, SSAValue] = dict(zip(body.args[1:], (x.ssa for x in carried), strict=False))
        values[body.args[0]] = builder.index_operand(step)
        if self.work.stage is not None:
            values[self.work.stage] = builder.index_operand(buffer)
        copies: list[Operation] = []
        for op in part.ops:
            with builder.located_at(op):
                copies.append(builder.insert(copy_of_op(op, values)))
        for access in within(copies):
            if isinstance(access, kernel.AccessOp) and access.ref in self.work.staged:
                memory, stride = self.work.staged[access.ref]
                self._move(access, memory, builder.expression(buffer) * stride)
        yielded = [builder.wrap(values.get(x, x)) for x in terminator(body).operands] if part.has_results else None
        return copies, yielded

    def _move(self, access: kernel.AccessOp, memory: SSAValue, start: Dim) -> None:
        (offset,) = self.builder.coordinates_of(access, access.lanes)
        index_map, variables, _ = self.builder.pack([start + offset])
        access.operands = [memory, *variables, *access.operands[1 + access.index.rank :]]
        access.set("map", index_map)

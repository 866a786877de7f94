"""Running a launch: setting up its state, serving its host calls, and noticing when it can never end."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from ..base.limits import MAX_BLOCK_THREADS, WARP_SIZE
from .core.scheduler import FAILED, FINISHED, STUCK, run_grid
from .core.state import (
    ALL_LANES,
    EXITED,
    FIRST_SPECIAL,
    GARBAGE,
    IN_ARRAY,
    LOCAL_FRAME,
    LOCAL_WINDOW,
    RESERVED,
    SPECIAL_REGISTERS,
    Callee,
    Cell,
    Region,
    Run,
    Thread,
)
from .host_calls import serve
from .memory import Memory, plane_of
from .module import Function
from .native.structs import WORD, Pages
from .native.subset import call_native
from .opcodes.matrices import TILE_BYTES
from .reports import Reporter
from .translator import RESERVED_SHARED

Dimensions = tuple[int, int, int]

_LATEST_START = 1 << 29  # Stamps have 30 bits for the time.


class Processor:
    """What launches run on. It outlasts them, as its pages cost more to get than a small kernel does to run."""

    def __init__(self, memory: Memory, checks: bool) -> None:
        self._memory, self._checks = memory, checks
        self._areas: dict[str, Pages] = {}

    def _area(self, name: str, size: int) -> Pages:
        if name not in self._areas or self._areas[name].size < size:
            self._areas[name] = Pages(size)
        return self._areas[name]

    def launch(
        self, function: Function, grid: Dimensions, block: Dimensions, shared_bytes: int, parameters: bytes, limit: int
    ) -> None:
        if Run(self._area("run", Run.SIZE).address).now > _LATEST_START:
            self._areas.clear()
            self._memory.forget_accesses()
        state = self._area("run", Run.SIZE)
        run, program, regions = Run(state.address), function.program, self._memory.regions()
        state.bytes[Run.FIELDS["iterations"].offset : Run.FIELDS["releases"].offset] = 0
        run.checks = self._checks
        run.now = run.launch_time = run.now + 1
        run.block = run.live_warps = 0
        run.block_count, run.thread_count = math.prod(grid), math.prod(block)
        run.callees, run.callee_count = Callee(program.callees.ctypes.data), len(program.callees)
        run.stack_bytes, run.local_bytes = program.stack_bytes, program.local_bytes
        run.regions, run.region_count = Region(regions.ctypes.data), len(regions)
        run.parameters, run.parameter_bytes = self._area("parameters", len(parameters)).address, len(parameters)
        ctypes.memmove(run.parameters, parameters, len(parameters))
        self._set_up_shared_memory(run, function, shared_bytes)
        self._set_up_threads(run, grid, block, shared_bytes, function.static_shared_bytes)
        self._run(run, Reporter(run, function, grid, block, shared_bytes, self._memory), limit)

    def _set_up_shared_memory(self, run: Run, function: Function, dynamic_bytes: int) -> None:
        program = function.program
        shared, validity = (self._area(name, program.shared_end) for name in ("shared", "validity"))
        validity.bytes[: program.shared_end] = 0
        stretches = [
            (start, variable.size, RESERVED if variable is RESERVED_SHARED else IN_ARRAY)
            for (_, variable), start in program.shared.items()
        ]
        for start, size, kind in [(program.dynamic_start, dynamic_bytes, IN_ARRAY), *stretches]:
            validity.bytes[start : start + size] = kind
            shared.bytes[start : start + size] = GARBAGE
        run.shared, run.shared_validity = shared.address, validity.address
        region = run.shared_region
        region.end, region.plane = program.shared_end, plane_of(shared.size)
        region.cells = Cell(self._area("cells", 4 * region.plane * Cell.SIZE).address)

    def _set_up_threads(self, run: Run, grid: Dimensions, block: Dimensions, dynamic: int, static: int) -> None:
        count = run.thread_count
        index = np.arange(count)
        own_bit = 1 << index % WARP_SIZE
        special = {
            **{f"%nctaid.{axis}": size for axis, size in zip("xyz", grid, strict=True)},
            **{f"%ntid.{axis}": size for axis, size in zip("xyz", block, strict=True)},
            **{f"%tid.{axis}": at for axis, at in zip("zyx", np.unravel_index(index, block[::-1]), strict=True)},
            "%lanemask_eq": own_bit,
            "%lanemask_lt": own_bit - 1,
            "%lanemask_le": 2 * own_bit - 1,
            "%lanemask_gt": ALL_LANES & -2 * own_bit,
            "%lanemask_ge": ALL_LANES & -own_bit,
            "%laneid": index % WARP_SIZE,
            "%warpid": index // WARP_SIZE,
            "%dynamic_smem_size": dynamic,
            "%total_smem_size": dynamic + static,
        }
        stacks = self._area("stacks", count * run.stack_bytes)
        registers = stacks.words[: count * run.stack_bytes // WORD].reshape(count, -1)
        registers[:, :FIRST_SPECIAL] = 0
        registers[:, LOCAL_FRAME] = LOCAL_WINDOW
        for name, values in special.items():
            registers[:, FIRST_SPECIAL + SPECIAL_REGISTERS.index(name)] = values

        threads = self._area("threads", MAX_BLOCK_THREADS * Thread.SIZE)
        run.threads = Thread(threads.address)
        fields = {
            "run": run.address,
            "index": index,
            "stack": stacks.address + index * run.stack_bytes,
            "local": self._area("local", count * run.local_bytes).address + index * run.local_bytes,
            "tiles": self._area("tiles", MAX_BLOCK_THREADS // WARP_SIZE * TILE_BYTES).address
            + index // WARP_SIZE * TILE_BYTES,
        }
        for name, values in fields.items():
            threads.words[Thread.FIELDS[name].offset // WORD :: Thread.SIZE // WORD][:count] = values

    def _run(self, run: Run, reporter: Reporter, limit: int) -> None:
        block = changes = -1
        iterations = 0
        states: set[int] = set()
        while (status := call_native(run_grid, run.address)) != FINISHED:
            if status == FAILED:
                raise reporter.fault()
            if status == STUCK:
                raise reporter.stuck()
            if run.block != block:
                block, changes, iterations = run.block, -1, run.iterations
            if run.iterations - iterations > limit:
                raise reporter.runaway(limit)
            if run.host_calls:
                serve(run, reporter)
            elif run.changes != changes:
                changes = run.changes
                states.clear()
            elif (state := _fingerprint(run)) in states:
                raise reporter.spinning()  # With the same memory and the same registers, it will come here again.
            else:
                states.add(state)


def _fingerprint(run: Run) -> int:
    """A hash of where the threads are, and of their registers."""
    frame = max(run.callees.nth(index).register_bytes for index in range(run.callee_count))
    parts: list[int] = []
    for thread in map(run.threads.nth, range(run.thread_count)):
        if thread.state != EXITED:
            size = min(thread.registers.address - thread.stack.address + frame, run.stack_bytes)
            parts += (thread.state, thread.pc.address, hash(ctypes.string_at(thread.stack.address, size)))
    return hash(tuple(parts))

"""Running a launch: setting up its state, serving its host calls, and noticing when it can never end."""

from __future__ import annotations

import ctypes
import math

import numpy as np

from ..base.errors import FusileError
from ..base.limits import MAX_BLOCK_THREADS, WARP_SIZE
from .core.scheduler import FAILED, FINISHED, STUCK, run_grid
from .core.state import (
    EXITED,
    FIRST_SPECIAL,
    GARBAGE,
    IN_ARRAY,
    LOCAL_FRAME,
    LOCAL_WINDOW,
    MBARRIERS,
    RESERVED,
    SPECIAL_REGISTERS,
    TICKETS,
    TIME_SHIFT,
    WARPS,
    Block,
    Callee,
    Cell,
    Chunk,
    Mbarrier,
    Region,
    Run,
    Thread,
    Ticket,
)
from .geometry import Dimensions, Geometry
from .host_calls import serve
from .memory import Memory, plane_of
from .module import Function
from .native.structs import WORD, Pages
from .native.subset import call_native
from .opcodes.matrices import TILE_BYTES
from .opcodes.warpgroups import PRODUCT_TILE_BYTES
from .reports import Reporter
from .translator import RESERVED_SHARED

_LATEST_TIME = (1 << 63 - TIME_SHIFT) - (1 << 24)  # That a stamp can hold, less what may pass before the next pause.
_LATEST_START = 1 << 24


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
        geometry = Geometry(grid, function.cluster, block)
        run.cluster = run.live_blocks = 0
        run.cluster_count, run.cluster_size = math.prod(geometry.clusters), math.prod(function.cluster)
        run.block_threads, run.thread_count = math.prod(block), run.cluster_size * geometry.padded_threads
        run.register_count = function.register_count(run.block_threads)
        self._set_up_asynchrony(run, program.is_asynchronous or run.cluster_size > 1)
        run.callees, run.callee_count = Callee(program.callees.ctypes.data), len(program.callees)
        run.stack_bytes, run.local_bytes = program.stack_bytes, program.local_bytes
        run.regions, run.region_count = Region(regions.ctypes.data), len(regions)
        run.parameters, run.parameter_bytes = self._area("parameters", len(parameters)).address, len(parameters)
        ctypes.memmove(run.parameters, parameters, len(parameters))
        self._set_up_shared_memory(run, function, shared_bytes)
        self._set_up_threads(run, function, geometry, shared_bytes)
        self._run(run, Reporter(run, function, geometry, shared_bytes, self._memory), limit)

    def _set_up_asynchrony(self, run: Run, is_asynchronous: bool) -> None:
        warps = run.thread_count // WARP_SIZE
        run.is_asynchronous, run.proxied = is_asynchronous, WARPS + warps
        run.phases = run.proxied + warps * is_asynchronous
        if is_asynchronous:
            run.mbarriers = Mbarrier(self._area("mbarriers", MBARRIERS * Mbarrier.SIZE).address)
            run.tickets = Ticket(self._area("tickets", TICKETS * Ticket.SIZE).address)
            run.product.tiles = self._area("product", PRODUCT_TILE_BYTES).address

    def _set_up_shared_memory(self, run: Run, function: Function, dynamic_bytes: int) -> None:
        program = function.program
        validity = self._area("validity", program.shared_end)
        validity.bytes[: program.shared_end] = 0
        stretches = [
            (start, variable.size, RESERVED if variable is RESERVED_SHARED else IN_ARRAY)
            for (_, variable), start in program.shared.items()
        ]
        stretches.append((program.dynamic_start, dynamic_bytes, IN_ARRAY))
        for start, size, kind in stretches:
            validity.bytes[start : start + size] = kind
        run.shared_validity = validity.address
        run.blocks = Block(self._area("blocks", run.cluster_size * Block.SIZE).address)
        for rank in range(run.cluster_size):
            block, shared = run.blocks.nth(rank), self._area(f"shared {rank}", program.shared_end)
            for start, size, _ in stretches:
                shared.bytes[start : start + size] = GARBAGE
            block.rank, block.shared, region = rank, shared.address, block.region
            region.end, region.plane = program.shared_end, plane_of(shared.size)
            region.cells = Cell(self._area(f"cells {rank}", 4 * region.plane * Cell.SIZE).address)
            if run.is_asynchronous:
                block.chunks = Chunk(self._area(f"chunks {rank}", (shared.size // 16 + 1) * Chunk.SIZE).address)

    def _set_up_threads(self, run: Run, function: Function, geometry: Geometry, dynamic_bytes: int) -> None:
        count, per_block = run.thread_count, geometry.padded_threads
        index = np.arange(count)
        special = geometry.special_registers() | {
            "%dynamic_smem_size": dynamic_bytes,
            "%total_smem_size": dynamic_bytes + function.static_shared_bytes,
            "%is_explicit_cluster": function.has_cluster_shape,
        }
        stacks = self._area("stacks", count * run.stack_bytes)
        registers = stacks.words[: count * run.stack_bytes // WORD].reshape(count, -1)
        registers[:, :FIRST_SPECIAL] = 0
        registers[:, LOCAL_FRAME] = LOCAL_WINDOW
        for name, values in special.items():
            registers[:, FIRST_SPECIAL + SPECIAL_REGISTERS.index(name)] = values

        threads = self._area("threads", max(count, MAX_BLOCK_THREADS) * Thread.SIZE)
        run.threads = Thread(threads.address)
        for rank in range(run.cluster_size):
            run.blocks.nth(rank).threads = run.threads.nth(rank * per_block)
        fields = {
            "run": run.address,
            "block": run.blocks.address + index // per_block * Block.SIZE,
            "index": index,
            "stack": stacks.address + index * run.stack_bytes,
            "local": self._area("local", count * run.local_bytes).address + index * run.local_bytes,
            "tiles": self._area("tiles", count // WARP_SIZE * TILE_BYTES).address + index // WARP_SIZE * TILE_BYTES,
        }
        for name, values in fields.items():
            threads.words[Thread.FIELDS[name].offset // WORD :: Thread.SIZE // WORD][:count] = values

    def _run(self, run: Run, reporter: Reporter, limit: int) -> None:
        cluster = changes = -1
        iterations = 0
        states: set[int] = set()
        while (status := call_native(run_grid, run.address)) != FINISHED:
            if status == FAILED:
                raise reporter.fault()
            if status == STUCK:
                raise reporter.stuck()
            if run.checks and run.now > _LATEST_TIME:
                raise FusileError(f"{reporter.function.name} synchronises too often to be checked; use checks=False")
            if run.cluster != cluster:
                cluster, changes, iterations = run.cluster, -1, run.iterations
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

"""Finding races: two accesses to a byte, one of them a write, that no synchronisation puts in order.

Each word of memory has the stamps of its last accesses, and each thread has a clock that says which stamps it has seen.
Fences order more here than on a GPU: whoever acquires one has seen all that any thread did before it. So a race can be
missed in a kernel with fences, but none is made up.
"""

from __future__ import annotations

from ..native.structs import Words
from ..native.subset import copy_bytes, native, read_byte
from .faults import describe, fail
from .state import (
    ALL_LANES,
    BLOCK,
    BLOCK_FENCE,
    CLOCK_SIZE,
    FLAG_MASK,
    GRID,
    GRID_FENCE,
    IN_ARRAY,
    INCOHERENT,
    LANDS,
    LANES,
    PENDING,
    READS,
    RELEASES,
    REPEATED,
    SHARED,
    SITE_MASK,
    SITE_SHIFT,
    SPLIT,
    STRONG,
    THREAD_MASK,
    THREAD_SHIFT,
    TIME_SHIFT,
    UNCHANGED,
    WARPS,
    WRITES,
    Cell,
    Problem,
    Run,
    Thread,
)


@native
def has_seen(thread: Thread, stamp: int) -> bool:
    time = stamp >> TIME_SHIFT
    if time < thread.run.block_time:
        return thread.space == SHARED or time < thread.clock[GRID]
    other = stamp >> THREAD_SHIFT & THREAD_MASK
    if time < thread.clock[BLOCK] or other == thread.index or time < thread.clock[WARPS + other // 32]:
        return True
    return other // 32 == thread.index // 32 and time < thread.clock[LANES + other % 32]


@native
def conflicts(thread: Thread, flags: int, stamp: int) -> bool:
    return not flags & stamp & STRONG and not has_seen(thread, stamp)


@native
def touch(thread: Thread, cell: Cell, flags: int, stamp: int) -> int:
    run = thread.run
    write = cell.write
    if thread.space == SHARED:
        if write >> TIME_SHIFT < run.block_time:
            flags &= ~UNCHANGED
            is_users = read_byte(run.shared_validity + thread.location) == IN_ARRAY
            if flags & READS and is_users and not run.suspicion.problem:
                describe(run.suspicion, thread, Problem.UNINITIALISED, flags, 0)
        elif write & PENDING:
            if not flags & (PENDING | LANDS):
                return fail(thread, Problem.COPY_IN_FLIGHT, flags, write)
            write = 0
    if not flags & WRITES:
        if not write & REPEATED and conflicts(thread, flags, write):
            return fail(thread, Problem.RACE, flags, write)
        if flags & INCOHERENT and write >> TIME_SHIFT >= run.launch_time:
            return fail(thread, Problem.STALE_READ, flags, write)
        if has_seen(thread, cell.first_read):
            cell.first_read = stamp
        else:
            cell.last_read = stamp
        return 1
    if flags & UNCHANGED:
        # Threads may store the same value, and each may then read it back.
        if conflicts(thread, flags, write):
            stamp |= REPEATED
    elif conflicts(thread, flags, write):
        return fail(thread, Problem.RACE, flags, write)
    elif conflicts(thread, flags, cell.first_read):
        return fail(thread, Problem.RACE, flags, cell.first_read)
    elif conflicts(thread, flags, cell.last_read):
        return fail(thread, Problem.RACE, flags, cell.last_read)
    cell.write = stamp | cell.write & SPLIT
    return 1


@native
def read_settled(thread: Thread, cells: Cell, stamp: int) -> bool:
    """A short cut for most reads: of whole words, written before the last barrier or else before the launch."""
    run = thread.run
    earliest = 0
    settled = run.launch_time << TIME_SHIFT
    if thread.space == SHARED:
        earliest = run.block_time << TIME_SHIFT
        settled = thread.clock[BLOCK] << TIME_SHIFT
    for word in range(thread.size // 4):
        cell = cells.nth(word)
        if cell.write < earliest or cell.write >= settled or cell.write & (SPLIT | PENDING):
            return False
        if cell.first_read < settled or has_seen(thread, cell.first_read):
            cell.first_read = stamp
        else:
            cell.last_read = stamp
    return True


@native
def track(thread: Thread, flags: int) -> int:
    """Check the thread's access against earlier ones, and record it."""
    region = thread.region
    stamp = thread.run.now << TIME_SHIFT | thread.index << THREAD_SHIFT
    stamp |= (thread.pc.site & SITE_MASK) << SITE_SHIFT | flags & FLAG_MASK
    offset = thread.location - (region.start & ~3)
    if (
        thread.size >= 4
        and not flags & (WRITES | STRONG)
        and read_settled(thread, region.cells.nth(offset // 4), stamp)
    ):
        return 1
    size = min(thread.size, 4)
    for word in range(offset // 4, (offset + thread.size + 3) // 4):
        cell = region.cells.nth(word)
        if size < 4 and not cell.write & SPLIT:
            cell.write |= SPLIT
            for byte in range(1, 4):
                copy_bytes(cell.nth(byte * region.plane).address, cell.address, Cell.SIZE)
        for byte in range(offset % 4, offset % 4 + size if cell.write & SPLIT else 1):
            if not touch(thread, cell.nth(byte * region.plane), flags, stamp):
                return 0
        if size == 4 and flags & WRITES:
            cell.write &= ~SPLIT
    if flags & STRONG:
        pass_on_fences(thread, flags)
    return 1


@native
def pass_on_fences(thread: Thread, flags: int) -> None:
    """A strong write releases the fences that its thread has passed, and a strong read acquires them."""
    release = thread.run.releases.nth(thread.location // 4 % RELEASES)
    if flags & READS:
        thread.clock[BLOCK] = max(thread.clock[BLOCK], release.block_fence)
        thread.clock[GRID] = max(thread.clock[GRID], release.grid_fence)
    if flags & WRITES:
        release.block_fence = max(release.block_fence, thread.clock[BLOCK_FENCE])
        release.grid_fence = max(release.grid_fence, thread.clock[GRID_FENCE])


@native
def advance(run: Run) -> int:
    run.now += 1
    return run.now


@native
def fence(thread: Thread, spans_grid: int) -> None:
    thread.clock[BLOCK_FENCE] = advance(thread.run)
    if spans_grid:
        thread.clock[GRID_FENCE] = thread.run.now


@native
def merge(clock: Words, other: Words, start: int) -> None:
    for index in range(start, CLOCK_SIZE):
        clock[index] = max(clock[index], other[index])


@native
def order_lanes(warp: Thread, group: int) -> None:
    """After this, each of these lanes has seen what the others did and saw."""
    merged = warp.run.merged
    now = advance(warp.run)
    for index in range(CLOCK_SIZE):
        merged[index] = now if index < WARPS and group >> index & 1 else 0
    start = LANES
    if group == ALL_LANES:
        start = WARPS
        merged[WARPS + warp.index // 32] = now
    for lane in range(32):
        if group >> lane & 1:
            merge(merged, warp.nth(lane).clock, start)
    for lane in range(32):
        if group >> lane & 1:
            merge(warp.nth(lane).clock, merged, start)

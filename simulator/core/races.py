"""Finding races: two accesses to a byte, one of them a write, that no synchronisation puts in order.

Each word of memory has the stamps of its last accesses.
"""

from __future__ import annotations

from ..native.subset import copy_bytes, native, read_byte
from .clocks import follows, pass_on_fences, stamp_of
from .faults import describe, fail
from .state import (
    ALL_WRITTEN,
    BLOCK,
    FILLED,
    FLAG_MASK,
    GRID,
    IN_ARRAY,
    INCOHERENT,
    LANDS,
    PENDING,
    READS,
    REPEATED,
    SHARED,
    SPLIT,
    STRONG,
    TIME_SHIFT,
    UNCHANGED,
    WRITES,
    Cell,
    Problem,
    Thread,
)
from .tickets import follows_wait, ticket_at, ticket_of


@native
def has_seen(thread: Thread, stamp: int) -> bool:
    time = stamp >> TIME_SHIFT
    if time < thread.run.block_time:
        return thread.space == SHARED or time < thread.clock[GRID]
    return follows(thread, stamp)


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
            if flags & READS and is_users and not flags & FILLED and not run.suspicion.problem:
                describe(run.suspicion, thread, Problem.UNINITIALISED, flags, 0)
        elif write & PENDING:
            if not flags & (PENDING | LANDS):
                return fail(thread, Problem.COPY_IN_FLIGHT, flags, write)
            write = 0
    elif write & PENDING:  # TMA stored it.
        ticket = ticket_at(run, write >> TIME_SHIFT)
        if ticket and not follows_wait(thread, ticket_of(run, ticket).waits[ALL_WRITTEN]):
            return fail(thread, Problem.IN_FLIGHT, flags, ticket)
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
    unusual = SPLIT
    settled = run.launch_time << TIME_SHIFT
    if thread.space == SHARED:
        earliest = run.block_time << TIME_SHIFT
        unusual |= PENDING
        settled = thread.clock[BLOCK] << TIME_SHIFT
    for word in range(thread.size // 4):
        cell = cells.nth(word)
        if cell.write < earliest or cell.write >= settled or cell.write & unusual:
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
    stamp = stamp_of(thread) | flags & FLAG_MASK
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

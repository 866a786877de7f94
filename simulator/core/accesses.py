"""Loads and stores. Bounds and alignment are always checked, so that no kernel can harm the process."""

from __future__ import annotations

from ..native.subset import copy_bytes, native, read_byte
from .chunks import access_ordinarily, chunk_of
from .clocks import stamp_of
from .faults import fail
from .races import track
from .state import (
    CLUSTER,
    FILLED,
    GENERIC,
    GLOBAL,
    LOCAL,
    LOCAL_WINDOW,
    LOW_HALF,
    OFFSET_MASK,
    PARAMETER_WINDOW,
    PARAMETERS,
    PENDING,
    RANK_SHIFT,
    READS,
    RECENT_REGIONS,
    SHARED,
    SHARED_WINDOW,
    UNCHANGED,
    WRITES,
    Problem,
    Region,
    Run,
    Thread,
)


@native
def region_near(run: Run, location: int) -> Region:
    """The last region that starts at or before an address, or else the first."""
    low = 0
    high = run.region_count
    while high - low > 1:
        middle = (low + high) // 2
        if run.regions.nth(middle).start <= location:
            low = middle
        else:
            high = middle
    return run.regions.nth(low)


@native
def holds(region: Region, location: int, size: int) -> bool:
    return location >= region.start and location <= region.end - size


@native
def visit(thread: Thread, space: int, flags: int) -> int:
    """Find the block that a shared address names. One that names none is left to be out of bounds."""
    run = thread.run
    rank = (thread.location >> RANK_SHIFT) - 1
    if rank >= run.cluster_size:
        return 1
    thread.owner = run.blocks.nth(rank)
    thread.location &= OFFSET_MASK
    if rank == thread.block.rank:
        return 1
    if space != CLUSTER:
        return fail(thread, Problem.FOREIGN_ADDRESS, flags, 0)
    if not thread.owner.live_warps:
        return fail(thread, Problem.BLOCK_EXITED, flags, 0)
    if not flags & PENDING:  # A copy's ticket is checked instead.
        thread.owner.visits[thread.index // 32] = stamp_of(thread)
    return 1


@native
def locate(thread: Thread, space: int, location: int, size: int, flags: int) -> int:
    """The host address for an access, or 0. It leaves the access described in the thread."""
    run = thread.run
    window = location & ~LOW_HALF
    if window == PARAMETER_WINDOW:
        space = PARAMETERS
    elif space == GENERIC or (space == PARAMETERS and window):
        space = CLUSTER if window == SHARED_WINDOW else LOCAL if window == LOCAL_WINDOW else GLOBAL
    if space != GLOBAL:
        location &= LOW_HALF
    thread.space = space
    thread.location = location
    thread.size = size
    thread.owner = thread.block
    if space in (SHARED, CLUSTER):
        thread.space = SHARED
        if location >> RANK_SHIFT and not visit(thread, space, flags):
            return 0
        space = SHARED
        location = thread.location
    host = 0
    if space == LOCAL:
        if location + size <= thread.local_end:
            host = thread.local + location
    elif space == PARAMETERS:
        if flags & WRITES:
            return fail(thread, Problem.READ_ONLY, flags, 0)
        if location + size <= run.parameter_bytes:
            host = run.parameters + location
    elif space == SHARED:
        thread.region = thread.owner.region
        validity = run.shared_validity + location
        if holds(thread.region, location, size) and read_byte(validity) and read_byte(validity + size - 1):
            host = thread.owner.shared + location
    else:
        slot = thread.pc.site % RECENT_REGIONS
        region = Region(run.recent_regions[slot])
        if not region.address or not holds(region, location, size):
            region = region_near(run, location)
            run.recent_regions[slot] = region.address
        thread.region = region
        if holds(region, location, size):
            host = location
            if flags & WRITES and region.is_read_only:
                return fail(thread, Problem.READ_ONLY, flags, 0)
    if not host:
        return fail(thread, Problem.OUT_OF_BOUNDS, flags, 0)
    if location & size - 1:
        return fail(thread, Problem.MISALIGNED, flags, size)
    return host


@native
def observe(thread: Thread, flags: int) -> int:
    """Check the access that `locate` found for races."""
    if thread.space == LOCAL or thread.space == PARAMETERS:
        return 1
    thread.has_written |= flags & WRITES
    if not thread.run.checks or thread.region.is_read_only:
        return 1
    if thread.run.is_asynchronous and thread.space == SHARED:
        if not access_ordinarily(thread, flags):
            return 0
        if chunk_of(thread).write >= thread.run.first_ticket:
            flags |= FILLED
    return track(thread, flags)


@native
def access(thread: Thread, space: int, location: int, size: int, flags: int) -> int:
    """The host address for a load or an atomic, or 0."""
    host = locate(thread, space, location, size, flags)
    return host if host and observe(thread, flags) else 0


@native
def are_equal(first: int, second: int, size: int) -> bool:
    offset = 0
    while offset < size and read_byte(first + offset) == read_byte(second + offset):
        offset += 1
    return offset == size


@native
def store(thread: Thread, space: int, location: int, size: int, flags: int) -> int:
    """Store `thread.data`."""
    host = locate(thread, space, location, size, flags)
    if not host:
        return 0
    if are_equal(host, thread.data.address, size):
        flags |= UNCHANGED
    else:
        thread.run.changes += 1
    if not observe(thread, flags):
        return 0
    copy_bytes(host, thread.data.address, size)
    return 1


@native
def read_row(thread: Thread, space: int, location: int, lanes: int) -> int:
    """Load 16 bytes into `thread.data`, if the thread is among the first lanes of its warp."""
    if thread.index % 32 >= lanes:
        return 1
    host = access(thread, space, location, 16, READS)
    if host:
        copy_bytes(thread.data.address, host, 16)
    return host

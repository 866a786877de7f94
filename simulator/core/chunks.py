"""Races with TMA and wgmma, which reach shared memory in chunks of 16 bytes. Each chunk has their latest tickets."""

from __future__ import annotations

from ..native.subset import fill_bytes, native
from .clocks import author_of, follows, stamp_of
from .faults import describe, fail
from .state import (
    BULK_READER,
    COPIED,
    LANDS,
    PENDING,
    READS,
    REPEATED,
    SPLIT,
    STORED,
    TIME_SHIFT,
    TOUCHED,
    WRITES,
    Cell,
    Chunk,
    Problem,
    Thread,
)
from .tickets import has_ended


@native
def chunk_of(thread: Thread) -> Chunk:
    """The chunk of the access under way."""
    return thread.owner.chunks.nth(thread.location // 16)


@native
def check_tickets(thread: Thread, chunk: Chunk, flags: int) -> int:
    if not has_ended(thread, chunk.write):
        return fail(thread, Problem.IN_FLIGHT, flags, chunk.write)
    if flags & WRITES and chunk.readers:
        for reader in range(BULK_READER + 1):
            if chunk.readers >> reader & 1 and not has_ended(thread, chunk.reads[reader]):
                return fail(thread, Problem.IN_FLIGHT, flags, chunk.reads[reader])
    return 1


@native
def access_ordinarily(thread: Thread, flags: int) -> int:
    """Check a thread's own load or store against the asynchronous operations, and record it."""
    for index in range((thread.size + 15) // 16):
        chunk = chunk_of(thread).nth(index)
        if not check_tickets(thread, chunk, flags):
            return 0
        chunk.ordinary |= TOUCHED
        if flags & WRITES:
            is_copy = flags & (PENDING | LANDS)
            if is_copy and thread.size == 16:
                chunk.ordinary &= ~STORED
            chunk.ordinary |= COPIED if is_copy else STORED
        elif thread.owner.address == thread.block.address:
            warp = (thread.index - thread.block.threads.index) // 32
            chunk.ordinary |= 1 << warp
            chunk.loads[warp] = stamp_of(thread)
    return 1


@native
def check_stamp(thread: Thread, stamp: int, flags: int) -> int:
    if stamp >> TIME_SHIFT < thread.run.block_time or follows(thread, stamp):
        return 1
    return fail(thread, Problem.RACE, flags, stamp)


@native
def check_write(thread: Thread, chunk: Chunk, write: int, flags: int) -> int:
    """Check an asynchronous access against the last ordinary write of some of its bytes."""
    run = thread.run
    time = write >> TIME_SHIFT
    if time < run.block_time:
        if flags & READS and chunk.write < run.first_ticket and not run.suspicion.problem:
            describe(run.suspicion, thread, Problem.UNINITIALISED, flags, 0)
        return 1
    if write & PENDING:
        return fail(thread, Problem.COPY_IN_FLIGHT, flags, write)
    if flags & READS and write & REPEATED:
        return 1
    if not check_stamp(thread, write, flags):
        return 0
    if flags & READS and chunk.ordinary & STORED and time >= thread.clock[run.proxied + author_of(write) // 32]:
        return fail(thread, Problem.NO_PROXY_FENCE, flags, write)
    return 1


@native
def check_cells(thread: Thread, chunk: Chunk, flags: int) -> int:
    """Check an asynchronous access against the ordinary ones. A write then takes their place."""
    region = thread.owner.region
    for word in range(4):
        first = region.cells.nth(thread.location // 4 + word)
        planes = 4 if first.write & SPLIT else 1
        for byte in range(planes):
            cell = first.nth(byte * region.plane)
            if not check_write(thread, chunk, cell.write, flags):
                return 0
            if flags & WRITES:
                if not check_stamp(thread, cell.first_read, flags) or not check_stamp(thread, cell.last_read, flags):
                    return 0
                fill_bytes(cell.address, 0, Cell.SIZE)
    return 1


@native
def read_chunk(thread: Thread, reader: int, ticket: int) -> int:
    """The access under way is an asynchronous read, by a warpgroup or by BULK_READER."""
    chunk = chunk_of(thread)
    if not check_tickets(thread, chunk, READS):
        return 0
    needs_cells = chunk.ordinary & (STORED | COPIED) or chunk.write < thread.run.first_ticket
    if needs_cells and not check_cells(thread, chunk, READS):
        return 0
    chunk.readers |= 1 << reader
    chunk.reads[reader] = ticket
    return 1


@native
def write_chunk(thread: Thread, ticket: int) -> int:
    """The access under way is an asynchronous write."""
    chunk = chunk_of(thread)
    if not check_tickets(thread, chunk, WRITES):
        return 0
    if chunk.ordinary:
        for warp in range(32):
            if chunk.ordinary >> warp & 1 and not check_stamp(thread, chunk.loads[warp], WRITES):
                return 0
        if not check_cells(thread, chunk, WRITES):
            return 0
    chunk.write = ticket
    chunk.ordinary = chunk.readers = 0
    return 1

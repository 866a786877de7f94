"""Asynchronous copies. The source is read at once, and the destination holds garbage until the wait."""

from __future__ import annotations

from ..native.subset import copy_bytes, fill_bytes, native
from .accesses import access, store
from .faults import fail
from .state import GARBAGE, GLOBAL, LANDS, MAX_COPIES, PENDING, READS, SHARED, WRITES, Problem, Thread


@native
def land_oldest(thread: Thread) -> int:
    copy = thread.copies.nth(thread.landed % MAX_COPIES)
    thread.landed += 1
    copy_bytes(thread.data.address, copy.data.address, copy.size)
    waiting_at = thread.pc
    thread.pc = copy.record
    has_landed = store(thread, SHARED, copy.destination, copy.size, WRITES | LANDS)
    thread.pc = waiting_at
    return has_landed


@native
def start_copy(thread: Thread, destination: int, source: int, size: int, source_size: int) -> int:
    if (size != 4 and size != 8 and size != 16) or source_size > size:
        thread.size = source_size
        return fail(thread, Problem.BAD_COPY_SIZE, READS, size)
    if thread.issued - thread.landed == MAX_COPIES and not land_oldest(thread):
        return 0
    copy = thread.copies.nth(thread.issued % MAX_COPIES)
    fill_bytes(copy.data.address, 0, size)
    if source_size == size:
        if not access(thread, GLOBAL, source, size, READS):
            return 0
    elif source_size:
        for offset in range(source_size):
            if not access(thread, GLOBAL, source + offset, 1, READS):
                return 0
        thread.location = source
        thread.size = source_size
        if source & size - 1:
            return fail(thread, Problem.MISALIGNED, READS, size)
    copy_bytes(copy.data.address, source, source_size)
    copy_bytes(thread.data.address, copy.data.address, size)
    if not store(thread, SHARED, destination, size, WRITES | PENDING):
        return 0
    fill_bytes(thread.block.shared + thread.location, GARBAGE, size)
    copy.destination = destination
    copy.size = size
    copy.group = thread.committed
    copy.record = thread.pc
    thread.issued += 1
    return 1


@native
def wait_for_copies(thread: Thread, groups_left: int) -> int:
    """Complete all but the latest committed groups. With -1, complete the uncommitted copies too."""
    while thread.landed < thread.issued:
        if thread.copies.nth(thread.landed % MAX_COPIES).group >= thread.committed - groups_left:
            break
        if not land_oldest(thread):
            return 0
    return 1

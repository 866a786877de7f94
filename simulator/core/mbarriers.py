"""mbarriers. The word in shared memory only holds the number of one, whose state lies in a table."""

from __future__ import annotations

from ..native.structs import WORD, Words
from ..native.subset import copy_bytes, fill_bytes, native
from .accesses import locate, store
from .clocks import advance, follows, merge, publish, stamp_of
from .copies import land_oldest
from .faults import fail
from .state import (
    BLOCK,
    CLOCK_SIZE,
    LOAD,
    LOW_HALF,
    MAX_COPIES,
    MBARRIER_LIMIT,
    MBARRIER_MARK,
    MBARRIERS,
    PHASE_CLOCKS,
    READS,
    SHARED,
    WRITES,
    Mbarrier,
    Problem,
    Thread,
)
from .tickets import issue


@native
def clear_mbarrier(barrier: Mbarrier, count: int) -> None:
    barrier.expected = barrier.pending = count
    barrier.phase = barrier.bytes = 0
    fill_bytes(barrier.arrived.address, 0, CLOCK_SIZE * WORD)
    fill_bytes(barrier.completed.address, 0, CLOCK_SIZE * WORD)


@native
def init_mbarrier(thread: Thread, space: int, location: int, count: int) -> int:
    run = thread.run
    host = locate(thread, space, location, WORD, WRITES)
    if not host:
        return 0
    if thread.space != SHARED:
        return fail(thread, Problem.NO_MBARRIER, WRITES, 0)
    if count < 1 or count > MBARRIER_LIMIT:
        return fail(thread, Problem.BAD_COUNT, WRITES, count)
    number = 0
    while number < run.mbarrier_count and run.mbarriers.nth(number).host != host:
        number += 1
    if number == MBARRIERS:
        return fail(thread, Problem.TOO_MANY_MBARRIERS, WRITES, 0)
    run.mbarrier_count = max(run.mbarrier_count, number + 1)
    run.clock_size = run.phases + min(run.mbarrier_count, PHASE_CLOCKS)
    barrier = run.mbarriers.nth(number)
    clear_mbarrier(barrier, count)
    barrier.number = number
    barrier.host = host
    barrier.owner = thread.owner
    barrier.made = stamp_of(thread)
    thread.data[0] = MBARRIER_MARK | number
    return store(thread, space, location, WORD, WRITES)


@native
def find_mbarrier(thread: Thread, space: int, location: int, flags: int) -> int:
    """The address of its state, or 0."""
    run = thread.run
    host = locate(thread, space, location, WORD, READS | flags)
    if not host:
        return 0
    number = Words(host)[0] & LOW_HALF
    barrier = run.mbarriers.nth(number)
    if Words(host)[0] != MBARRIER_MARK | number or number >= run.mbarrier_count or barrier.host != host:
        return fail(thread, Problem.NO_MBARRIER, READS, 0)
    if run.checks and not follows(thread, barrier.made):
        return fail(thread, Problem.EARLY_MBARRIER, READS, barrier.made)
    return barrier.address


@native
def invalidate_mbarrier(thread: Thread, barrier: Mbarrier) -> int:
    Words(barrier.host)[0] = 0
    thread.run.changes += 1
    return 1


@native
def complete_phase(thread: Thread, barrier: Mbarrier) -> None:
    barrier.phase += 1
    barrier.pending = barrier.expected
    copy_bytes(barrier.completed.address, barrier.arrived.address, thread.run.clock_size * WORD)


@native
def expect_bytes(thread: Thread, barrier: Mbarrier, count: int) -> int:
    """A negative count is of bytes that have come. The phase completes when it lacks neither bytes nor arrivals."""
    run = thread.run
    run.changes += 1
    barrier.bytes += count
    if barrier.bytes > MBARRIER_LIMIT or barrier.bytes < -MBARRIER_LIMIT:
        return fail(thread, Problem.BAD_COUNT, WRITES, barrier.bytes)
    if not barrier.pending and not barrier.bytes:
        barrier.arrived[run.phases + barrier.number % PHASE_CLOCKS] = advance(run)
        complete_phase(thread, barrier)
    return 1


@native
def arrive_at_mbarrier(thread: Thread, barrier: Mbarrier, count: int, size: int, dropped: int) -> int:
    """Expect `size` more bytes, and arrive. The thread's offer becomes the state from before."""
    if count < 1 or count > MBARRIER_LIMIT:
        return fail(thread, Problem.BAD_COUNT, WRITES, count)
    if count > barrier.pending:
        return fail(thread, Problem.EXTRA_ARRIVAL, WRITES, barrier.pending)
    thread.offer = barrier.pending << 32 | barrier.phase & LOW_HALF
    if thread.run.checks:
        publish(thread, barrier.arrived)
    barrier.expected -= dropped
    barrier.pending -= count
    return expect_bytes(thread, barrier, size)


@native
def arrive_after_copies(thread: Thread, barrier: Mbarrier, adds_one: int) -> int:
    """The thread's `cp.async`s land at once, and a ticket keeps everyone off them until the phase is over."""
    ticket = issue(thread, LOAD, barrier.number)
    while thread.landed < thread.issued:
        copy = thread.copies.nth(thread.landed % MAX_COPIES)
        if not land_oldest(thread):
            return 0
        if thread.run.checks and copy.size == 16:
            thread.block.chunks.nth(thread.location // 16).write = ticket
    barrier.pending += adds_one
    return arrive_at_mbarrier(thread, barrier, 1, 0, 0)


@native
def is_phase_over(thread: Thread) -> bool:
    return (thread.awaited.phase ^ thread.parity) & 1 != 0


@native
def acquire_phase(thread: Thread) -> bool:
    """Whether the awaited phase is over. If so, the thread has seen all that its arrivals had."""
    if not is_phase_over(thread):
        return False
    if thread.run.checks:
        merge(thread.clock, thread.awaited.completed, BLOCK, thread.run.clock_size)
    return True

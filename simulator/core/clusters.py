"""Clusters: their barrier, and the rule that a block's shared memory outlasts all use of it."""

from __future__ import annotations

from ..native.subset import native
from .clocks import author_of, follows, merge, publish
from .faults import fail
from .mbarriers import complete_phase
from .state import BLOCK, EXITED, LOAD, SOURCE_READ, STORE, TIME_SHIFT, Block, Problem, Run, Thread
from .tickets import has_ended, oldest_ticket, ticket_of


@native
def arrive_at_cluster(thread: Thread) -> int:
    run = thread.run
    if thread.cluster_arrivals != thread.cluster_waits:
        return fail(thread, Problem.UNPAIRED_CLUSTER_BARRIER, 0, 0)
    thread.cluster_arrivals += 1
    run.cluster_barrier.pending = 1
    run.changes += 1
    if run.checks:
        publish(thread, run.cluster_barrier.arrived)
    return 1


@native
def await_cluster(thread: Thread) -> int:
    if thread.cluster_arrivals == thread.cluster_waits:
        return fail(thread, Problem.UNPAIRED_CLUSTER_BARRIER, 0, 0)
    thread.awaited = thread.run.cluster_barrier
    thread.parity = thread.cluster_waits
    thread.cluster_waits += 1
    return 1


@native
def release_cluster(run: Run) -> bool:
    """Complete the barrier's phase, if every thread has arrived or exited."""
    barrier = run.cluster_barrier
    if not barrier.pending:
        return False
    for index in range(run.thread_count):
        if run.threads.nth(index).state != EXITED and run.threads.nth(index).cluster_arrivals <= barrier.phase:
            return False
    for index in range(run.thread_count):
        if run.checks and run.threads.nth(index).cluster_arrivals <= barrier.phase:
            publish(run.threads.nth(index), barrier.arrived)
    complete_phase(run.threads, barrier)
    return True


@native
def check_exit(run: Run, block: Block) -> int:
    """A block's last thread has exited. Some thread of it must have seen the end of every use of its memory."""
    last = block.threads
    for index in range(1, run.block_threads):
        merge(last.clock, last.nth(index).clock, BLOCK, run.clock_size)
    for warp in range(run.thread_count // 32):
        visit = block.visits[warp]
        if visit >> TIME_SHIFT >= run.block_time and not follows(last, visit):
            return fail(last, Problem.EXIT_BEFORE_VISIT, 0, visit)
    for number in range(oldest_ticket(run), run.last_ticket + 1):
        ticket = ticket_of(run, number)
        is_loading = ticket.kind == LOAD and run.mbarriers.nth(ticket.group).owner.address == block.address
        is_storing = ticket.kind == STORE and run.threads.nth(author_of(ticket.stamp)).block.address == block.address
        if (is_loading and not has_ended(last, number)) or (is_storing and not ticket.waits[SOURCE_READ]):
            return fail(last, Problem.EXIT_BEFORE_COPY, 0, number)
    return 1

"""Asynchronous operations take effect at once here. Each leaves a ticket, which says who may rely on its having ended.

A load ends for those who have seen a later phase of its mbarrier complete. A store or a product ends for those who are
ordered after the wait for its group.
"""

from __future__ import annotations

from ..native.subset import native
from .clocks import advance, author_of, follows, stamp_of
from .state import LOAD, PHASE_CLOCKS, PRODUCT, SOURCE_READ, STORE, TICKETS, TIME_SHIFT, Groups, Run, Thread, Ticket


@native
def ticket_of(run: Run, number: int) -> Ticket:
    return run.tickets.nth(number % TICKETS)


@native
def oldest_ticket(run: Run) -> int:
    """Earlier ones are another cluster's, or so old that they are taken to have ended."""
    return max(run.first_ticket, run.last_ticket - TICKETS + 1)


@native
def issue(thread: Thread, kind: int, group: int) -> int:
    """The number of a new ticket. A load's group is its mbarrier's number."""
    run = thread.run
    run.last_ticket += 1
    advance(run)
    ticket = ticket_of(run, run.last_ticket)
    ticket.kind = kind
    ticket.stamp = stamp_of(thread)
    ticket.group = group
    for index in range(4):
        ticket.waits[index] = 0
    return run.last_ticket


@native
def follows_wait(thread: Thread, wait: int) -> bool:
    return wait != 0 and follows(thread, wait)


@native
def has_ended(thread: Thread, number: int) -> bool:
    """Whether a thread knows that an operation has finished with shared memory."""
    run = thread.run
    if number < oldest_ticket(run):
        return True
    ticket = ticket_of(run, number)
    if ticket.kind == LOAD:
        return ticket.stamp >> TIME_SHIFT < thread.clock[run.phases + ticket.group % PHASE_CLOCKS]
    if ticket.kind == STORE:
        return follows_wait(thread, ticket.waits[SOURCE_READ])
    for warp in range(4):  # A product is one operation, so any of its warps can vouch for it.
        wait = ticket.waits[warp]
        if follows_wait(thread, wait) or (wait and author_of(wait) // 32 == thread.index // 32):
            return True
    return False


@native
def ticket_at(run: Run, time: int) -> int:
    """The number of the last ticket that was issued by some time, or 0."""
    low = oldest_ticket(run) - 1
    high = run.last_ticket + 1
    while high - low > 1:
        middle = (low + high) // 2
        if ticket_of(run, middle).stamp >> TIME_SHIFT <= time:
            low = middle
        else:
            high = middle
    return low if low >= oldest_ticket(run) else 0


@native
def end_groups(thread: Thread, groups: Groups, groups_left: int, kind: int, wait: int) -> None:
    """Wait for all but the latest committed groups. `wait` says which of each ticket's waits this is."""
    run = thread.run
    groups.ended = max(groups.ended, groups.committed - groups_left)
    if kind == PRODUCT and thread.index % 32:
        return  # The first lane stands for its warp.
    issuer = thread.index - 32 * wait if kind == PRODUCT else thread.index
    number = max(groups.next_ticket, oldest_ticket(run))
    while number <= run.last_ticket:
        ticket = ticket_of(run, number)
        if ticket.kind == kind and author_of(ticket.stamp) == issuer:
            if ticket.group >= groups.ended:
                break
            ticket.waits[wait] = stamp_of(thread)
        number += 1
    groups.next_ticket = number

"""The words for faults of mbarriers, TMA, wgmma and clusters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .core.state import (
    ACCUMULATES,
    AT_CLUSTER,
    AT_MBARRIER,
    AT_REGISTER_POOL,
    AT_WARPGROUP,
    EXITED,
    GLOBAL,
    LOAD,
    MARK_KIND_MASK,
    MBARRIER_LIMIT,
    MBARRIERS,
    PRODUCT,
    SITE_MASK,
    SITE_SHIFT,
    SOURCE_READ,
    TICKETS,
    WARPGROUP,
    Fault,
    Problem,
    Thread,
    Ticket,
)

if TYPE_CHECKING:
    from .reports import Reporter

Explanation = tuple[str] | tuple[str, tuple[int, str]]  # A message, and perhaps a note at another instruction.

_MESSAGES = {
    Problem.NO_MBARRIER: "{opcode} needs an mbarrier in shared memory, but none is initialised {where}",
    Problem.FOREIGN_MBARRIER: "the destination of {opcode} and its mbarrier are in different blocks",
    Problem.TOO_MANY_MBARRIERS: f"the simulator has room for {MBARRIERS} mbarriers in a cluster",
    Problem.BAD_COUNT: f"an mbarrier counts 1 to {MBARRIER_LIMIT} arrivals and at most as many bytes, not {{other}}",
    Problem.EXTRA_ARRIVAL: "race between phases: more arrivals than the {other} that the mbarrier {where} lacks",
    Problem.BAD_BULK_SIZE: "{opcode} copies a multiple of 16 bytes, not {other}",
    Problem.NO_TENSOR_MAP: "{opcode} needs the generic address of a tensor map, in a parameter or in global memory",
    Problem.WRONG_RANK: "{opcode} has a tensor map of rank {other}",
    Problem.MISALIGNED_CORNER: "misaligned box: it starts {other} bytes into a row, which is no multiple of 16",
    Problem.NEGATIVE_CORNER: "a box that is stored cannot start before its tensor, but it has the coordinate {other}",
    Problem.BAD_MULTICAST: "the multicast mask {other:#b} must be a choice among the cluster's {blocks} blocks",
    Problem.BAD_RANK: "{opcode} names the block of rank {other}, but the cluster has {blocks}",
    Problem.FOREIGN_ADDRESS: "{opcode} reaches only its own block's shared memory, but the address is {where}",
    Problem.BLOCK_EXITED: "race with a block's exit: {opcode} reaches {where}, which has exited",
    Problem.UNPAIRED_CLUSTER_BARRIER: "a thread must arrive at the cluster's barrier and wait at it in turn",
    Problem.UNEQUAL_DESCRIPTORS: "the threads of a warpgroup give {opcode} different descriptors",
    Problem.BAD_REGISTER_COUNT: "{opcode} takes a multiple of 8 from 24 to 256, not {other}",
    Problem.WRONG_WAY: "{opcode} goes the wrong way from the {other} registers that each thread has",
}


def explain(reporter: Reporter, fault: Fault, access: str, opcode: str) -> Explanation:
    run, problem, where = reporter.run, Problem(fault.problem), reporter.where(fault)
    match problem:
        case Problem.IN_FLIGHT:
            ticket = run.tickets.nth(fault.other % TICKETS)
            site, who, _ = reporter.stamped(ticket.stamp)
            what = "a wgmma" if ticket.kind == PRODUCT else "an asynchronous copy"
            note = f"{who} started it here, and {_lack(reporter, ticket, fault.space == GLOBAL)}"
            return f"race with {what}: {access}, {where}", (site, note)
        case Problem.NO_PROXY_FENCE:
            site, who, _ = reporter.stamped(fault.other)
            note = f"{who} wrote it here, and no `fence.proxy.async` comes between them"
            return f"missing proxy fence: asynchronous {access}, {where}", (site, note)
        case Problem.REGISTER_IN_FLIGHT:
            role = "an accumulator" if fault.other & MARK_KIND_MASK == ACCUMULATES else "a part of A"
            note = fault.other >> SITE_SHIFT & SITE_MASK, "it is here, and no `wgmma.wait_group` has covered it"
            return f"race with a wgmma: `{opcode}` uses a register that is {role} of one in flight", note
        case Problem.NO_PRODUCT_FENCE if fault.other:
            note = fault.other >> SITE_SHIFT & SITE_MASK, "the register was used here"
            return "missing `wgmma.fence` between another use of a register and this wgmma", note
        case Problem.NO_PRODUCT_FENCE:
            return ("missing `wgmma.fence` before the first wgmma",)
        case Problem.EARLY_MBARRIER:
            site, who, _ = reporter.stamped(fault.other)
            note = f"{who} initialised it here; no barrier comes between them"
            return f"data race: use of the mbarrier {where}, against its initialisation", (site, note)
        case Problem.EXIT_BEFORE_VISIT:
            site, who, _ = reporter.stamped(fault.other)
            note = f"{who} uses it here; a barrier of the cluster before the exit would order them"
            return "race with a block's exit: another block may still use its shared memory", (site, note)
        case Problem.EXIT_BEFORE_COPY:
            ticket = run.tickets.nth(fault.other % TICKETS)
            site, who, _ = reporter.stamped(ticket.stamp)
            note = f"{who} started it here, and {_lack(reporter, ticket, False)}"
            return "race with a block's exit: an asynchronous copy may still use its shared memory", (site, note)
        case Problem.SPLIT_WARPGROUP:
            message = f"divergence: `{opcode}` needs all {WARPGROUP} threads of a warpgroup"
            other = run.threads.nth(fault.other)
            if fault.other - run.threads.nth(fault.thread).block.threads.index >= run.block_threads:
                return (f"{message}, but the block has {run.block_threads} threads",)
            doing = "exited" if other.state == EXITED else "waits"
            return message, (other.pc.site, f"{reporter.name(fault.other)} {doing} here")
        case _:
            facts = {"opcode": f"`{opcode}`", "where": where, "other": fault.other, "blocks": run.cluster_size}
            return (_MESSAGES[problem].format(**facts),)


def _lack(reporter: Reporter, ticket: Ticket, needs_writes: bool) -> str:
    if ticket.kind == LOAD:
        barrier = reporter.run.mbarriers.nth(ticket.group)
        where = reporter.where_shared(barrier.host - barrier.owner.shared, barrier.owner)
        return f"no wait for its phase of the mbarrier {where} comes between them"
    if ticket.kind == PRODUCT:
        return "no `wgmma.wait_group` that covers it comes between them"
    only_read = ", without `.read`," if needs_writes and ticket.waits[SOURCE_READ] else ""
    return f"no `cp.async.bulk.wait_group`{only_read} that covers it comes between them"


def waiting(reporter: Reporter, thread: Thread) -> str | None:
    """What a thread waits for, if that is one of Hopper's."""
    if thread.state == AT_MBARRIER:
        barrier = thread.awaited
        where = reporter.where_shared(barrier.host - barrier.owner.shared, barrier.owner)
        lacks = f"{barrier.pending} of {barrier.expected} arrivals" + f" and {barrier.bytes} bytes" * bool(
            barrier.bytes
        )
        return f"waiting here for phase {barrier.phase} of the mbarrier {where}, which lacks {lacks}"
    if thread.state == AT_REGISTER_POOL:
        return (
            f"waiting here for more registers than the {thread.block.spare_registers} a thread that the block has spare"
        )
    return {AT_CLUSTER: "waiting here for the cluster", AT_WARPGROUP: "waiting here for the rest of a warpgroup"}.get(
        thread.state
    )

"""The barriers of a block. As on a GPU, a warp arrives when all its lanes that have not exited do."""

from __future__ import annotations

from ..native.subset import invoke, native
from .clocks import advance, merge
from .faults import fail
from .state import (
    AT_BARRIER,
    BARRIERS,
    BLOCK,
    COUNTED_AT_BARRIER,
    EXITED,
    NEEDS_ALL,
    PASSES_ON,
    RUNNABLE,
    SAME_INSTRUCTION,
    WARPS,
    Barrier,
    Block,
    Problem,
    Run,
    Thread,
)


@native
def finish_wait(thread: Thread) -> None:
    thread.state = RUNNABLE
    invoke(thread.finish, thread.address, thread.registers.address, thread.pc.address)


@native
def clock_end(run: Run, barrier: Barrier) -> int:
    """After a barrier for all the threads there are, one time says what each warp's would."""
    return run.clock_size if barrier.expected_threads or run.is_asynchronous else WARPS


@native
def arrive(warp: Thread, lanes: int) -> bool:
    """Count a warp at the barrier where these lanes wait, unless they wait at different ones."""
    run = warp.run
    first = warp
    for lane in range(32):
        if lanes >> lane & 1:
            if first.state != AT_BARRIER:
                first = warp.nth(lane)
            if warp.nth(lane).barrier != first.barrier:
                return False
    if first.barrier >= BARRIERS or first.expected_threads % 32:
        return fail(first, Problem.BAD_BARRIER, 0, 0) != 0
    barrier = warp.block.barriers.nth(first.barrier)
    place = first.pc.address
    barrier.warps += 1
    barrier.expected_threads = first.expected_threads
    barrier.clock[WARPS + warp.index // 32] = advance(run)
    for lane in range(32):
        if lanes >> lane & 1:
            thread = warp.nth(lane)
            if run.checks and thread.manner & SAME_INSTRUCTION and thread.pc.address != place:
                return fail(first, Problem.DIVERGENCE, 0, thread.index) != 0
            merge(barrier.clock, thread.clock, BLOCK, clock_end(run, barrier))
            barrier.threads += 1
            barrier.votes += thread.offer
            thread.state = COUNTED_AT_BARRIER
            if thread.manner & PASSES_ON:
                finish_wait(thread)
    release(run, warp.block, first.barrier)
    return True


@native
def check_whole_block_came(run: Run, first: Thread) -> None:
    for index in range(run.block_threads):
        thread = first.block.threads.nth(index)
        if thread.state == EXITED:
            if thread.has_written or first.manner & NEEDS_ALL:
                fail(first, Problem.SKIPPED_BARRIER, 0, thread.index)
        elif thread.manner & SAME_INSTRUCTION and thread.pc.address != first.pc.address:
            fail(first, Problem.DIVERGENCE, 0, thread.index)


@native
def release(run: Run, block: Block, number: int) -> bool:
    """Let a barrier's threads go on, if enough have come."""
    barrier = block.barriers.nth(number)
    is_for_block = not barrier.expected_threads
    if not barrier.warps or barrier.warps < (block.live_warps if is_for_block else barrier.expected_threads // 32):
        return False
    if is_for_block and run.cluster_size == 1:
        barrier.clock[BLOCK] = advance(run)
    needs_check = is_for_block and run.checks
    for index in range(run.block_threads):
        thread = block.threads.nth(index)
        if thread.state == COUNTED_AT_BARRIER and thread.barrier == number:
            if needs_check:
                needs_check = False
                check_whole_block_came(run, thread)
            if run.fault.problem:
                return False
            merge(thread.clock, barrier.clock, BLOCK, clock_end(run, barrier))
            thread.has_written = 0
            thread.offer = barrier.votes
            thread.group = barrier.threads
            finish_wait(thread)
    reset(run, barrier)
    return True


@native
def reset(run: Run, barrier: Barrier) -> None:
    barrier.warps = barrier.threads = barrier.votes = 0
    for index in range(BLOCK, run.clock_size):
        barrier.clock[index] = 0

"""Run the clusters of a grid one after another, and the threads of a cluster in turns. Most clusters are one block.

A thread runs until it waits, exits, makes a strong access or has used its fuel, so one that spins lets the others on.
"""

from __future__ import annotations

from ..native.structs import WORD
from ..native.subset import copy_bytes, fill_bytes, invoke, native
from .barriers import arrive, finish_wait, release, reset
from .clocks import advance, order_lanes
from .clusters import check_exit, release_cluster
from .faults import fail
from .mbarriers import clear_mbarrier, is_phase_over
from .state import (
    ALL_LANES,
    AT_BARRIER,
    AT_CLUSTER,
    AT_MBARRIER,
    AT_MEETING,
    BARRIERS,
    BLOCK_ID,
    CLUSTER_COUNT,
    CLUSTER_ID,
    CLUSTER_SHAPE,
    EXITED,
    GRID,
    GRID_FENCE,
    ORDERS_MEMORY,
    PLACE_IN_CLUSTER,
    RUNNABLE,
    SAME_INSTRUCTION,
    TAKES_WHO_COMES,
    TIMED_BLOCKS,
    WARPGROUP,
    Block,
    Problem,
    Run,
    Thread,
)
from .warpgroups import meet_warpgroup

FINISHED, PAUSED, STUCK, FAILED = range(4)

_FUEL = 256
_TURN_COST = 16  # In iterations, so that a slow loop of polls reaches the limit as soon as a quick one.
_TURNS_PER_WARP = 64  # While it gets on, a warp keeps the CPU, and its registers stay in the cache.
_ITERATIONS_PER_PAUSE = 1 << 19
_TIME_OUTS_PER_LOOK, _PAUSES_PER_LOOK = 1024, 4  # Python needs several pauses in a row to see a state come back.
_HOPPER_STATE_BYTES = Thread.FIELDS["clock"].offset - Thread.FIELDS["cluster_arrivals"].offset


@native
def start_block(run: Run, block: Block) -> None:
    block.live_warps = (run.block_threads + 31) // 32
    block.spare_registers = 0
    for warpgroup in range(8):
        block.register_counts[warpgroup] = run.register_count
    for number in range(BARRIERS):
        reset(run, block.barriers.nth(number))
    first = block.threads.stack
    rest = run.cluster
    for axis in range(3):
        first[CLUSTER_ID + axis] = rest % first[CLUSTER_COUNT + axis]
        first[BLOCK_ID + axis] = first[CLUSTER_ID + axis] * first[CLUSTER_SHAPE + axis] + first[PLACE_IN_CLUSTER + axis]
        rest //= first[CLUSTER_COUNT + axis]
    for index in range(block.live_warps * 32):
        thread = block.threads.nth(index)
        thread.state = RUNNABLE if index < run.block_threads else EXITED
        thread.pc = run.callees.start
        thread.registers = thread.stack
        thread.local_end = run.callees.local_bytes
        thread.has_written = thread.issued = thread.landed = thread.committed = 0
        if run.is_asynchronous:
            fill_bytes(thread.clock.address - _HOPPER_STATE_BYTES, 0, _HOPPER_STATE_BYTES)
        thread.clock[GRID] = run.launch_time
        thread.clock[GRID_FENCE] = 0
        copy_bytes(thread.stack.nth(BLOCK_ID).address, first.nth(BLOCK_ID).address, 6 * WORD)


@native
def start_cluster(run: Run) -> None:
    run.block_time = run.block_times[run.cluster % TIMED_BLOCKS] = advance(run)
    run.iterations += run.thread_count
    run.live_blocks = run.cluster_size
    run.first_ticket = run.last_ticket + 1
    run.mbarrier_count = run.time_outs = 0
    run.clock_size = run.phases
    if run.is_asynchronous:
        clear_mbarrier(run.cluster_barrier, 0)
    for rank in range(run.cluster_size):
        start_block(run, run.blocks.nth(rank))


@native
def lanes_in(warp: Thread, state: int) -> int:
    lanes = 0
    for lane in range(32):
        lanes |= (warp.nth(lane).state == state) << lane
    return lanes


@native
def meet(warp: Thread, host: Thread, live: int) -> bool:
    """Complete the instruction at which a lane waits, if the rest of its mask has come."""
    if not host.mask >> host.index % 32 & 1:
        return fail(host, Problem.NOT_IN_MASK, 0, 0) != 0
    group = 0
    for lane in range(32):
        guest = warp.nth(lane)
        is_there = guest.state == AT_MEETING and guest.finish == host.finish and guest.mask == host.mask
        if is_there and (not host.manner & SAME_INSTRUCTION or guest.pc.address == host.pc.address):
            group |= 1 << lane
    group &= host.mask
    if host.mask & live & ~group and not host.manner & TAKES_WHO_COMES:
        return False
    if host.manner & ORDERS_MEMORY and warp.run.checks:
        order_lanes(warp, group | host.mask & ~live)
    for lane in range(32):
        if group >> lane & 1:
            warp.nth(lane).group = group
            finish_wait(warp.nth(lane))
    return True


@native
def run_warp(warp: Thread) -> bool:
    """Give each lane a turn, then complete what they wait for. Tells whether anything happened."""
    run = warp.run
    has_run = False
    for lane in range(32):
        thread = warp.nth(lane)
        if thread.state in (AT_MBARRIER, AT_CLUSTER) and is_phase_over(thread):
            finish_wait(thread)
        if thread.state == RUNNABLE:
            has_run = True
            thread.fuel = _FUEL
            invoke(thread.pc.handler, thread.address, thread.registers.address, thread.pc.address)
            run.iterations += _FUEL - thread.fuel + (_TURN_COST if thread.state == RUNNABLE else 0)
            if run.fault.problem:
                return False
    if not has_run:
        return False
    live = ALL_LANES & ~lanes_in(warp, EXITED)
    if not live:
        warp.block.live_warps -= 1
        if not warp.block.live_warps:
            run.live_blocks -= 1
            if run.checks and run.is_asynchronous:
                check_exit(run, warp.block)
    elif lanes_in(warp, AT_BARRIER) == live:
        arrive(warp, live)
    else:
        for lane in range(32):
            while warp.nth(lane).state == AT_MEETING and meet(warp, warp.nth(lane), live):
                continue  # Some instructions wait twice.
    return True


@native
def run_block(run: Run, block: Block) -> bool:
    has_moved = False
    for index in range((run.block_threads + 31) // 32):
        turns = 0
        while turns < _TURNS_PER_WARP and not run.fault.problem and run_warp(block.threads.nth(index * 32)):
            turns += 1
            has_moved = True
    for number in range(BARRIERS):  # Warps that have exited may have been all that a barrier lacked.
        if not run.fault.problem and release(run, block, number):
            has_moved = True
    for index in range((run.block_threads + WARPGROUP - 1) // WARPGROUP if run.is_asynchronous else 0):
        if not run.fault.problem and meet_warpgroup(block.threads.nth(index * WARPGROUP)):
            has_moved = True
    return has_moved


@native
def run_round(run: Run) -> bool:
    has_moved = False
    for rank in range(run.cluster_size):
        if run_block(run, run.blocks.nth(rank)):
            has_moved = True
    return (run.is_asynchronous and release_cluster(run)) or has_moved


@native
def waits_for_mbarrier(run: Run, times_out: int) -> bool:
    """Whether any thread is in a `try_wait`. If those time out they give false, so their threads can do other work."""
    found = False
    for index in range(run.thread_count if run.live_blocks and run.mbarrier_count else 0):
        if run.threads.nth(index).state == AT_MBARRIER:
            found = True
            if times_out:
                finish_wait(run.threads.nth(index))
    return found


@native
def run_grid(run: Run) -> int:
    """Go on with a launch. It pauses for host calls, and now and then so that Python can look for endless loops."""
    pause_at = run.iterations + _ITERATIONS_PER_PAUSE
    waits_for_mbarrier(run, True)
    while run.cluster < run.cluster_count:
        if not run.live_blocks:
            start_cluster(run)
        has_moved = run_round(run)
        if run.fault.problem or (run.suspicion.problem and not run.live_blocks):
            return FAILED
        if not run.live_blocks:
            run.cluster += 1
        if run.host_calls or run.iterations >= pause_at:
            return PAUSED
        if not has_moved:
            if not waits_for_mbarrier(run, False):
                return STUCK
            run.time_outs += 1
            run.iterations += run.thread_count
            if run.time_outs % _TIME_OUTS_PER_LOOK <= _PAUSES_PER_LOOK:
                return PAUSED
            waits_for_mbarrier(run, True)
    return FINISHED

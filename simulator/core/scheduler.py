"""Run the blocks of a grid one after another, and the threads of a block in turns.

A thread runs until it waits, exits, makes a strong access or has used its fuel, so one that spins lets the others on.
"""

from __future__ import annotations

from ..native.subset import invoke, native
from .barriers import arrive, finish_wait, release, reset
from .faults import fail
from .races import advance, order_lanes
from .state import (
    ALL_LANES,
    AT_BARRIER,
    AT_MEETING,
    BARRIERS,
    EXITED,
    FIRST_SPECIAL,
    GRID,
    GRID_FENCE,
    ORDERS_MEMORY,
    RUNNABLE,
    SAME_INSTRUCTION,
    TAKES_WHO_COMES,
    TIMED_BLOCKS,
    Problem,
    Run,
    Thread,
)

FINISHED, PAUSED, STUCK, FAILED = range(4)

_FUEL = 256
_TURN_COST = 16  # In iterations, so that a slow loop of polls reaches the limit as soon as a quick one.
_TURNS_PER_WARP = 64  # While it gets on, a warp keeps the CPU, and its registers stay in the cache.
_ITERATIONS_PER_PAUSE = 1 << 19


@native
def start_block(run: Run) -> None:
    run.block_time = run.block_times[run.block % TIMED_BLOCKS] = advance(run)
    run.live_warps = (run.thread_count + 31) // 32
    run.iterations += run.thread_count
    for number in range(BARRIERS):
        reset(run.barriers.nth(number))
    columns = run.threads.stack[FIRST_SPECIAL + 3]
    rows = run.threads.stack[FIRST_SPECIAL + 4]
    x = run.block % columns
    y = run.block // columns % rows
    z = run.block // columns // rows
    for index in range(run.live_warps * 32):
        thread = run.threads.nth(index)
        thread.state = EXITED
        if index < run.thread_count:
            thread.state = RUNNABLE
            thread.pc = run.callees.start
            thread.registers = thread.stack
            thread.local_end = run.callees.local_bytes
            thread.has_written = thread.issued = thread.landed = thread.committed = 0
            thread.clock[GRID] = run.launch_time
            thread.clock[GRID_FENCE] = 0
            thread.stack[FIRST_SPECIAL] = x
            thread.stack[FIRST_SPECIAL + 1] = y
            thread.stack[FIRST_SPECIAL + 2] = z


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
        run.live_warps -= 1
    elif lanes_in(warp, AT_BARRIER) == live:
        arrive(warp, live)
    else:
        for lane in range(32):
            while warp.nth(lane).state == AT_MEETING and meet(warp, warp.nth(lane), live):
                continue  # Some instructions wait twice.
    return True


@native
def run_round(run: Run) -> bool:
    has_moved = False
    for index in range((run.thread_count + 31) // 32):
        turns = 0
        while turns < _TURNS_PER_WARP and not run.fault.problem and run_warp(run.threads.nth(index * 32)):
            turns += 1
            has_moved = True
    for number in range(BARRIERS):  # Warps that have exited may have been all that a barrier lacked.
        if not run.fault.problem and release(run, number):
            has_moved = True
    return has_moved


@native
def run_grid(run: Run) -> int:
    """Go on with a launch. It pauses for host calls, and now and then so that Python can look for endless loops."""
    pause_at = run.iterations + _ITERATIONS_PER_PAUSE
    while run.block < run.block_count:
        if not run.live_warps:
            start_block(run)
        has_moved = run_round(run)
        if run.fault.problem or (run.suspicion.problem and not run.live_warps):
            return FAILED
        if not run.live_warps:
            run.block += 1
        if run.host_calls or run.iterations >= pause_at:
            return PAUSED
        if not has_moved:
            return STUCK
    return FINISHED

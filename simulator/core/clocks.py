"""Happens-before. An access leaves a stamp, and each thread has a clock that says which stamps it has seen.

Fences order more here than on a GPU: whoever acquires one has seen all that any thread did before it. So a race can be
missed in a kernel with fences, but none is made up.
"""

from __future__ import annotations

from ..native.structs import Words
from ..native.subset import native
from .state import (
    ALL_LANES,
    BLOCK,
    BLOCK_FENCE,
    GRID,
    GRID_FENCE,
    LANES,
    READS,
    RELEASES,
    SITE_MASK,
    SITE_SHIFT,
    THREAD_MASK,
    THREAD_SHIFT,
    TIME_SHIFT,
    WARPS,
    WRITES,
    Run,
    Thread,
)


@native
def advance(run: Run) -> int:
    run.now += 1
    return run.now


@native
def stamp_of(thread: Thread) -> int:
    return thread.run.now << TIME_SHIFT | thread.index << THREAD_SHIFT | (thread.pc.site & SITE_MASK) << SITE_SHIFT


@native
def author_of(stamp: int) -> int:
    return stamp >> THREAD_SHIFT & THREAD_MASK


@native
def follows(thread: Thread, stamp: int) -> bool:
    """Whether what a thread does now is ordered after a stamp of its own cluster."""
    time = stamp >> TIME_SHIFT
    other = author_of(stamp)
    if time < thread.clock[BLOCK] or other == thread.index or time < thread.clock[WARPS + other // 32]:
        return True
    return other // 32 == thread.index // 32 and time < thread.clock[LANES + other % 32]


@native
def merge(clock: Words, other: Words, start: int, end: int) -> None:
    for index in range(start, end):
        clock[index] = max(clock[index], other[index])


@native
def publish(thread: Thread, clock: Words) -> None:
    """Add to a barrier's clock what a thread has seen, and all that its warp has done."""
    merge(clock, thread.clock, BLOCK, thread.run.clock_size)
    clock[WARPS + thread.index // 32] = advance(thread.run)


@native
def order_lanes(warp: Thread, group: int) -> None:
    """After this, each of these lanes has seen what the others did and saw."""
    merged = warp.run.merged
    size = warp.run.clock_size
    now = advance(warp.run)
    for index in range(size):
        merged[index] = now if index < BLOCK and group >> index & 1 else 0
    start = LANES
    if group == ALL_LANES:
        start = BLOCK
        merged[WARPS + warp.index // 32] = now
    for lane in range(32):
        if group >> lane & 1:
            merge(merged, warp.nth(lane).clock, start, size)
    for lane in range(32):
        if group >> lane & 1:
            merge(warp.nth(lane).clock, merged, start, size)


@native
def fence(thread: Thread, spans_grid: int) -> None:
    run = thread.run
    thread.clock[BLOCK_FENCE] = advance(run)
    if spans_grid:
        thread.clock[GRID_FENCE] = run.now
    merge(run.fenced, thread.clock, run.proxied, run.clock_size)


@native
def pass_on_fences(thread: Thread, flags: int) -> None:
    """A strong write releases the fences that its thread has passed, and a strong read acquires them."""
    run = thread.run
    release = run.releases.nth(thread.location // 4 % RELEASES)
    if flags & READS:
        if release.block_fence > max(thread.clock[BLOCK], run.block_time):
            thread.clock[BLOCK] = release.block_fence
            merge(thread.clock, run.fenced, run.proxied, run.clock_size)
        thread.clock[GRID] = max(thread.clock[GRID], release.grid_fence)
    if flags & WRITES:
        release.block_fence = max(release.block_fence, thread.clock[BLOCK_FENCE])
        release.grid_fence = max(release.grid_fence, thread.clock[GRID_FENCE])


@native
def fence_proxy(thread: Thread) -> None:
    """Let TMA and wgmma see the ordinary writes that a thread has seen, and those of its warp."""
    run = thread.run
    clock = thread.clock
    for warp in range(run.phases - run.proxied):
        seen = advance(run) if warp == thread.index // 32 else max(clock[WARPS + warp], clock[BLOCK])
        clock[run.proxied + warp] = max(clock[run.proxied + warp], seen)

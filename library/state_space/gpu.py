"""The selective scan on a GPU. A block takes some channels of one sequence through time.

Channels alone would be too few threads, so neighbouring lanes share out one channel's state, and hold it in registers.
The tokens pass through shared memory a chunk at a time, so no step waits for global memory, and the ops that are fused
into a load or a store run once for each element.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang
from .batches import Sequence
from .recurrence import Recurrence, advance

_THREADS, _WARP = 128, 32
# A thread has this many elements of the state, or up to the second number once a whole warp shares one channel.
_ELEMENTS, _MOST_ELEMENTS = 4, 16
# A chunk has up to this many tokens, and this many elements of `b` or of `c`.
_CHUNK, _CHUNK_ELEMENTS = 32, 1024


def fits_in_registers(scan: Recurrence) -> bool:
    return isinstance(scan.size, int) and 0 < scan.size <= _WARP * _MOST_ELEMENTS


@dataclass(frozen=True)
class _Plan:
    lanes: int  # That share a channel.
    elements: int  # Of the state, in each of those.
    channels: int  # Of a block.
    chunk: int


def launch(scan: Recurrence) -> None:
    lanes = min(max(1 << (math.ceil(scan.size / _ELEMENTS) - 1).bit_length(), _THREADS // _WARP), _WARP)
    chunk = int(min(_CHUNK, _CHUNK_ELEMENTS // scan.size, max(lang.upper_bound(scan.batch.rows[-1]), 1)))
    plan = _Plan(lanes, math.ceil(scan.size / lanes), _THREADS // lanes, chunk)
    blocks = lang.ceildiv(scan.channels, plan.channels)
    lang.launch(_scan_block, scan, plan, blocks, grid_dim=scan.sequences * blocks, block_dim=_THREADS)


def _scan_block(scan: Recurrence, plan: _Plan, blocks: Any) -> None:
    number, block = lang.unravel(lang.block_idx.x, (scan.sequences, blocks))
    sequence, first = scan.batch.sequence(number), block * plan.channels
    own, lane = divmod(lang.thread_idx.x, plan.lanes)
    # Threads past the last channel repeat it, since all must come to the barriers and the shuffles.
    channel = min(first + own, scan.channels - 1)
    places = [turn * plan.lanes + lane for turn in lang.static_range(plan.elements)]
    state = [scan.state[number, min(n, scan.size - 1), channel] for n in places]
    rates = [scan.a[min(n, scan.size - 1), channel] for n in places]
    chunk = _Chunk(scan, plan, sequence, first)
    for start in range(0, sequence.length, plan.chunk):
        count = min(plan.chunk, sequence.length - start)
        chunk.load(start, count)
        lang.barrier()
        for time in range(count):
            state, total = chunk.step(time, channel - first, places, state, rates)
            for distance in lang.static_range(plan.lanes.bit_length() - 1):
                total += lang.shuffle_xor(total, 1 << distance)
            if lane == 0:
                chunk.out[time, own] = total
        lang.barrier()
        chunk.store(start, count)
    for n, element in zip(places, state, strict=True):
        if n < scan.size and first + own < scan.channels:
            scan.final[number, n, channel] = element


class _Chunk:
    """Some tokens of the block's channels, in shared memory."""

    def __init__(self, scan: Recurrence, plan: _Plan, sequence: Sequence, first: Any) -> None:
        self.scan, self.plan, self.sequence, self.first = scan, plan, sequence, first
        self.delta, self.drive, self.out = (lang.shared(scan.out.dtype, [plan.chunk, plan.channels]) for _ in "123")
        self.b, self.c = (lang.shared(scan.out.dtype, [plan.chunk, scan.size]) for _ in "bc")

    def load(self, start: Any, count: Any) -> None:
        scan = self.scan

        def load_channel(time: Any, i: Any) -> None:
            at = self.sequence.at(start + time, self.first + i)
            self.delta[time, i] = delta = scan.delta[at]
            self.drive[time, i] = delta * scan.x[at]

        def load_factors(time: Any, n: Any) -> None:
            at = self.sequence.at(start + time, n)
            self.b[time, n], self.c[time, n] = scan.b[at], scan.c[at]

        self._share_out(count, self.plan.channels, scan.channels - self.first, load_channel)
        self._share_out(count, scan.size, scan.size, load_factors)

    def step(self, time: Any, i: Any, places: list[Any], state: list[Any], rates: list[Any]) -> tuple[list[Any], Any]:
        """A thread's elements of the state after a token, and their part of its result."""
        delta, drive, size = self.delta[time, i], self.drive[time, i], self.scan.size
        after, total = list[Any](), lang.cast(0, self.out.dtype)
        for place, element, rate in zip(places, state, rates, strict=True):
            n = min(place, size - 1)
            after = [*after, advance(element, delta * rate, drive * self.b[time, n])]
            total = lang.select(place < size, lang.fma(after[-1], self.c[time, n], total), total)
        return after, total

    def store(self, start: Any, count: Any) -> None:
        def store_channel(time: Any, i: Any) -> None:
            self.scan.out[self.sequence.at(start + time, self.first + i)] = self.out[time, i]

        self._share_out(count, self.plan.channels, self.scan.channels - self.first, store_channel)

    def _share_out(self, count: Any, width: int, used: Any, visit: Callable[[Any, Any], None]) -> None:
        """Visit `count` rows of `width` elements, as far as they are used, with neighbouring threads along a row."""
        turns = math.ceil(self.plan.chunk * width / _THREADS)
        for turn in lang.unrolled_range(turns, by=turns):
            time, column = divmod(turn * _THREADS + lang.thread_idx.x, width)
            if time < count and column < used:
                visit(time, column)

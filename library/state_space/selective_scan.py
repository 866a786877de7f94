"""Mamba's selective scan. A task takes some channels of one sequence through time, with their state in L1."""

from __future__ import annotations

from typing import Any

from ...frontend.lang import api as lang
from . import gpu
from .batches import Batch
from .recurrence import Recurrence, advance

# Four cache lines of each row. With Mamba's 16 elements each, their state and their rates take 8 KiB.
_CHANNELS = 64


@lang.op("state_space.selective_scan")
def selective_scan(
    out: lang.Output,
    final: lang.Output,
    x: lang.Input,
    delta: lang.Input,
    a: lang.Input,
    b: lang.Input,
    c: lang.Input,
    state: lang.Input,
    offsets: list[lang.Input],
) -> None:
    """The kernel behind `ops.selective_scan`."""
    scan = Recurrence(out, final, x, delta, a, b, c, state, Batch.of(x, offsets))
    if lang.target().is_gpu and gpu.fits_in_registers(scan):
        gpu.launch(scan)
        return
    width = 1 if lang.target().is_gpu else _CHANNELS
    blocks = lang.ceildiv(scan.channels, width)
    for task in lang.parallel_range(scan.sequences * blocks):
        number, block = lang.unravel(task, (scan.sequences, blocks))
        _scan_channels(scan, number, block * width, width)


def _scan_channels(scan: Recurrence, number: Any, first: Any, width: int) -> None:
    sequence, count, dtype = scan.batch.sequence(number), min(width, scan.channels - first), scan.out.dtype
    # What is used many times is copied, so that the ops that are fused into its loads run only once.
    state, rates = lang.scratch(dtype, [scan.size, width]), lang.scratch(dtype, [scan.size, width])
    b, c = lang.scratch(dtype, [scan.size]), lang.scratch(dtype, [scan.size])
    for n in range(scan.size):
        for i in lang.vector_range(count):
            state[n, i], rates[n, i] = scan.state[number, n, first + i], scan.a[n, first + i]
    for time in range(sequence.length):
        for n in lang.vector_range(scan.size):
            b[n], c[n] = scan.b[sequence.at(time, n)], scan.c[sequence.at(time, n)]
        for i in lang.vector_range(count):
            at = sequence.at(time, first + i)
            delta, total = scan.delta[at], lang.cast(0, dtype)
            drive = delta * scan.x[at]
            for n in lang.unrolled_range(scan.size, by=4):
                state[n, i] = element = advance(state[n, i], delta * rates[n, i], drive * b[n])
                total = lang.fma(element, c[n], total)
            scan.out[at] = total
    for n in range(scan.size):
        for i in lang.vector_range(count):
            scan.final[number, n, first + i] = state[n, i]

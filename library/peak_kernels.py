"""Kernels that do one thing as fast as a machine can. Each takes its number of rounds at run time."""

from __future__ import annotations

from typing import Any

from ..base.dtypes import DType
from ..base.target import Target
from ..frontend.lang import api as lang
from ..ir.types import TensorType

STREAMS = 8  # Of loads on the CPU. A core's prefetchers need several to use all of its bandwidth.
GPU_BLOCK = 256
MMA_FLOPS = 2 * 16 * 8 * 16  # Of one instruction, for a whole warp.


def chains(target: Target) -> int:
    """Independent sums: enough to hide an instruction's latency, and few enough to stay in registers."""
    return 8 if target.is_gpu else target.vector_registers * 3 // 4


def _after_multiply_adds(x: Any, rounds: Any) -> Any:
    sums = [x + number for number in lang.static_range(chains(lang.target()))]
    for _ in range(rounds):
        sums = [lang.fma(each, x, each) for each in sums]
    return sum(sums)


@lang.op("multiply_add", shape=lambda x, rounds: x)
def multiply_add(out: lang.Output, x: lang.Input, rounds: lang.Input) -> None:
    """`x` has a row for each of the CPU's tasks, as wide as a vector. A GPU has a thread for each element."""
    if lang.target().is_gpu:
        lang.foreach(out, lambda index: _after_multiply_adds(x[index], rounds[0]))
    else:
        for task in lang.parallel_range(x.shape[0]):
            lanes = lang.lanes(lang.target().lanes(x.dtype.itemsize))
            out[task, lanes] = _after_multiply_adds(x[task, lanes], rounds[0])


@lang.kernel
def _multiply_matrices(out: lang.Output, x: lang.Input, rounds: lang.Input) -> None:
    at = lang.block_idx.x, lang.thread_idx.x
    pair, zeros = lang.splat(x[at], x.dtype, 2), lang.splat(0, DType.float32, 2)
    sums = [[zeros + number, zeros] for number in lang.static_range(chains(lang.target()))]
    for _ in range(rounds[0]):
        sums = [lang.intrinsics.mma([pair] * 4, [pair] * 2, each) for each in sums]
    out[at] = lang.reduce_lanes(sum(upper + lower for upper, lower in sums), lambda a, b: a + b)


@lang.op("multiply_matrices", shape=lambda x, rounds: x)
def multiply_matrices(out: lang.Output, x: lang.Input, rounds: lang.Input) -> None:
    """On the tensor cores, with a block for each row of `x`."""
    lang.launch(_multiply_matrices, out, x, rounds, grid_dim=x.shape[0], block_dim=GPU_BLOCK)


@lang.op("read", shape=lambda x, rounds: TensorType(x.dtype, x.shape[:1]))
def read(out: lang.Output, x: lang.Input, rounds: lang.Input) -> None:
    """On the CPU, each task sums its `x[task, stream, vector, lane]` in every round."""
    width = lang.target().lanes(x.dtype.itemsize)
    for task in lang.parallel_range(x.shape[0]):
        sums = [lang.splat(0, x.dtype, width)] * STREAMS
        for _ in range(rounds[0]):
            for vector in range(x.shape[2]):
                sums = [each + x[task, stream, vector, lang.lanes(width)] for stream, each in enumerate(sums)]
        out[task] = lang.reduce_lanes(sum(sums), lambda a, b: a + b)


@lang.op("copy", shape=lambda x: x)
def copy(out: lang.Output, x: lang.Input) -> None:
    lang.foreach(out, lambda index: x[index])


@lang.kernel
def dawdle(x: lang.InOut, rounds: int) -> None:
    """Keeps a GPU's stream busy for at least a nanosecond a round, without disturbing its caches."""
    value = x[0]
    for _ in range(rounds):
        value = lang.fma(value, value, value)
    x[0] = value

"""What a machine can do at best, measured on the threads that a model runs on."""

from __future__ import annotations

import math
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np

from ...base.arrays import aligned_zeros
from ...base.dtypes import DType
from ...base.limits import WARP_SIZE
from ...frontend.graph.graph import Graph
from ...ir.types import TensorType
from ...library import peak_kernels
from ...runtime.tensor import Tensor
from ..model import Model
from ..session import InferenceSession
from ..starting import target_of
from .kernel_times import kernel_seconds

_SHORTEST_SECONDS = 2e-3  # Of a trial, so that starting it costs next to nothing.
_TRIALS = 25
_MOST_ROUNDS = 2**26
_GPU_BLOCKS = 2**14  # Many waves of the largest GPU, so that the last one counts for little.
_SMALLEST_FOOTPRINT, _LARGEST_FOOTPRINT = 2**14, 2**29
_ROUNDS = TensorType(DType.int64, [1])


class Peaks:
    """Each peak is the best of several trials, and is measured when it is first asked for."""

    def __init__(self, session: InferenceSession) -> None:
        self._session, self._device = session, session.devices[0]
        self._target = target_of(self._device)
        self._reader: Model | None = None
        self.flop_rates: dict[DType, float] = {}
        self.bandwidths: dict[int, float] = {}  # By the footprint in bytes.

    def flop_rate(self, dtype: DType) -> float:
        """Of multiply-adds, which count as two. 16-bit floats use a GPU's tensor cores, and are widened on the CPU."""
        dtype = dtype if self._target.is_gpu else dtype.accumulator
        if dtype not in self.flop_rates:
            self.flop_rates[dtype] = self._measure_flop_rate(dtype)
        return self.flop_rates[dtype]

    def bandwidth(self, footprint: int) -> float:
        """Bytes a second from a block of about this size, and so from whichever of the CPU's caches holds that."""
        size = _LARGEST_FOOTPRINT if self._target.is_gpu else _rounded(footprint)
        if size not in self.bandwidths:
            self.bandwidths[size] = self._measure_copying(size) if self._target.is_gpu else self._measure_reading(size)
        return self.bandwidths[size]

    def _measure_flop_rate(self, dtype: DType) -> float:
        if self._target.is_gpu:
            shape = _GPU_BLOCKS, peak_kernels.GPU_BLOCK
        else:
            shape = self._session.num_threads, self._target.lanes(dtype.itemsize)
        is_narrow = dtype is not dtype.accumulator
        op = peak_kernels.multiply_matrices if is_narrow else peak_kernels.multiply_add
        flops = math.prod(shape) * peak_kernels.chains(self._target)
        flops *= peak_kernels.MMA_FLOPS // WARP_SIZE if is_narrow else 2
        value = 0.5 if is_narrow else 2.0**-40  # The sums neither overflow nor become subnormal.
        x = Tensor.from_numpy(np.full(shape, value, dtype.numpy)).to(self._device)
        return flops * _rounds_per_second(self._compile(op, TensorType(dtype, shape), _ROUNDS), x)

    def _measure_reading(self, size: int) -> float:
        tasks, streams, width = self._session.num_threads, peak_kernels.STREAMS, self._target.lanes(4)
        if self._reader is None:
            block = TensorType(DType.float32, [tasks, streams, "vectors", width])
            self._reader = self._compile(peak_kernels.read, block, _ROUNDS)
        vectors, page = max(size // (tasks * streams * width * 4), 1), mmap.PAGESIZE // (width * 4)
        if vectors >= page:  # Streams that lay whole pages apart would compete for the same sets of the caches.
            vectors -= vectors % page + page // streams
        x = aligned_zeros((tasks, streams, vectors, width), np.dtype(np.float32))
        x.fill(1)  # Untouched pages would all be the one page of zeros.
        return x.nbytes * _rounds_per_second(self._reader, Tensor.from_numpy(x))

    def _measure_copying(self, size: int) -> float:
        x = Tensor.from_numpy(np.ones(size // 4, np.float32)).to(self._device)
        return 2 * size / _best_seconds(self._compile(peak_kernels.copy, TensorType(x.dtype, x.shape)), [x], _TRIALS)

    def _compile(self, op: Callable[..., Any], *types: TensorType) -> Model:
        return self._session.load(Graph("peak", op, types))


def _rounded(footprint: int) -> int:
    """Down to one of a few sizes. The steps are finer where a block may just fit the last cache, or just not."""
    size = min(max(footprint, _SMALLEST_FOOTPRINT), _LARGEST_FOOTPRINT)
    step = 1 << (size.bit_length() - (3 if size >= 2**22 else 1))
    return size // step * step


def _rounds_per_second(model: Model, x: Tensor) -> float:
    rounds, seconds = np.ones(1, np.int64), 0.0
    for trials in (1, _TRIALS):  # One trial may have been long only because it was interrupted.
        while (seconds := _best_seconds(model, [x, rounds], trials)) < _SHORTEST_SECONDS and rounds[0] < _MOST_ROUNDS:
            rounds *= 2
    return int(rounds[0]) / seconds


def _best_seconds(model: Model, inputs: list[Any], trials: int) -> float:
    calls, _ = kernel_seconds(model, inputs, trials)
    return max(min(map(sum, calls)), 1e-9)

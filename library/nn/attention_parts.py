"""What the CPU's two attention kernels share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .sequences import Attention

CACHE_LINE = 64
# 2**f is within 1e-7 of 1 + f * (this polynomial) for f from -1/2 to 1/2.
_EXP2 = (0.6931470036506653, 0.24022242426872253, 0.05550733581185341, 0.009671512991189957, 0.001326472731307149)
# Adding this to a float32 rounds it to an integer, which is left in the low bits with the exponent's bias.
_ROUNDER = 1.5 * 2**23 + 127
_NO_WEIGHT = -88.0  # Its biased exponent is 0.


def weight_of(score: Any, peak: Any) -> Any:
    """`exp(score - peak)`, at half the cost of `lang.exp`, since it is at most 1 and need not be subnormal."""
    if score.dtype is not DType.float32:
        return lang.exp(score - peak)
    gap = score - peak
    gap = lang.select(gap < _NO_WEIGHT, _NO_WEIGHT, gap)
    rounded = lang.fma(gap, 1 / math.log(2), _ROUNDER)
    fraction = lang.fma(gap, 1 / math.log(2), _ROUNDER - rounded)
    power: Any = _EXP2[-1]
    for coefficient in (*_EXP2[-2::-1], 1):
        power = lang.fma(power, fraction, coefficient)
    return power * (rounded.bitcast(DType.int32) << 23).bitcast(DType.float32)


def higher(score: Any, peak: Any) -> Any:
    """One instruction, unlike `max`. A NaN is passed over here, and still reaches the result through its weight."""
    return lang.select(score > peak, score, peak)


def no_peak(dtype: DType) -> float:
    """The peak of no scores. It is finite, so that a score of -inf minus it is not NaN."""
    return float(np.finfo(dtype.numpy).min)


def padded(size: Any, unit: int) -> Any:
    return lang.ceildiv(size, unit) * unit


def zero_tile(rows: int, vectors: int, dtype: DType, lanes: int) -> list[list[Any]]:
    return [[lang.splat(0, dtype, lanes)] * vectors for _ in lang.static_range(rows)]


def plus_products(tile: list[list[Any]], down: Sequence[Any], across: Sequence[Any]) -> list[list[Any]]:
    """A register tile, with the product of each pair added."""
    return [[lang.fma(x, y, tile[i][j]) for j, y in enumerate(across)] for i, x in enumerate(down)]


def vector_at(x: lang.Ref, row: Sequence[Any], start: Any, dtype: DType) -> Any:
    """One register of a row, with zeros beyond the row's end."""
    lanes, size = lang.target().lanes(dtype.itemsize), x.shape[-1]
    columns = start + lang.lanes(lanes)
    if isinstance(size, int) and size % lanes == 0 and size > 0:
        return x[(*row, columns)].astype(dtype)
    return x[(*row, columns)].astype(dtype) if columns < size else lang.splat(0, dtype, lanes)


def prefetch(x: lang.Ref, row: Sequence[Any], start: Any = 0, count: int | None = None) -> None:
    """Ask for some of a row, by default all. Of a row of symbolic size, that is only its start."""
    size = count or x.shape[-1]
    for column in lang.static_range(0, size if isinstance(size, int) else 1, CACHE_LINE // x.dtype.itemsize):
        x.prefetch(*row, start + column)


class Pieces:
    """Numbers the pieces of work of all sequences, each of which has as many as its own lengths ask for."""

    def __init__(self, problem: Attention, pieces_of: Callable[[Any], Any]) -> None:
        self.batch, self.starts = problem.batch, lang.scratch(DType.int64, [problem.batch + 1])
        self.starts[0] = 0
        for number in range(self.batch):
            self.starts[number + 1] = self.starts[number] + pieces_of(problem.sequence(number))
        self.count = self.starts[self.batch]

    def find(self, piece: Any) -> tuple[Any, Any]:
        """The number of a piece's sequence, and the piece's place among that sequence's."""
        low, high = lang.cast(0, DType.int64), lang.cast(self.batch, DType.int64)
        while high - low > 1:
            middle = (low + high) >> 1
            is_before = self.starts[middle] <= piece
            low, high = lang.select(is_before, middle, low), lang.select(is_before, high, middle)
        return lang.opaque(low), lang.opaque(max(piece - self.starts[low], 0))

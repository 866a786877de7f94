"""A softmax that meets its scores one tile at a time, in registers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ....base.dtypes import DType
from ....frontend.lang import api as lang
from ..sequences import Attention
from .tiling import Tiling, each, fill


class OnlineSoftmax:
    """For each of a thread's rows: the largest score so far, the total of the weights, and the weighted values' sums.

    A weight is `exp(score - peak)`, so when the peak rises, the total and the sums fade to match.
    """

    def __init__(self, tiling: Tiling, dtype: DType) -> None:
        self._tiling = tiling
        self.peaks, self.totals = lang.local(dtype, [tiling.own_rows]), lang.local(dtype, [tiling.own_rows])
        self.sums = tiling.results(dtype)
        for i in each(tiling.own_rows):
            self.peaks[i], self.totals[i] = -math.inf, 0

    def turn_into_weights(self, scores: lang.Tile, rounded_to: DType | None = None) -> None:
        """Where the product will round the weights, a total of the rounded ones cancels much of that error."""
        rows, vectors = scores.shape
        for i in each(rows):
            largest = scores[i, 0]
            for j in each(vectors):
                largest = max(largest, scores[i, j])
            peak = max(self.peaks[i], self._over_the_row(lang.reduce_lanes(largest, lang.maximum), lang.maximum))
            fade, total = weight(self.peaks[i], peak), lang.splat(0, scores.dtype, self._tiling.score_lanes)
            for j in each(vectors):
                scores[i, j] = weight(scores[i, j], peak)
                total += scores[i, j] if rounded_to is None else scores[i, j].astype(rounded_to).astype(scores.dtype)
            self.peaks[i] = peak
            self.totals[i] = lang.fma(self.totals[i], fade, lang.reduce_lanes(total, operator.add))
            for j in each(self.sums.shape[1]):
                self.sums[i, j] *= fade

    def finish(self) -> None:
        """Until now, each lane's total was only of its own weights."""
        for i in each(self._tiling.own_rows):
            self.totals[i] = self._over_the_row(self.totals[i], operator.add)

    def means(self, problem: Attention) -> lang.Tile:
        """They are a tile of their own, since a long epilogue may take the one that it reads out of the registers."""
        means = self._tiling.results(self.sums.dtype)
        fill(means, lambda i, j: problem.mean(self.sums[i, j], self.totals[i]))
        return means

    def _over_the_row(self, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
        for bit in lang.static_range(self._tiling.across.bit_length() - 1):
            value = combine(value, lang.shuffle_xor(value, 1 << bit))
        return value


def weight(score: Any, peak: Any) -> Any:
    """`exp(score - peak)`, which is 0 while all scores are masked."""
    exponent = score - lang.select(peak == -math.inf, 0, peak)
    if exponent.dtype is DType.float32:
        return lang.intrinsics.fast_exp2(exponent * math.log2(math.e))
    return lang.exp(exponent)

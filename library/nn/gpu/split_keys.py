"""Decoding has too few queries to keep a GPU busy, so blocks share out their keys. A second launch joins them."""

from __future__ import annotations

import math
from typing import Any

from ....frontend.lang import api as lang
from ..sequences import Attention
from .blocks import Block
from .online_softmax import OnlineSoftmax
from .tiling import Tiling, each

_ENOUGH_WARPS = 1024  # For a large GPU to have all the reads on their way that its memory can serve.
_FEWEST_STEPS = 2  # Or else a split would store about as much as it reads.
_MOST_SPLITS = 64  # One thread joins them all.


def split_count(problem: Attention, tiling: Tiling) -> Any:
    """It follows from the shapes. Each block then takes its share of the keys that its sequence really has."""
    keys = problem.most_keys if problem.window is None else min(problem.most_keys, problem.window)
    wanted = _ENOUGH_WARPS // tiling.warps // max(tiling.block_count(problem), 1)
    return max(min(wanted, keys // (_FEWEST_STEPS * tiling.keys), _MOST_SPLITS), 1)


class Partials:
    """The state of each split's softmax, in scratch memory for up to `most_queries`."""

    def __init__(self, problem: Attention, most_queries: Any, splits: Any) -> None:
        self._problem, self.splits = problem, splits
        rows = list(problem.out.shape[:-1])
        rows[2 if problem.offsets is None else 0] = min(problem.most_queries, most_queries)
        self._peaks, self._totals = (lang.scratch(problem.sum_type, [*rows, splits]) for _ in "pt")
        self._sums = lang.scratch(problem.sum_type, [*rows, splits, problem.value_size])

    def store(self, block: Block, softmax: OnlineSoftmax) -> None:
        tiling, split = block.tiling, lang.block_idx.y
        lang.copy(block.own_results(self._sums, split), softmax.sums)
        for i in each(tiling.own_rows):
            if tiling.own_row(i) < block.rows and lang.thread_idx.x % tiling.across == 0 and lang.block_idx.z == 0:
                at = (*block.place(tiling.own_row(i)), split)
                self._peaks[at], self._totals[at] = softmax.peaks[i], softmax.totals[i]

    def combine(self) -> None:
        wide = self._problem.sum_type

        def element(index: tuple[Any, ...]) -> Any:
            *row, column = index
            peak, total, weighted = lang.cast(-math.inf, wide), lang.cast(0, wide), lang.cast(0, wide)
            for split in lang.unrolled_range(self.splits, by=4):
                peak = max(peak, self._peaks[(*row, split)])
            for split in lang.unrolled_range(self.splits, by=4):
                fade = lang.exp(self._peaks[(*row, split)] - lang.select(peak == -math.inf, 0, peak))
                total = lang.fma(self._totals[(*row, split)], fade, total)
                weighted = lang.fma(self._sums[(*row, split, column)], fade, weighted)
            return self._problem.mean(weighted, total)

        lang.foreach(self._problem.out, element)

"""Attention's two products for any dtypes. Each thread sums a small tile in registers, from tiles in shared memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ....base.dtypes import DType
from ....base.limits import WARP_SIZE
from ....frontend.lang import api as lang
from ..sequences import Attention
from .staging import VECTOR_BYTES, Stage, padded_tile
from .tiling import Tiling, each, fill, padded, warps_for

shared_tile = padded_tile

_KEYS = 32
_RUN = 8  # Of the narrowest elements in a vector. Loops along a row are unrolled by this, so that their loads merge.


def tiling_for_many(problem: Attention) -> Tiling:
    """Each thread has 4x4 scores, so it multiplies 8 times for each vector that it loads."""
    return _tiling(problem, warps=4, warp_rows=16, across=8, most_bytes=512)


def tiling_for_few(problem: Attention) -> Tiling:
    """A lane for each key, and just the rows of one query."""
    heads = max(problem.group, 1) if isinstance(problem.group, int) else 1
    warps = warps_for(heads, 4)
    warp_rows = min(lang.ceildiv(heads, warps), 8)
    return _tiling(problem, warps, warp_rows, across=WARP_SIZE, most_bytes=1024 if warp_rows <= 4 else 512)


def _tiling(problem: Attention, warps: int, warp_rows: int, across: int, most_bytes: int) -> Tiling:
    """With `most_bytes` of each head, the tiles fit any GPU's shared memory, and the sums its registers."""
    most, most_lanes = (size // problem.sum_type.itemsize for size in (most_bytes, VECTOR_BYTES))
    depth, columns = padded(problem.key_size, _RUN, most), padded(problem.value_size, across, most)
    lanes = math.gcd(columns // across, most_lanes)
    return Tiling(warps, warp_rows, across, _KEYS, depth, columns, score_lanes=1, result_lanes=lanes)


class Warp:
    def __init__(self, stage: Stage, tiling: Tiling, sum_type: DType) -> None:
        self._stage, self._tiling = stage, tiling
        self._weights = padded_tile(sum_type, tiling.rows, tiling.keys)

    def add_scores(self, scores: lang.Tile) -> None:
        tiling, queries, keys = self._tiling, self._stage.queries, self._stage.keys
        _add_products(
            scores, lambda i, d: queries[tiling.own_row(i), d], lambda d, j: keys[tiling.own_keys(j), d], tiling.depth
        )

    def add_values(self, sums: lang.Tile, weights: lang.Tile) -> None:
        """A lane needs the weights of all its rows' keys, which reach it through shared memory."""
        tiling, shared = self._tiling, self._weights
        lang.copy(tiling.own_part(shared, 1), weights)
        lang.warp_barrier()
        lanes = lang.Layout.row_major((1, tiling.across))
        values = self._stage.values.vectorize(tiling.result_lanes).distribute(lanes, lang.thread_idx.x % tiling.across)
        of_step = tiling.results(sums.dtype)  # Summing each step by itself keeps long sums accurate.
        _add_products(of_step, lambda i, k: shared[tiling.own_row(i), k], lambda k, j: values[k, j], tiling.keys)
        fill(sums, lambda i, j: sums[i, j] + of_step[i, j])


def _add_products(sums: lang.Tile, left: Callable[..., Any], right: Callable[..., Any], depth: int) -> None:
    rows, vectors = sums.shape
    for first in range(0, depth, _RUN):
        for k in each(_RUN):
            for i in each(rows):
                element = left(i, first + k).astype(sums.dtype)
                for j in each(vectors):
                    sums[i, j] = lang.fma(element, right(first + k, j).astype(sums.dtype), sums[i, j])

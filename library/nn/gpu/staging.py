"""The way of a block's queries, keys and values into shared memory.

Whatever lies past the block's rows or keys arrives as zeros, so what a cache holds there cannot reach a result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ....base.dtypes import DType
from ....frontend.lang import api as lang
from .blocks import Block, Rows

VECTOR_BYTES = 16
_THREADS_FOR_A_LINE = 8  # They copy 128 bytes, a line of the cache and a row of the banks.


class Stage:
    """`shared_tile(dtype, rows, width)` makes a tile of shared memory."""

    def __init__(self, block: Block, shared_tile: Callable[[DType, int, int], lang.Tile]) -> None:
        problem, tiling = block.problem, block.tiling
        self._block, self._problem, self._tiling = block, problem, tiling
        self.queries = shared_tile(problem.q.dtype, tiling.rows, tiling.depth)
        self.keys = shared_tile(problem.k.dtype, tiling.keys, tiling.depth)
        self.values = shared_tile(problem.v.dtype, tiling.keys, tiling.columns)
        self.parts = max(lang.ceildiv(problem.key_size, tiling.depth), 1)
        # Each key's page and its row there, for this step and the next.
        self._places = None if problem.pages is None else lang.shared(DType.int64, [2 * tiling.keys, 2])

    def start(self) -> None:
        if self._places is not None:
            self._look_up_pages(0)
            lang.barrier()
        if self._block.steps > 0:
            self._fetch_part(0, 0, with_queries=True)

    def fetch_keys(self, step: Any) -> None:
        if step < self._block.steps:
            self._fetch_part(step, 0, with_queries=lang.upper_bound(self.parts) > 1)

    def fetch_values(self, step: Any) -> None:
        self._copy(self.values, self._rows_of(self._problem.v), (step, lang.block_idx.z))
        if self._places is not None:
            self._look_up_pages(step + 1)

    def turn_to_part(self, step: Any, part: Any) -> None:
        """Heads that are too large for the tiles pass through them in parts, of which the first is already there."""
        if part > 0:
            lang.barrier()
            self._fetch_part(step, part, with_queries=True)
            self.wait()

    def wait(self) -> None:
        """Until all that was fetched has arrived, and all threads are done with what they had."""
        lang.intrinsics.commit_copies()
        lang.intrinsics.wait_for_copies()
        lang.barrier()

    def _fetch_part(self, step: Any, part: Any, *, with_queries: bool) -> None:
        if with_queries:
            self._copy(self.queries, Rows(self._problem.q, self._block.rows, self._block.place), (0, part))
        self._copy(self.keys, self._rows_of(self._problem.k), (step, part))

    def _look_up_pages(self, step: Any) -> None:
        """One thread does it for each key, since it takes a division and a check."""
        block, places, count = self._block, self._places, self._tiling.keys
        assert places is not None and count <= self._tiling.threads
        key = step * count + lang.thread_idx.x
        if key < block.keys and lang.thread_idx.x < count:
            places[key % (2 * count), 0], places[key % (2 * count), 1] = block.sequence.page_of(block.first_key + key)

    def _rows_of(self, tensor: lang.Ref) -> Rows:
        block, places = self._block, self._places

        def place(key: Any) -> tuple[Any, ...]:
            if places is None:
                return block.sequence.key_at(block.key_head, *block.sequence.page_of(block.first_key + key))
            entry = key % places.shape[0]
            return block.sequence.key_at(block.key_head, places[entry, 0], places[entry, 1])

        return Rows(tensor, block.keys, place)

    def _copy(self, tile: lang.Tile, matrix: Rows, at: tuple[Any, Any]) -> None:
        shape: Any = tile.shape
        lanes = VECTOR_BYTES // tile.dtype.itemsize
        across = math.gcd(shape[1] // lanes, _THREADS_FOR_A_LINE)
        threads = lang.Layout.row_major((self._tiling.threads // across, across))
        lang.intrinsics.copy_async(tile.vectorize(lanes), lang.tile(matrix, shape, at).vectorize(lanes), threads)


def padded_tile(dtype: DType, rows: int, width: int) -> lang.Tile:
    """Shared memory whose rows are an odd number of vectors apart, so that eight neighbours share no bank."""
    lanes = VECTOR_BYTES // dtype.itemsize
    return lang.tile(lang.shared(dtype, [rows, (width // lanes | 1) * lanes]), (rows, width), (0, 0))

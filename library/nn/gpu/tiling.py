"""How attention's work is shared out among blocks, warps and lanes."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ....base.dtypes import DType
from ....base.limits import WARP_SIZE
from ....frontend.lang import api as lang
from ..sequences import Attention


@dataclass(frozen=True)
class Tiling:
    """A *row* is one head of one query. A block's rows share a key head, so it reads each key once for them all.

    Each warp has whole rows of the scores and of the result, and so the softmax needs no barrier.
    """

    warps: int
    warp_rows: int
    across: int  # The lanes that share a row.
    keys: int  # Of one step.
    depth: int  # Of queries and keys in shared memory. Larger heads pass through in parts.
    columns: int  # Of the result. Larger heads take several blocks.
    score_lanes: int  # Of the vectors in which a thread holds its scores,
    result_lanes: int  # and its part of the result.

    @property
    def threads(self) -> int:
        return self.warps * WARP_SIZE

    @property
    def rows(self) -> int:
        return self.warps * self.warp_rows

    @property
    def down(self) -> int:
        return WARP_SIZE // self.across

    @property
    def own_rows(self) -> int:
        return self.warp_rows // self.down

    def heads(self, problem: Attention) -> int:
        """How many heads a block has, of each of its queries."""
        return max(min(problem.group, self.rows), 1) if isinstance(problem.group, int) else 1

    def queries(self, problem: Attention) -> int:
        return self.rows // self.heads(problem)

    def blocks(self, problem: Attention) -> tuple[Any, Any, Any]:
        """How many there are along the key heads, along the heads that share one, and along the queries."""
        return problem.key_heads, lang.ceildiv(problem.group, self.heads(problem)), problem.slots(self.queries(problem))

    def block_count(self, problem: Attention) -> Any:
        return math.prod(self.blocks(problem))

    def warps_part(self, tile: lang.Tile) -> lang.Tile:
        """The running warp's rows, of a tile that has all the block's."""
        width: Any = tile.shape[1]
        return tile.tile((self.warp_rows, width), (lang.thread_idx.x // WARP_SIZE, 0))

    def own_part(self, tile: lang.Tile, lanes: int) -> lang.Tile:
        """The running thread's vectors, of such a tile."""
        threads = lang.Layout.row_major((self.down, self.across))
        return self.warps_part(tile).vectorize(lanes).distribute(threads, lang.thread_idx.x % WARP_SIZE)

    def own_row(self, number: Any) -> Any:
        """Which of the block's rows the thread's is."""
        warp, lane = divmod(lang.thread_idx.x, WARP_SIZE)
        return warp * self.warp_rows + number * self.down + lane // self.across

    def own_keys(self, number: Any) -> Any:
        """Which of a step's keys a vector of the thread's scores stands for."""
        return (number * self.across + lang.thread_idx.x % self.across) * self.score_lanes + lang.lanes(
            self.score_lanes
        )

    def scores(self, dtype: DType) -> lang.Tile:
        """Zeros in registers, for the thread's part of a step's scores."""
        return self._zeros(dtype, self.keys, self.score_lanes)

    def results(self, dtype: DType) -> lang.Tile:
        return self._zeros(dtype, self.columns, self.result_lanes)

    def _zeros(self, dtype: DType, width: int, lanes: int) -> lang.Tile:
        tile = lang.tile(lang.local(dtype, [self.own_rows, width // self.across])).vectorize(lanes)
        fill(tile, lambda i, j: 0)
        return tile


def each(count: Any) -> Any:
    """A loop that LLVM unrolls whole, so that the tiles that it indexes stay in registers."""
    return lang.unrolled_range(count, by=count)


def fill(tile: lang.Tile, element: Callable[[Any, Any], Any]) -> None:
    rows, vectors = tile.shape
    for i in each(rows):
        for j in each(vectors):
            tile[i, j] = element(i, j)


def padded(size: Any, unit: int, most: int) -> int:
    """How much of a head a tile holds. For a symbolic size it is a common one."""
    return min(lang.ceildiv(max(size, 1), unit) * unit, most) if isinstance(size, int) else 64


def warps_for(rows: int, warp_rows: int) -> int:
    """One, two or four."""
    return next((warps for warps in (1, 2) if rows <= warps * warp_rows), 4)

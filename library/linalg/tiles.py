"""The matmul's tile sizes, from the target's registers and caches."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from .product import LONGEST_SUM

# With two vectors each, six rows keep two FMA units busy, and their six pointers still fit in registers.
_ROWS = 6
# Wider blocks would leave room for too few rows, and each row reuses the panels.
_WIDEST_BLOCK = 128
# A larger L2 is shared between cores.
_LARGEST_L2 = 2 << 20


@dataclass(frozen=True)
class Tiles:
    lanes: int  # Of one vector.
    vectors: int  # Across a register tile.
    rows: int  # Of a register tile.
    depth: int  # Of a slice: how many products are summed in registers.
    block_rows: int
    block_panels: int

    @property
    def columns(self) -> int:
        """Of a register tile, and so of a panel of the right-hand matrix."""
        return self.lanes * self.vectors

    @property
    def block_columns(self) -> int:
        return self.block_panels * self.columns

    @staticmethod
    def choose(
        target: Any, itemsize: int, most_depth: float, most_columns: float, *, longest: int = LONGEST_SUM, run: int = 1
    ) -> Tiles:
        """A slice's depth is at most `longest`, until it is rounded up to a multiple of `run`."""
        itemsize = max(itemsize, 4)
        lanes = target.lanes(itemsize)
        # Each vector across takes a register for each row and one for the panel. One more holds a left-hand element.
        vectors = (target.vector_registers - 1) // (_ROWS + 1)
        if most_columns < math.inf:
            vectors = min(range(vectors, 0, -1), key=lambda count: _row_time(count, math.ceil(most_columns / lanes)))
        # A tile's rows of the left-hand matrix stay in half of L1 while the panels stream past.
        depth = min(_power_of_two_below(target.l1_bytes // 2 // (_ROWS * itemsize)), longest)
        if most_depth < math.inf:  # Equal slices, so that a packed matrix needs next to no padding.
            depth = math.ceil(max(most_depth, 1) / math.ceil(max(most_depth, 1) / depth))
        depth = math.ceil(depth / run) * run
        # A slice of a block's panels stays in a quarter of L2 while the rows stream past, and its sums in another.
        quarter, columns = min(target.l2_bytes, _LARGEST_L2) // 4 // itemsize, lanes * vectors
        block_panels = max(min(quarter // depth, _WIDEST_BLOCK) // columns, 1)
        block_rows = max(math.ceil(quarter / (block_panels * columns * _ROWS)), 4) * _ROWS
        return Tiles(lanes, vectors, _ROWS, depth, block_rows, block_panels)


def _row_time(vectors: int, needed: int) -> float:
    """Of a row of tiles that covers `needed` vectors. A narrow tile wastes fewer, but loads more for each product."""
    return math.ceil(needed / vectors) * max(vectors + 0.25, 1.75)


def _power_of_two_below(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1

"""The matmul's tile sizes, from the target's registers and caches."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tiles:
    lanes: int  # Of one vector.
    vectors: int  # Across a register tile.
    rows: int  # Of a register tile.
    depth: int  # Of a block: how many products are summed in registers.
    block_rows: int
    block_panels: int

    @property
    def columns(self) -> int:
        """Of a register tile, and so of a panel of the right-hand matrix."""
        return self.lanes * self.vectors

    @staticmethod
    def choose(target: Any, itemsize: int, most_columns: float) -> Tiles:
        lanes = target.lanes(max(itemsize, 4))
        # Six rows: with two vectors each, that is enough sums in flight for two FMA units, and few enough row pointers.
        rows = 6
        # Each vector across needs a register for each row and one for the panel. One more holds the left-hand element.
        vectors = (target.vector_registers - 1) // (rows + 1)
        while vectors > 1 and lanes * vectors // 2 >= most_columns:
            vectors //= 2
        # A register tile's rows of the left-hand matrix stay in half of L1 while the panels stream past.
        depth = int(os.environ.get("KC", 512))
        # The panels of a block stay in half of L2 while the rows stream past.
        block_panels = int(os.environ.get("NP", 8))
        return Tiles(lanes, vectors, rows, depth, int(os.environ.get("MC", 258)), block_panels)

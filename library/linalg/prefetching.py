"""What the matmul's inner loop asks the caches for, a little in each step."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...frontend.lang import api as lang
from .product import Matrices, Product
from .tiles import Tiles

_LINE_BYTES = 64
# With no more panels than this, the left-hand rows are used up sooner than the CPU would fetch the next.
_FEW_PANELS = 2


class Pace(NamedTuple):
    step: int  # Along the depth. The loop is unrolled by it.
    asks: int  # For how many rows of a later panel, in each step.

    @property
    def shares(self) -> int:
        """How many tile rows it takes to ask for a whole slice."""
        return self.step // self.asks

    def divides(self, product: Product, tiles: Tiles) -> Any:
        """Whether every slice has whole steps."""
        return product.depth % self.step == tiles.depth % self.step == 0


# For few rows. Any faster would hold up the step's own loads.
HURRIED = Pace(4, 2)
# Many rows share the asking, so that none waits for memory. The longer step also helps a core that is shared.
STEADY = Pace(8, 1)


class Prefetcher:
    """For the tile row at `top` in a block of `panels` from `first_column`, as it takes the slice from `first_k`."""

    def __init__(
        self,
        product: Product,
        tiles: Tiles,
        matrices: Matrices,
        pace: Pace,
        top: Any,
        first_k: Any,
        first_column: Any,
        panels: Any,
    ) -> None:
        self.product, self.tiles, self.matrices, self.pace = product, tiles, matrices, pace
        is_one_slice = isinstance(product.depth, int) and product.depth <= tiles.depth
        self.is_narrow = is_one_slice and lang.upper_bound(product.columns) <= _FEW_PANELS * tiles.columns
        self.is_active = (product.is_packed or self.is_narrow) and pace.divides(product, tiles)
        # The next slice is in this block, or else in the thread's likely next one.
        is_last = first_k + tiles.depth >= product.depth
        later = lang.opaque(lang.select(is_last, 0, first_k // tiles.depth + 1))
        share = lang.opaque(min(max(lang.ceildiv(top, tiles.rows), 0), pace.shares - 1))
        self.later_k = later * tiles.depth + share * (tiles.depth // pace.shares)
        self.later_panel = lang.opaque(first_column // tiles.columns + lang.select(is_last, panels, 0))

    def ask(self, panel: Any, step: Any, next_row: Any) -> None:
        if self.is_active and self.product.is_packed:
            self._ask_for_weights(panel, step)
        if self.is_active and self.is_narrow:
            self._ask_for_rows(panel, step, next_row)

    def _ask_for_weights(self, panel: Any, step: Any) -> None:
        """Packed weights come from memory, so each of the first tile rows asks for a share of the next slice."""
        first_k, first_column = self.later_k + step * self.pace.asks, (self.later_panel + panel) * self.tiles.columns
        for line in lang.static_range(0, self.tiles.columns, _LINE_BYTES // self.product.b.dtype.itemsize):
            for k in lang.static_range(self.pace.asks):
                self.matrices.right.prefetch(first_k + k, first_column + line)

    def _ask_for_rows(self, panel: Any, step: Any, row: Any) -> None:
        """The left-hand matrix's rows usually lie end to end, so this runs on from one through the next tile row."""
        tiles = self.tiles
        panels = max(math.ceil(lang.upper_bound(self.product.columns) / tiles.columns), 1)
        # With a power of two, one counter serves all of the loop's addresses.
        per_step = 1 << (tiles.rows * self.pace.step // panels - 1).bit_length()
        steps = tiles.depth // self.pace.step
        for line in lang.static_range(0, per_step, _LINE_BYTES // self.product.a.dtype.itemsize):
            self.matrices.left.prefetch(row, (panel * steps + step) * per_step + line)

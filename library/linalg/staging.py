"""What the tiled GPU kernels share: a block's tile of the result, and the way of its factors into shared memory.

A block computes one tile of the result. At each step it multiplies a slice of `a`'s rows by a slice of `b`'s columns,
while the slices of later steps are on their way into shared memory, as `lang.pipelined_range` arranges.

              . B .
              . b .      A, B: this step's slices
              . b .      a, b: later ones
      . . .   . . .
      A a a   . # .      #: the block's tile
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ..structured import place_in_bands
from .product import Product


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    depth: int  # Of a slice.
    stages: int  # A power of two, so that finding a step's stage takes no division.
    lanes: int  # Of the vectors that are copied.
    workers: lang.Layout  # The threads, or the warps, over the tile.
    threads: int
    most_depth: int | None = None  # For one that cannot keep a longer sum accurate.

    def tile_counts(self, product: Product) -> tuple[Any, Any]:
        return lang.ceildiv(product.rows, self.rows), lang.ceildiv(product.columns, self.columns)

    def block_count(self, product: Product) -> Any:
        down, across = self.tile_counts(product)
        return product.batches * down * across

    def launch(self, kernel: Callable[..., None], product: Product) -> None:
        lang.launch(kernel, product, self, grid_dim=self.block_count(product), block_dim=self.threads)


class Encoded:
    """A right-hand matrix that cannot just be copied, such as quantized weights."""

    def decode_into(self, stage: lang.Tile, step: Any, tile: Any) -> None:
        """With all the block's threads, fill a stage with a step's slice of one tile of columns."""
        raise NotImplementedError


Memory = Callable[[DType, list[int]], lang.Tile]  # It makes a tile of shared memory.


class Block:
    """The running block's work. The product's blocks are those from number `first` on."""

    def __init__(self, product: Product, tiling: Tiling, first: Any = 0) -> None:
        self.product, self.tiling = product, tiling
        batch, self._row, self._column = place_in_bands(
            lang.block_idx.x - first, product.batches, *tiling.tile_counts(product)
        )
        matrices = product.matrices(batch)
        self._a, self._b = matrices.left, matrices.right
        self.result = lang.tile(matrices.result, (tiling.rows, tiling.columns), (self._row, self._column))
        self.steps = max(lang.ceildiv(product.depth, tiling.depth), 1)

    def load_slices(self, step: Any, memory: Memory) -> tuple[lang.Tile, lang.Tile]:
        """A step's parts of `a` and `b`, in shared memory."""
        tiling = self.tiling
        a = memory(self.product.a.dtype, [tiling.rows, tiling.depth])
        b = memory(self.product.b.dtype, [tiling.depth, tiling.columns])
        self._copy(a, lang.tile(self._a, (tiling.rows, tiling.depth), (self._row, step)))
        if isinstance(self._b, Encoded):
            self._b.decode_into(b, step, self._column)
        else:
            self._copy(b, lang.tile(self._b, (tiling.depth, tiling.columns), (step, self._column)))
        return a, b

    def _copy(self, stage: lang.Tile, source: lang.Tile) -> None:
        """Neighbouring threads take neighbouring vectors."""
        stage, source = stage.vectorize(self.tiling.lanes), source.vectorize(self.tiling.lanes)
        across: Any = stage.shape[1]
        lang.copy(stage, source, lang.Layout.row_major((self.tiling.threads // across, across)))


class Sums:
    """A thread's part of the result, in registers. A long sum is taken `slice_steps` steps at a time."""

    def __init__(self, result: lang.Tile, dtype: DType, lanes: int, steps: Any, slice_steps: int | None) -> None:
        self._result, self._dtype, self._lanes = result, dtype, lanes
        self.shape: Any = result.shape
        self.running = self._tile_of(lambda _: 0)
        is_long = slice_steps is not None and dtype.is_float and lang.upper_bound(steps) > slice_steps
        self._earlier, self._slice_steps = self._tile_of(lambda _: 0) if is_long else None, slice_steps

    def end_step(self, step: Any) -> None:
        if self._earlier is not None and (step + 1) % self._slice_steps == 0:
            self._fill(self._earlier, self._total)
            self._fill(self.running, lambda _: 0)

    def store(self) -> None:
        # Should a long epilogue keep the copy from being unrolled, only this last tile leaves the registers.
        lang.copy(self._result, self._tile_of(self._total))

    def _total(self, at: Any) -> lang.Scalar:
        return self.running[at] if self._earlier is None else self._earlier[at] + self.running[at]

    def _tile_of(self, element: Callable[[Any], Any]) -> lang.Tile:
        rows, vectors = self.shape
        tile = lang.tile(lang.local(self._dtype, [rows, vectors * self._lanes])).vectorize(self._lanes)
        self._fill(tile, element)
        return tile

    def _fill(self, tile: lang.Tile, element: Callable[[Any], Any]) -> None:
        count = math.prod(self.shape)
        for position in lang.unrolled_range(count, by=count):
            at = lang.unravel(position, self.shape)
            tile[at] = element(at)

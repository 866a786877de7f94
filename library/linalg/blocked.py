"""The register-tiled, cache-blocked matmul.

A task computes one block of the result. It sums the block in scratch memory, a slice of the depth at a time, and then
stores each element once, so whatever follows the matmul can be fused into that store. The right-hand matrix is read as
panels that are one register tile wide: a constant comes packed that way, and any other is packed a slice at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...frontend.lang import api as lang
from .prefetching import HURRIED, STEADY, Pace, Prefetcher
from .product import Product
from .tiles import Tiles

# Fewer multiplications than this are done sooner than another thread could be told about them.
_PRODUCTS_PER_THREAD = 1 << 16
# With this many tasks each, it no longer matters whether the threads get equally many.
_AMPLE_TASKS_PER_THREAD = 8
# With this many rows, multiplying by a weight takes longer than fetching it from memory.
_MANY_ROWS = 48

Panels = Callable[[Any, Any], Any]  # From a k within the slice and columns within the block to a vector.


def matrix_times_matrix(product: Product, tiles: Tiles) -> None:
    blocks = Blocks(product, tiles)
    for task in lang.parallel_range(blocks.count):
        blocks.compute(task)


class Blocks:
    """At least as many blocks as the caches ask for, in a number that the threads can share evenly.

    No sum's order depends on the blocks, so the result is the same for every thread count.
    """

    def __init__(self, product: Product, tiles: Tiles) -> None:
        row_pairs, panels = lang.ceildiv(product.rows, 2), lang.ceildiv(product.columns, tiles.columns)
        down, across = lang.ceildiv(product.rows, tiles.block_rows), lang.ceildiv(panels, tiles.block_panels)
        work = product.batches * product.rows * product.depth * product.columns
        threads = min(lang.thread_count(), work // _PRODUCTS_PER_THREAD + 1)

        def is_uneven(strips: Any) -> Any:
            return strips % threads != 0 and strips < _AMPLE_TASKS_PER_THREAD * threads

        # A thread that has rows of its own finds them in its cache in the next kernel.
        if product.rows >= _MANY_ROWS * threads and is_uneven(product.batches * down):
            down = lang.ceildiv(down, threads) * threads
        # Few rows wait for their weights, above all for a thread's first block, which nothing has prefetched.
        if product.rows < _MANY_ROWS:
            across = lang.ceildiv(panels, max(tiles.block_panels // 2, 1))
        strips = product.batches * down
        if is_uneven(strips):
            across = min(lang.ceildiv(across, threads) * threads, panels)
        if strips * across < threads:
            down = min(lang.ceildiv(threads, max(product.batches * across, 1)), lang.ceildiv(product.rows, tiles.rows))
        self.product, self.tiles, self.row_pairs, self.panels = product, tiles, row_pairs, panels
        self.down, self.across, self.count = down, across, product.batches * down * across

    def compute(self, number: Any) -> None:
        product, tiles = self.product, self.tiles
        batch, row_block, column_block = lang.unravel(number, (product.batches, self.down, self.across))
        first_pair, pairs = _share(self.row_pairs, self.down, row_block)
        first_row = first_pair * 2
        rows = lang.opaque(min(pairs * 2, product.rows - first_row))
        _Block(product, tiles, batch, first_row, rows, *_share(self.panels, self.across, column_block)).compute()


def _share(total: Any, parts: Any, part: Any) -> tuple[Any, Any]:
    """The start and the size of one of `parts` nearly equal parts."""
    start = lang.opaque(total * part // parts)
    return start, lang.opaque(total * (part + 1) // parts - start)


class _Block:
    def __init__(
        self, product: Product, tiles: Tiles, batch: Any, first_row: Any, rows: Any, first_panel: Any, panels: Any
    ) -> None:
        self.product, self.tiles, self.matrices = product, tiles, product.matrices(batch)
        self.first_row, self.rows, self.panels = first_row, rows, panels
        self.first_column = first_panel * tiles.columns
        self.columns = lang.minimum(panels * tiles.columns, product.columns - self.first_column)
        # With only one slice no sum has to wait, so every tile row can use the same memory.
        self.keeps_sums = lang.upper_bound(product.depth) > tiles.depth
        kept_rows = tiles.block_rows if self.keeps_sums else 0
        self.sums = lang.scratch(product.sum_type, [kept_rows + tiles.rows, tiles.block_columns])

    def compute(self) -> None:
        product, tiles = self.product, self.tiles
        # Tiles of six rows and of four cover any even number from four up, so little is computed in vain.
        tall, short = tiles.rows, tiles.rows * 2 // 3
        short_tiles = lang.opaque(-lang.ceildiv(self.rows, tall - short) % 3 if self.rows > tall - short else 1)
        tall_tiles = lang.opaque(lang.ceildiv(max(self.rows - short_tiles * short, 0), tall))
        for first_k in range(0, max(product.depth, 1), tiles.depth):
            depth = min(tiles.depth, product.depth - first_k)
            panels = self._panels(first_k, depth)
            for number in range(tall_tiles + short_tiles):
                top = lang.opaque(number * short + min(number, tall_tiles) * (tall - short))
                rows = self.matrices.rows_of_a(self.first_row + top, tall, first_k, depth)
                if number >= tall_tiles:  # These are too few to be worth a second pace.
                    self._add_tile_row(top, rows[:short], first_k, depth, panels, HURRIED)
                elif product.is_packed and STEADY.divides(product, tiles) and self.rows >= _MANY_ROWS:
                    self._add_tile_row(top, rows, first_k, depth, panels, STEADY)
                else:
                    self._add_tile_row(top, rows, first_k, depth, panels, HURRIED)
                if first_k + tiles.depth >= product.depth:
                    self._store_rows(top, min(tall if number < tall_tiles else short, self.rows - top))

    def _store_rows(self, top: Any, count: Any) -> None:
        """As soon as they are complete: they are still in L1, and the stores drain while the next tiles compute."""
        for row in range(count):
            for column in lang.vector_range(self.columns):
                total = self.sums[self._sums_row(top) + row, column]
                self.matrices.store(self.first_row + top + row, self.first_column + column, total)

    def _sums_row(self, top: Any) -> Any:
        return top if self.keeps_sums else 0

    def _panels(self, first_k: Any, depth: Any) -> Panels:
        def in_place(k: Any, column: Any) -> Any:
            return self.matrices.b(first_k + k, self.first_column + column)

        if self.product.is_packed:
            return in_place
        # One spare row keeps the panels from starting in the same cache sets.
        shape = [self.tiles.depth + 1, self.tiles.block_columns]
        packed = lang.scratch(self.product.sum_type, shape, lang.column_panels(shape, self.tiles.columns))
        for k in range(depth):
            for column in lang.vector_range(self.columns):
                packed[k, column] = in_place(k, column)
            for column in lang.vector_range(self.columns, self.panels * self.tiles.columns):
                packed[k, column] = 0
        return lambda k, column: packed[k, column]

    def _add_tile_row(
        self, top: Any, rows: list[Callable[[Any], Any]], first_k: Any, depth: Any, panels: Panels, pace: Pace
    ) -> None:
        """Add one slice's products to some rows of the block's sums, a register tile at a time."""
        product, tiles = self.product, self.tiles
        ahead = Prefetcher(product, tiles, self.matrices, pace, top, first_k, self.first_column, self.panels)
        next_row = lang.opaque(self.first_row + top + len(rows))
        steps, length = (depth // pace.step, pace.step) if ahead.is_active else (1, depth)
        for panel in range(self.panels):
            starts = lang.static_range(0, tiles.columns, tiles.lanes)
            vectors = [panel * tiles.columns + start + lang.lanes(tiles.lanes) for start in starts]
            tile = [[lang.splat(0, product.sum_type, tiles.lanes) for _ in vectors] for _ in rows]
            for step in range(steps):
                ahead.ask(panel, step, next_row)
                for k in lang.unrolled_range(step * length, (step + 1) * length, by=pace.step):
                    right = [panels(k, columns) for columns in vectors]
                    left = [row(k) for row in rows]
                    tile = [[lang.fma(x, y, tile[r][v]) for v, y in enumerate(right)] for r, x in enumerate(left)]
            if self.keeps_sums and first_k > 0:
                tile = [[x + self.sums[top + r, vectors[v]] for v, x in enumerate(row)] for r, row in enumerate(tile)]
            for r, row in enumerate(tile):
                for columns, total in zip(vectors, row, strict=True):
                    self.sums[self._sums_row(top) + r, columns] = total

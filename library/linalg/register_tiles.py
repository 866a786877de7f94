"""The GPU matmul for any dtype. Each thread sums a small tile in registers, from slices in shared memory."""

from __future__ import annotations

from ...frontend.lang import api as lang
from .product import LONGEST_SUM, Product
from .staging import Block, Sums, Tiling


def tilings(product: Product) -> list[Tiling]:
    """From the largest, whose threads each have 8x8 sums and so do 16 multiplications for each vector they load."""
    is_wide = product.sum_type.itemsize == 8  # Then a vector and the registers hold half as many.
    lanes = 2 if is_wide else 4
    square, upright = lang.Layout.row_major((16, 16)), lang.Layout.row_major((16, 8))
    large = Tiling(128, 128, depth=16, stages=2, lanes=lanes, workers=square, threads=256)
    medium = Tiling(64, 64, depth=16, stages=2, lanes=lanes, workers=square, threads=256)
    # A small tile's steps are short, so more of them must be on their way to hide the memory's latency.
    rows = 16 if lang.upper_bound(product.rows) <= 16 else 32
    small = Tiling(rows, 8 * lanes, depth=8 * lanes, stages=4, lanes=lanes, workers=upright, threads=128)
    return [medium, small] if is_wide else [large, medium, small]


def multiply_block(product: Product, tiling: Tiling, first_block: lang.Index = 0) -> None:
    block = Block(product, tiling, first_block)
    own = block.result.vectorize(tiling.lanes).distribute(tiling.workers, lang.thread_idx.x)
    sums = Sums(own, product.sum_type, tiling.lanes, block.steps, LONGEST_SUM // tiling.depth)
    for step in lang.pipelined_range(block.steps, depth=tiling.stages):
        a, b = block.load_slices(step, lambda dtype, shape: lang.tile(lang.shared(dtype, shape)))
        lang.barrier()
        _add_products(sums, a, b, tiling)
        sums.end_step(step)
    sums.store()


def _add_products(sums: Sums, a: lang.Tile, b: lang.Tile, tiling: Tiling) -> None:
    """Threads in one row of `workers` read the same rows of `a`, and those in one column the same vectors of `b`."""
    down, across = tiling.workers.extents
    row, column = divmod(lang.thread_idx.x, across)
    a = a.distribute(lang.Layout.row_major((down, 1)), row)
    b = b.vectorize(tiling.lanes).distribute(lang.Layout.row_major((1, across)), column)
    (rows, vectors), tile = sums.shape, sums.running
    for k in lang.unrolled_range(tiling.depth, by=tiling.depth):
        right = [b[k, j].astype(tile.dtype) for j in lang.static_range(vectors)]
        for i in lang.unrolled_range(rows, by=rows):
            left = a[i, k].astype(tile.dtype)
            for j in lang.static_range(vectors):
                tile[i, j] = lang.fma(left, right[j], tile[i, j])

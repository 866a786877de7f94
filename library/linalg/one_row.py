"""The CPU's matmul for one row. It reads each weight once, so it is limited by memory.

It sums in the order of the blocked path, so a row's result does not depend on how many rows come with it.
"""

from __future__ import annotations

from typing import Any

from ...frontend.lang import api as lang
from .product import Matrices, Product
from .tiles import Tiles

# Several streams of panels keep more loads in flight. Their sums must fit in the registers.
_PANELS = 4
# Without panels, the stream is a stretch of each row.
_COLUMNS = 256


def vector_times_matrix(product: Product, tiles: Tiles) -> None:
    strips = strip_count(product, tiles)
    for task in lang.parallel_range(product.batches * strips):
        batch, strip = lang.unravel(task, (product.batches, strips))
        multiply_strip(product, tiles, product.matrices(batch), strip)


def strip_count(product: Product, tiles: Tiles) -> Any:
    return lang.ceildiv(product.columns, _width(product, tiles))


def _width(product: Product, tiles: Tiles) -> int:
    return _PANELS * tiles.columns if product.is_packed else _COLUMNS


def multiply_strip(product: Product, tiles: Tiles, matrices: Matrices, strip: Any) -> None:
    """Some neighbouring columns of the result."""
    width = _width(product, tiles)
    first = strip * width
    columns = min(width, product.columns - first)
    sums = lang.local(product.sum_type, [width])
    for column in lang.vector_range(width):
        sums[column] = 0
    for first_k in range(0, product.depth, tiles.depth):
        ks = (first_k, min(first_k + tiles.depth, product.depth))
        if product.is_packed:
            _add_panels(sums, matrices, ks, strip * _PANELS, tiles)
        else:
            _add_rows(sums, matrices, ks, first, columns)
    for column in lang.vector_range(columns):
        matrices.store(0, first + column, sums[column])


def _add_panels(sums: lang.Ref, matrices: Matrices, ks: Any, first_panel: Any, tiles: Tiles) -> None:
    """Panels past the end repeat the last, so that no load needs a mask."""
    last = (matrices.right.shape[1] - 1) // tiles.columns
    lefts = [min(first_panel + number, last) * tiles.columns for number in lang.static_range(_PANELS)]
    starts = [left + start for left in lefts for start in lang.static_range(0, tiles.columns, tiles.lanes)]
    totals = [lang.splat(0, sums.dtype, tiles.lanes) for _ in starts]
    (first_k, end), is_narrow = ks, matrices.right.dtype.itemsize < 4
    for step in range(end - first_k):
        element = matrices.a(0, first_k + step)
        if is_narrow:  # Its streams are too short for the hardware's prefetcher, so ask for the next strip's.
            for left in lefts:
                matrices.right.prefetch(first_k + step, left + _PANELS * tiles.columns)
        right = [matrices.b(first_k + step, start + lang.lanes(tiles.lanes)) for start in starts]
        totals = [lang.fma(element, weights, total) for weights, total in zip(right, totals, strict=True)]
    for number, total in enumerate(totals):
        sums[number * tiles.lanes + lang.lanes(tiles.lanes)] += total


def _add_rows(sums: lang.Ref, matrices: Matrices, ks: Any, first: Any, columns: Any) -> None:
    totals = lang.local(sums.dtype, [_COLUMNS])
    for column in lang.vector_range(_COLUMNS):
        totals[column] = 0
    for k in range(*ks):
        element = matrices.a(0, k)
        for column in lang.vector_range(columns):
            totals[column] = lang.fma(element, matrices.b(k, first + column), totals[column])
    for column in lang.vector_range(_COLUMNS):
        sums[column] += totals[column]

"""Matrix multiplication on the CPU.

A task computes one block of the result. It sums the block in scratch memory, a slice of the depth at a time, and then
stores each element once, so whatever follows the matmul can be fused into that store. The right-hand matrix is read as
panels that are one register tile wide: a constant comes packed that way, and any other is packed a block at a time.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang
from ..algorithm.rowwise import Row, rowwise
from .tiles import Tiles

# Fewer multiplications than this are done sooner than another thread could be told about them.
_PRODUCTS_PER_THREAD = 1 << 16
# A single row has only its panels' vectors as independent sums, so it takes several panels at a time.
_PANELS_FOR_ONE_ROW = 4


@lang.op("linalg.matmul")
def matmul(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """`[..., m, k] @ [..., k, n]`, or `[..., m, k] @ [k, n]`."""
    product = _Product(out, a, b)
    if isinstance(product.columns, int) and product.columns == 1:
        _matrix_times_vector(product)
        return
    tiles = Tiles.choose(lang.target(), product.sum_type.itemsize, lang.upper_bound(product.columns))
    if b.is_constant:
        b.pack(lang.column_panels(b.shape, tiles.columns))
    if product.rows == 1:
        _vector_times_matrix(product, tiles)
    else:
        _matrix_times_matrix(product, tiles)


class _Product:
    """The operands as a batch of plain matrices. If all batches share `b`, their rows count as one tall matrix."""

    def __init__(self, out: lang.Output, a: lang.Input, b: lang.Input) -> None:
        self.out, self.a, self.b = out, a, b
        *self.batch_shape, self.depth, self.columns = b.shape
        self.row_shape = out.shape[len(self.batch_shape) : -1]
        self.batches, self.rows = math.prod(self.batch_shape), math.prod(self.row_shape)
        self.sum_type = out.dtype.accumulator

    def matrix(self, batch: Any) -> _Matrices:
        return _Matrices(self, lang.unravel(batch, self.batch_shape))

    def useful_threads(self) -> Any:
        work = self.batches * self.rows * self.depth * self.columns
        return min(lang.thread_count(), work // _PRODUCTS_PER_THREAD + 1)


@dataclass(frozen=True)
class _Matrices:
    """One batch's matrices, by row and column."""

    product: _Product
    batch: tuple[Any, ...]

    def a(self, row: Any, k: Any) -> Any:
        p = self.product
        return p.a[(*self.batch, *lang.unravel(row, p.row_shape), k)].astype(p.sum_type)

    def b(self, k: Any, column: Any) -> Any:
        return self.product.b[(*self.batch, k, column)].astype(self.product.sum_type)

    def store(self, row: Any, column: Any, value: Any) -> None:
        p = self.product
        p.out[(*self.batch, *lang.unravel(row, p.row_shape), column)] = value


def _matrix_times_matrix(p: _Product, tiles: Tiles) -> None:
    # Blocks are made equal, and as many as the threads can share evenly. That does not change any sum's order.
    row_tiles, panels = lang.ceildiv(p.rows, tiles.rows), lang.ceildiv(p.columns, tiles.columns)
    row_blocks = lang.ceildiv(p.rows, tiles.block_rows)
    column_blocks = lang.ceildiv(panels, tiles.block_panels)
    threads = p.useful_threads()
    if p.batches * row_blocks % threads != 0 and p.batches * row_blocks < 8 * threads:
        column_blocks = min(lang.ceildiv(column_blocks, threads) * threads, panels)
    if p.batches * row_blocks * column_blocks < threads:
        row_blocks = min(lang.ceildiv(threads, max(p.batches * column_blocks, 1)), row_tiles)

    for task in lang.parallel_range(p.batches * row_blocks * column_blocks):
        batch, row_block, column_block = lang.unravel(task, (p.batches, row_blocks, column_blocks))
        first_row, end_row = (row_tiles * edge // row_blocks * tiles.rows for edge in (row_block, row_block + 1))
        first_panel, end_panel = (panels * edge // column_blocks for edge in (column_block, column_block + 1))
        first_row, first_panel = lang.opaque(first_row), lang.opaque(first_panel)
        rows = lang.opaque(min(end_row, p.rows) - first_row)
        _block(p, tiles, p.matrix(batch), first_row, rows, first_panel, lang.opaque(end_panel - first_panel))


def _block(p: _Product, tiles: Tiles, m: _Matrices, first_row: Any, rows: Any, first_panel: Any, panels: Any) -> None:
    first_column = first_panel * tiles.columns
    columns = min(panels * tiles.columns, p.columns - first_column)
    widest = tiles.block_panels * tiles.columns
    sums = lang.scratch(p.sum_type, [tiles.block_rows + tiles.rows, widest])
    # Tiles of six rows and of four can cover any even number exactly, so at most one row is computed in vain.
    short_rows = tiles.rows * 2 // 3
    short_tiles = lang.opaque(-lang.ceildiv(rows, tiles.rows - short_rows) % 3 if rows > 2 else 1)
    tall_tiles = lang.opaque(lang.ceildiv(max(rows - short_tiles * short_rows, 0), tiles.rows))

    for first_k in range(0, max(p.depth, 1), tiles.depth):
        depth = min(tiles.depth, p.depth - first_k)
        if p.b.is_constant:
            panel_element = lambda k, column: m.b(first_k + k, first_column + column)
        else:
            packed = lang.scratch(
                p.sum_type, [tiles.depth, widest], lang.column_panels([tiles.depth, widest], tiles.columns)
            )
            for k in range(depth):
                for column in lang.vector_range(columns):
                    packed[k, column] = m.b(first_k + k, first_column + column)
                for column in lang.vector_range(columns, panels * tiles.columns):
                    packed[k, column] = 0
            panel_element = lambda k, column: packed[k, column]

        for height, start, count in ((tiles.rows, 0, tall_tiles), (short_rows, tall_tiles * tiles.rows, short_tiles)):
            for top in range(start, start + count * height, height):
                source_rows = [min(first_row + top + r, p.rows - 1) for r in lang.static_range(height)]
                for panel in range(panels):
                    if p.b.is_constant and os.environ.get("PF"):
                        share = lang.ceildiv(tiles.depth, tall_tiles + short_tiles)
                        last = first_k + tiles.depth >= p.depth
                        nk = lang.select(last, 0, first_k + tiles.depth)
                        np_ = lang.opaque(lang.select(last, first_panel + panels, first_panel))
                        for k in range(share):
                            p.b.prefetch(*m.batch, nk + top // tiles.rows * share + k, (np_ + panel) * tiles.columns)
                    lanes = [
                        panel * tiles.columns + v * tiles.lanes + lang.lanes(tiles.lanes)
                        for v in lang.static_range(tiles.vectors)
                    ]
                    tile = _register_tile(
                        p.sum_type,
                        depth,
                        lambda k: [m.a(row, first_k + k) for row in source_rows],
                        lambda k: [panel_element(k, columns) for columns in lanes],
                        (height, tiles.vectors, tiles.lanes),
                    )
                    if first_k > 0:
                        tile = [[x + sums[top + r, at] for x, at in zip(row, lanes)] for r, row in enumerate(tile)]
                    for r, row in enumerate(tile):
                        for x, at in zip(row, lanes):
                            sums[top + r, at] = x

    for row in range(rows):
        for column in lang.vector_range(columns):
            m.store(first_row + row, first_column + column, sums[row, column])


def _register_tile(sum_type: Any, depth: Any, left: Callable[..., Any], right: Callable[..., Any], shape: Any) -> Any:
    """The sum over k of the outer products of `left(k)`, a list of scalars, and `right(k)`, a list of vectors."""
    rows, vectors, lanes = shape
    tile = [[lang.splat(0, sum_type, lanes)] * vectors] * rows
    for k in range(depth):
        across = right(k)
        tile = [[lang.fma(x, y, total) for y, total in zip(across, row)] for x, row in zip(left(k), tile)]
    return tile


def _vector_times_matrix(p: _Product, tiles: Tiles) -> None:
    width = _PANELS_FOR_ONE_ROW * tiles.columns if p.b.is_constant else 256
    blocks = lang.ceildiv(p.columns, width)
    for task in lang.parallel_range(p.batches * blocks):
        batch, block = lang.unravel(task, (p.batches, blocks))
        m, first = p.matrix(batch), block * width
        columns = min(width, p.columns - first)
        sums = lang.local(p.sum_type, [width])
        for column in lang.vector_range(width):
            sums[column] = 0
        for k in range(p.depth):
            x = m.a(0, k)
            for column in lang.vector_range(columns):
                sums[column] = lang.fma(x, m.b(k, first + column), sums[column])
        for column in lang.vector_range(columns):
            m.store(0, first + column, sums[column])


def _matrix_times_vector(p: _Product) -> None:
    def dot(row: Row) -> None:
        m = p.matrix(row.at[0])
        (total,) = row.reduce([(0, p.sum_type)], lambda k: [m.a(row.at[1], k) * m.b(k, 0)], lambda x, y: [x[0] + y[0]])
        m.store(row.at[1], 0, total)

    rowwise((p.batches, p.rows), p.depth, dot)

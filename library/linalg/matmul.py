"""Matrix multiplication on the CPU: the choice of path, and the two paths for vectors."""

from __future__ import annotations

from ...frontend.lang import api as lang
from ..algorithm.rowwise import Row, rowwise
from .blocked import matrix_times_matrix
from .product import Product
from .tiles import Tiles

# One row reads each weight once, so it is limited by memory. Several streams of panels keep more loads in flight.
_PANELS_FOR_ONE_ROW = 4
# Without panels, the stream is a stretch of each row.
_COLUMNS_FOR_ONE_ROW = 256


@lang.op("linalg.matmul")
def matmul(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """`[..., m, k] @ [..., k, n]`, or `[..., m, k] @ [k, n]`."""
    product = Product(out, a, b)
    if isinstance(product.columns, int) and product.columns == 1:
        _matrix_times_vector(product)
        return
    tiles = Tiles.choose(lang.target(), product.sum_type.itemsize, *map(lang.upper_bound, b.shape[-2:]))
    if b.is_constant:
        b.pack(lang.column_panels(b.shape, tiles.columns, tiles.depth))  # So that a block's slice is contiguous.
    if product.rows == 1:
        _vector_times_matrix(product, tiles)
    else:
        matrix_times_matrix(product, tiles)


def _vector_times_matrix(product: Product, tiles: Tiles) -> None:
    """It sums in the order of the blocked path, so a row's result does not depend on how many rows come with it."""
    width = _PANELS_FOR_ONE_ROW * tiles.columns if product.b.is_constant else _COLUMNS_FOR_ONE_ROW
    blocks = lang.ceildiv(product.columns, width)
    for task in lang.parallel_range(product.batches * blocks):
        batch, block = lang.unravel(task, (product.batches, blocks))
        matrices, first = product.matrices(batch), block * width
        columns = min(width, product.columns - first)
        sums, slice_sums = (lang.local(product.sum_type, [width]) for _ in lang.static_range(2))
        for column in lang.vector_range(width):
            sums[column] = slice_sums[column] = 0
        for first_k in range(0, product.depth, tiles.depth):
            for k in range(first_k, min(first_k + tiles.depth, product.depth)):
                element = matrices.a(0, k)
                for column in lang.vector_range(columns):
                    slice_sums[column] = lang.fma(element, matrices.b(k, first + column), slice_sums[column])
            for column in lang.vector_range(width):
                sums[column] += slice_sums[column]
                slice_sums[column] = 0
        for column in lang.vector_range(columns):
            matrices.store(0, first + column, sums[column])


def _matrix_times_vector(product: Product) -> None:
    def dot(row: Row) -> None:
        batch, number = row.at
        matrices = product.matrices(batch)
        (total,) = row.reduce(
            [(0, product.sum_type)], lambda k: [matrices.a(number, k) * matrices.b(k, 0)], lambda x, y: [x[0] + y[0]]
        )
        matrices.store(number, 0, total)

    rowwise((product.batches, product.rows), product.depth, dot)

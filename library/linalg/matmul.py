"""Matrix multiplication: the choice of path, the path for one column, and the CPU's for one row."""

from __future__ import annotations

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ...ir.types import TensorType
from ..algorithm.monoid import Monoid
from ..algorithm.rowwise import Row, rowwise
from .blocked import matrix_times_matrix
from .gpu import multiply_on_gpu
from .operands import check_operands, pack_if_possible, result_type
from .product import Product
from .tiles import Tiles

# One row reads each weight once, so it is limited by memory. Several streams of panels keep more loads in flight.
_PANELS_FOR_ONE_ROW = 4
# Without panels, the stream is a stretch of each row.
_COLUMNS_FOR_ONE_ROW = 256
# Unlike the ready-made sum, it keeps narrow integers narrow.
_ADD = Monoid(0, lambda a, b: a + b)


@lang.op("linalg.matmul", shape=result_type)
def matmul(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """`[..., m, k] @ [..., k, n]`, or `[..., m, k] @ [k, n]`: the kernel behind `@`.

    In an op, `matmul(out, a, b)` runs it on any of the op's tensors or scratch memory. `a` and `b` have one dtype.
    `out` has that dtype or a wider one of its kind, in which the sums are taken; 16-bit floats are summed in float32.
    On a CPU, a constant `b` that nothing has read yet is packed at compile time.
    In a graph, `matmul(a, b)` gives the product.
    """
    check_operands(out, a, b)
    if isinstance(b.shape[-1], int) and b.shape[-1] == 1:
        _matrix_times_vector(Product(out, a, b, is_packed=False))
        return
    if lang.target().is_gpu:
        multiply_on_gpu(Product(out, a, b, is_packed=False))
        return
    tiles = Tiles.choose(lang.target(), out.dtype.accumulator.itemsize, *map(lang.upper_bound, b.shape[-2:]))
    product = Product(out, a, b, is_packed=pack_if_possible(b, tiles))
    if product.rows == 1:
        _vector_times_matrix(product, tiles)
    else:
        matrix_times_matrix(product, tiles)


@lang.op("linalg.matmul_to_int32", shape=lambda a, b: TensorType(DType.int32, result_type(a, b).shape))
def matmul_to_int32(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """The product of quantized matrices."""
    matmul(out, a, b)


def _vector_times_matrix(product: Product, tiles: Tiles) -> None:
    """It sums in the order of the blocked path, so a row's result does not depend on how many rows come with it."""
    width = _PANELS_FOR_ONE_ROW * tiles.columns if product.is_packed else _COLUMNS_FOR_ONE_ROW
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
        total = row.reduce(_ADD, lambda index: matrices.a(number, index[-1]) * matrices.b(index[-1], 0))
        matrices.store(number, 0, total)

    rowwise((product.batches, product.rows, product.depth), dot)

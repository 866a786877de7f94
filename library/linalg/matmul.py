"""Matrix multiplication: the choice of path, and the path for one column."""

from __future__ import annotations

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ...ir.types import TensorType
from ..algorithm.monoid import Monoid
from ..algorithm.rowwise import Row, rowwise
from . import hopper
from .blocked import matrix_times_matrix
from .gpu import multiply_on_gpu
from .one_row import vector_times_matrix
from .operands import check_operands, pack_if_possible, result_type
from .product import Product
from .tiles import Tiles

# Unlike the ready-made sum, it keeps narrow integers narrow.
_ADD = Monoid(0, lambda a, b: a + b)


@lang.op("linalg.matmul", shape=result_type)
def matmul(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """`[..., m, k] @ [..., k, n]`, or `[..., m, k] @ [k, n]`: the kernel behind `@`.

    In an op, `matmul(out, a, b)` runs it on any of the op's tensors or scratch memory. `a` and `b` have one dtype,
    or are a mix of float32 and 16-bit floats, which counts as float32. `out` has that dtype or a wider one of its kind,
    in which the sums are taken; 16-bit floats are summed in float32.
    On a CPU, a constant `b` that nothing has read yet is packed at compile time.
    In a graph, `matmul(a, b)` gives the product.
    """
    check_operands(out, a, b)
    if isinstance(b.shape[-1], int) and b.shape[-1] == 1:
        _matrix_times_vector(Product(out, a, b, is_packed=False))
        return
    if lang.target().is_gpu:
        product = Product(out, a, b, is_packed=False)
        if hopper.can_multiply(product):
            hopper.multiply(product)
        else:
            multiply_on_gpu(product)
        return
    tiles = Tiles.choose(lang.target(), out.dtype.accumulator.itemsize, *map(lang.upper_bound, b.shape[-2:]))
    product = Product(out, a, b, is_packed=pack_if_possible(b, tiles))
    if product.rows == 1:
        vector_times_matrix(product, tiles)
    else:
        matrix_times_matrix(product, tiles)


@lang.op("linalg.matmul_to_int32", shape=lambda a, b: TensorType(DType.int32, result_type(a, b).shape))
def matmul_to_int32(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """The product of quantized matrices."""
    matmul(out, a, b)


def _matrix_times_vector(product: Product) -> None:
    def dot(row: Row) -> None:
        batch, number = row.at
        matrices = product.matrices(batch)
        total = row.reduce(_ADD, lambda index: matrices.a(number, index[-1]) * matrices.b(index[-1], 0))
        matrices.store(number, 0, total)

    rowwise((product.batches, product.rows, product.depth), dot)

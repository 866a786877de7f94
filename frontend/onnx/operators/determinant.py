"""ONNX's Det, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from ....base.errors import FusileError
from ....ir.expr import Dim
from ...graph import reductions
from ...graph.control import loop
from ...graph.creation import arange, ones
from ...graph.elementwise import astype, where
from ...graph.indexing import take_along_axis
from ...graph.value import TensorValue
from ...graph.views import in_shape, narrow, squeeze
from ..node import Node, operator


@operator("Det")
def determinant(node: Node) -> TensorValue:
    x = node[0]
    if x.ndim < 2:
        raise FusileError(f"needs square matrices, but got {x.type}")
    *batch, size, _ = x.shape
    wide = x.dtype.accumulator
    start = [astype(in_shape(x, (*batch, size, size), "the input"), wide), ones((*batch, 1, 1), dtype=wide)]
    product = start[1] if size == 0 else loop(_eliminate, start, at_most=size)[0][1]
    return astype(squeeze(product, (-2, -1)), x.dtype)


def _eliminate(
    step: Dim, matrix: TensorValue, product: TensorValue
) -> tuple[bool, list[TensorValue], list[TensorValue]]:
    """Clear one column below the diagonal, and multiply the product by its pivot."""
    columns = matrix.ndim - 1
    rows = arange(matrix.shape[-1])[:, None]
    best = reductions.argmax(where(rows >= step, abs(narrow(matrix, columns, step, 1)), -1), axis=-2, keepdims=True)
    swapped = take_along_axis(matrix, where(rows == step, best, where(rows == best, step, rows)), -2)
    top = narrow(swapped, columns - 1, step, 1)
    pivot = narrow(top, columns, step, 1)
    factors = where((rows > step) & (pivot != 0), narrow(swapped, columns, step, 1) / pivot, 0)
    return True, [swapped - factors * top, where(best == step, product, -product) * pivot], []

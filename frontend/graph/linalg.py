"""Matrix products."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType, promote
from ...base.errors import FusileError
from ...ir import graph
from ...ir.expr import format_shape
from .broadcasting import agree, broadcast_shapes, stretch
from .elementwise import NUMERIC, astype, check_kind
from .offsets import as_offsets
from .operation import operation
from .primitives import add_op, as_tensor, make_view, tensor_attr
from .value import TensorValue
from .views import expand_dims, in_shape, reshape, squeeze


@operation
def matmul(x1: Any, x2: Any, /) -> TensorValue:
    """`x1 @ x2`, with NumPy's rules for vectors and for batches. 16-bit floats accumulate in float32."""
    return matrix_product(as_tensor(x1), as_tensor(x2))


@operation
def grouped_matmul(x: Any, weights: Any, offsets: Any) -> TensorValue:
    """The rows `offsets[g] : offsets[g + 1]` of `x [rows, k]` times `weights[g]`, for `weights [groups, k, n]`.

    The offsets must rise from 0 to `rows`. A group may be empty, and then its matrix is not read.
    """
    a, b = as_tensor(x), as_tensor(weights)
    if (a.ndim, b.ndim) != (2, 3):
        raise FusileError(f"needs x as [rows, k] and weights as [groups, k, n], but they are {a.type} and {b.type}")
    dtype = promote(a.dtype, b.dtype)
    check_kind(dtype, NUMERIC)
    rows, (groups, _, columns) = a.shape[0], b.shape
    problem = f"the inner dimensions differ: {format_shape(a.shape)} @ {format_shape(b.shape)}"
    depth = agree(a.shape[1], b.shape[1], problem)
    a, b = (
        in_shape(astype(a, dtype), (rows, depth), "x"),
        in_shape(astype(b, dtype), (groups, depth, columns), "weights"),
    )
    bounds = in_shape(as_offsets(offsets, rows), (groups + 1,), "offsets")
    return add_op(graph.GroupedMatmulOp.make([a._ssa, b._ssa, bounds._ssa], [tensor_attr(dtype, (rows, columns))]))[0]


def matrix_product(a: TensorValue, b: TensorValue, widened_to: DType | None = None) -> TensorValue:
    """`matmul`, which can add up int8 in int32."""
    operands = f"{format_shape(a.shape)} @ {format_shape(b.shape)}"
    if a.ndim == 0 or b.ndim == 0:
        raise FusileError(f"an operand has rank 0: {operands}; use * to scale")
    dtype = promote(a.dtype, b.dtype)
    check_kind(dtype, NUMERIC)
    vector_axes = [axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1]
    a = astype(expand_dims(a, 0) if a.ndim == 1 else a, dtype)
    b = astype(expand_dims(b, 1) if b.ndim == 1 else b, dtype)
    depth = agree(a.shape[-1], b.shape[-2], f"the inner dimensions differ: {operands}")
    batch = broadcast_shapes([a.shape[:-2], b.shape[:-2]])
    rows, columns = a.shape[-2], b.shape[-1]
    a = stretch(make_view(a, (*a.shape[:-1], depth), lambda at: at), (*batch, rows, depth))
    b = make_view(b, (*b.shape[:-2], depth, columns), lambda at: at)
    shared = all(size == 1 for size in b.shape[:-2])
    b = reshape(b, (depth, columns)) if shared else stretch(b, (*batch, depth, columns))
    result_type = tensor_attr(widened_to or dtype, (*batch, rows, columns))
    (result,) = add_op(graph.MatmulOp.make([a._ssa, b._ssa], [result_type]))
    return squeeze(result, vector_axes)

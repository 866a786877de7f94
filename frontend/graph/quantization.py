"""Linear quantization, `x = (q - zero_point) * scale`, and the exact product of quantized matrices."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...base.encodings import Encoding
from ...base.errors import FusileError
from ...ir import graph
from ...ir.expr import ceildiv, format_shape
from . import reductions
from .broadcasting import agree, stretch_to
from .elementwise import FLOAT, INTEGER, astype, check_kind, in_type_of, round
from .linalg import matrix_product
from .operation import operation
from .primitives import add_op, as_tensor, make_view, normalize_axis, tensor_attr
from .value import TensorValue
from .windows import counts_per_axis


def _spread(name: str, parameter: TensorValue, x: TensorValue, axis: int | None, block_size: int | None) -> TensorValue:
    """A scale or a zero point, with an element for each of `x`'s."""
    if parameter.size == 1 and block_size is None:
        return make_view(parameter, x.shape, lambda _: [0] * parameter.ndim)
    if axis is None and block_size is None:
        raise FusileError(f"{name} is {parameter.type}; give the axis that it runs along")
    place = normalize_axis(-1 if axis is None else axis, x.ndim)
    if block_size is None:
        shape, block, used = [x.shape[place]], 1, [place]
    else:
        (block,), used = counts_per_axis("block_size", block_size, 1), range(x.ndim)
        shape = [ceildiv(size, block) if a == place else size for a, size in enumerate(x.shape)]
    problem = f"{name} must have shape {format_shape(shape)} for {x.type}, but it is {parameter.type}"
    if parameter.ndim != len(shape):
        raise FusileError(problem)
    for size, wanted in zip(parameter.shape, shape, strict=True):
        agree(size, wanted, problem)
    return make_view(parameter, x.shape, lambda at: [at[a] // block if a == place else at[a] for a in used])


def _holding(integers: DType, floats: DType) -> DType:
    """A float type that is exact on the integers and their differences, and no coarser than `floats`."""
    if integers.bits > 32:
        raise FusileError(f"quantized integers have at most 32 bits, but these are {integers}")
    return floats.accumulator if integers.bits <= 16 else DType.float64


@operation
def quantize(
    x: Any,
    /,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int | None = None,
    block_size: int | None = None,
    dtype: DType | None = None,
) -> TensorValue:
    """`round(x / scale) + zero_point`, saturated to `dtype`, which is the zero point's or else `int8`."""
    x = as_tensor(x)
    check_kind(x.dtype, FLOAT)
    zero = None if zero_point is None else in_type_of(zero_point, DType.of(dtype or DType.int8))
    target = DType.of(dtype or (DType.int8 if zero is None else zero.dtype))
    check_kind(target, INTEGER)
    if zero is not None and zero.dtype is not target:
        raise FusileError(f"the zero point is {zero.dtype}, but the result is to be {target}")
    steps = round(x / _spread("scale", in_type_of(scale, x.dtype), x, axis, block_size))
    wide = astype(steps, _holding(target, steps.dtype))
    if zero is not None:
        wide += astype(_spread("zero_point", zero, x, axis, block_size), wide.dtype)
    return astype(wide, target)


@operation
def dequantize(
    x: Any,
    /,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int | None = None,
    block_size: int | None = None,
    dtype: DType | None = None,
) -> TensorValue:
    """`(x - zero_point) * scale`, in `dtype`, which is the scale's by default."""
    x, step = as_tensor(x), in_type_of(scale, DType.of(dtype or DType.float32))
    target = DType.of(dtype or step.dtype)
    zero = None if zero_point is None else in_type_of(zero_point, x.dtype)
    for integers in (x, x if zero is None else zero):
        check_kind(integers.dtype, INTEGER)
    for floats in (step.dtype, target):
        check_kind(floats, FLOAT)
    steps = astype(x, _holding(x.dtype, target))
    if zero is not None:
        steps -= astype(_spread("zero_point", zero, x, axis, block_size), steps.dtype)
    return astype(astype(steps, target.accumulator) * _spread("scale", step, x, axis, block_size), target)


def _signed(x: TensorValue, zero: TensorValue | None) -> tuple[TensorValue, TensorValue | None]:
    """An 8-bit tensor as int8, and the int32 zero point under which it means the same."""
    wide = None if zero is None else astype(zero, DType.int32)
    if x.dtype is DType.int8:
        return x, wide
    shifted = astype(-128, DType.int32) if wide is None else wide - 128
    return astype(x ^ 128, DType.int8), shifted


def integer_matmul(
    a: TensorValue, a_zero: TensorValue | None, b: TensorValue, b_zero: TensorValue | None
) -> TensorValue:
    """`(a - a_zero) @ (b - b_zero)` in int32, for 8-bit matrices whose zero points do not vary along the sums.

    The zero points are multiplied out, so that constant weights stay 8-bit and are packed that way.
    """
    for x, zero, axis in ((a, a_zero, -1), (b, b_zero, -2)):
        if zero is not None:
            stretch_to(zero, tuple(1 if place == x.ndim + axis else size for place, size in enumerate(x.shape)))
    (a, a_zero), (b, b_zero) = _signed(a, a_zero), _signed(b, b_zero)
    result = matrix_product(a, b, DType.int32)
    if a_zero is not None:
        result -= a_zero * reductions.sum(b, axis=-2, dtype=DType.int32, keepdims=True)
    if b_zero is not None:
        rows = reductions.sum(a, axis=-1, dtype=DType.int32, keepdims=True)
        result -= (rows if a_zero is None else rows - a_zero * a.shape[-1]) * b_zero
    return result


@operation
def dequantize_blocks(blocks: Any, /, encoding: str) -> TensorValue:
    """The `float32` rows that rows of `uint8` stand for, in an encoding such as `"q8_0"`, `"q4_k"` or `"int4_g128"`.

    `x @ result.T` and `result[indices]` read the blocks directly.
    """
    blocks, known = as_tensor(blocks), Encoding.named(encoding)
    result = graph.decoded_type(blocks.type, known)
    return add_op(graph.DecodeOp.make([blocks._ssa], [tensor_attr(result.dtype, result.shape)], encoding=known.name))[0]

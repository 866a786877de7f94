"""ONNX's quantized operators."""

from __future__ import annotations

from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ...graph import reductions
from ...graph.broadcasting import stretch_to
from ...graph.convolution import conv
from ...graph.elementwise import ANY, astype, elementwise, maximum, minimum, where
from ...graph.quantization import dequantize, integer_matmul, quantize
from ...graph.value import TensorValue
from ...graph.views import expand_dims, reshape, squeeze
from ..node import Node, dtype_of, operator
from .convolution import window_of
from .windows import window_options


def _granularity(node: Node) -> dict[str, Any]:
    return {"axis": node.get("axis", 1 if node[0].ndim > 1 else 0), "block_size": node.get("block_size") or None}


def _dtype(node: Node, attribute: str, default: DType) -> DType:
    return dtype_of(code) if (code := node.get(attribute)) else default


@operator("QuantizeLinear")
def quantize_linear(node: Node) -> TensorValue:
    precision = _dtype(node, "precision", node[1].dtype)
    x, scale = (astype(node[n], precision if precision.is_float else DType.float64) for n in (0, 1))
    dtype = _dtype(node, "output_dtype", node[2].dtype if node.has(2) else DType.uint8)
    return quantize(x, scale, node.optional(2), dtype=dtype, **_granularity(node))


@operator("DequantizeLinear")
def dequantize_linear(node: Node) -> TensorValue:
    dtype = _dtype(node, "output_dtype", node[1].dtype)
    return dequantize(node[0], node[1], node.optional(2), dtype=dtype, **_granularity(node))


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(node: Node) -> list[TensorValue]:
    low, high = minimum(reductions.min(node[0]), 0), maximum(reductions.max(node[0]), 0)
    scale = where(low == high, 1, (high - low) / 255)
    zero = quantize(-low, scale, dtype=DType.uint8)
    return [quantize(node[0], scale, zero), scale, zero]


def _per_row(parameter: TensorValue) -> TensorValue:
    return expand_dims(parameter, 1) if parameter.ndim == 1 else parameter


def _product(a: TensorValue, a_zero: TensorValue | None, b: TensorValue, b_zero: TensorValue | None) -> TensorValue:
    """A vector counts as a matrix here, and `_without_vector_axes` undoes that."""
    if a.ndim == 0 or b.ndim == 0:
        raise FusileError(f"needs matrices or vectors, but got {a.type} and {b.type}")
    a, b = expand_dims(a, 0) if a.ndim == 1 else a, _per_row(b)
    return integer_matmul(a, None if a_zero is None else _per_row(a_zero), b, b_zero)


def _without_vector_axes(result: TensorValue, a: TensorValue, b: TensorValue) -> TensorValue:
    return squeeze(result, [axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1])


@operator("MatMulInteger")
def mat_mul_integer(node: Node) -> TensorValue:
    return _without_vector_axes(_product(node[0], node.optional(2), node[1], node.optional(3)), node[0], node[1])


def _requantized(sums: TensorValue, scale: TensorValue, zero: TensorValue) -> TensorValue:
    return quantize(astype(sums, DType.float32) * stretch_to(scale, sums.shape), 1, zero)


@operator("QLinearMatMul")
def q_linear_mat_mul(node: Node) -> TensorValue:
    a_scale, b_scale, scale = (astype(node[n], DType.float32) for n in (1, 4, 6))
    sums = _product(node[0], node[2], node[3], node[5])
    return _without_vector_axes(_requantized(sums, _per_row(a_scale) * b_scale / scale, node[7]), node[0], node[3])


def _per_filter(parameter: TensorValue, later_axes: int) -> TensorValue:
    return reshape(parameter, [parameter.size, *[1] * later_axes])


def _convolved(
    node: Node, x: int, x_zero: int, filters: int, filter_zero: int, bias: TensorValue | None
) -> TensorValue:
    """The numbers are positions among the node's inputs. With the zero points taken off, the padding is 0."""

    def centred(position: int, zero: int) -> TensorValue:
        wide = astype(node[position], DType.int32)
        if not node.has(zero):
            return wide
        offset = _per_filter(node[zero], wide.ndim - 1) if position == filters else reshape(node[zero], [])
        return wide - stretch_to(astype(offset, DType.int32), wide.shape)

    options = window_options(node, node[x].shape[2:], window_of(node, node[filters]))
    return conv(centred(x, x_zero), centred(filters, filter_zero), bias, groups=node.get("group", 1), **options)


@operator("ConvInteger")
def conv_integer(node: Node) -> TensorValue:
    return _convolved(node, x=0, x_zero=2, filters=1, filter_zero=3, bias=None)


@operator("QLinearConv")
def q_linear_conv(node: Node) -> TensorValue:
    sums = _convolved(node, x=0, x_zero=2, filters=3, filter_zero=5, bias=node.optional(8))
    scale = reshape(node[1], []) * _per_filter(node[4], sums.ndim - 2) / reshape(node[6], [])
    return _requantized(sums, scale, node[7])


@operator("BitCast")
def bit_cast(node: Node) -> TensorValue:
    x, target = node[0], dtype_of(node.get("to"))
    if x.dtype.itemsize != target.itemsize:
        raise FusileError(f"needs types of one width, but got {x.dtype} and {target}")
    if DType.bool in (x.dtype, target):  # Its byte is 0 or 1.
        return astype(x, target)
    return elementwise(lambda element: element.bitcast(target), x, kinds=ANY)

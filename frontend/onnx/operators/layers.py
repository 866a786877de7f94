"""ONNX's matrix products, activations and normalisations."""

from __future__ import annotations

from collections.abc import Callable

from ....base.dtypes import DType
from ....base.errors import FusileError
from ...graph import nn, reductions
from ...graph.broadcasting import stretch_to
from ...graph.creation import arange, full
from ...graph.elementwise import astype, rsqrt, select, where
from ...graph.linalg import matmul
from ...graph.primitives import normalize_axis
from ...graph.value import TensorValue
from ...graph.views import expand_dims, matrix_transpose, reshape
from ..node import OPERATORS, Node, dtype_of, operator

_ACTIVATIONS: dict[str, Callable[[Node], TensorValue]] = {
    "Celu": lambda node: nn.elu(node[0] / node.get("alpha", 1.0)) * node.get("alpha", 1.0),
    "Elu": lambda node: nn.elu(node[0], node.get("alpha", 1.0)),
    "Gelu": lambda node: nn.gelu(node[0], node.get("approximate", "none")),
    "HardSigmoid": lambda node: nn.hard_sigmoid(node[0], node.get("alpha", 0.2), node.get("beta", 0.5)),
    "HardSwish": lambda node: nn.hard_swish(node[0]),
    "LeakyRelu": lambda node: nn.leaky_relu(node[0], node.get("alpha", 0.01)),
    "Mish": lambda node: nn.mish(node[0]),
    "PRelu": lambda node: where(node[0] < 0, node[0] * stretch_to(node[1], node[0].shape), node[0]),
    "Relu": lambda node: nn.relu(node[0]),
    "Selu": lambda node: nn.elu(node[0], node.get("alpha", 1.6732632423543772)) * node.get("gamma", 1.0507009873554805),
    "Sigmoid": lambda node: nn.sigmoid(node[0]),
    "Softplus": lambda node: nn.softplus(node[0]),
    "Softsign": lambda node: nn.activation(node[0], lambda x: x / (abs(x) + 1)),
    "Swish": lambda node: node[0] * nn.sigmoid(node[0] * node.get("alpha", 1.0)),
    "ThresholdedRelu": lambda node: nn.activation(node[0], lambda x: select(x > node.get("alpha", 1.0), x, 0)),
}
OPERATORS.update(_ACTIVATIONS)


@operator("Shrink")
def shrink(node: Node) -> TensorValue:
    x = node[0] if node[0].dtype.is_float else astype(node[0], DType.float64)
    limit, bias = node.get("lambd", 0.5), node.get("bias", 0.0)
    return astype(where(x < -limit, x + bias, where(x > limit, x - bias, 0)), node[0].dtype)


@operator("MatMul")
def mat_mul(node: Node) -> TensorValue:
    return matmul(node[0], node[1])


@operator("Gemm")
def gemm(node: Node) -> TensorValue:
    a, b = node[0], node[1]
    if b.ndim != 2 or (a.ndim != 2 and node.opset < 29):
        raise FusileError(f"needs two matrices, but got {a.type} and {b.type}")

    def scaled(x: TensorValue, factor: float) -> TensorValue:
        if factor == 1:
            return x
        return x * factor if x.dtype.is_float else astype(astype(x, DType.float64) * factor, x.dtype)

    a = matrix_transpose(a) if node.get("transA", 0) and a.ndim > 1 else a
    product = scaled(a @ (b.T if node.get("transB", 0) else b), node.get("alpha", 1.0))
    if not node.has(2) or node.get("beta", 1.0) == 0:  # Not even a NaN in C counts then.
        return product
    return product + stretch_to(scaled(node[2], node.get("beta", 1.0)), product.shape)


def _from_axis_on(x: TensorValue, axis: int) -> tuple[int, ...]:
    return tuple(range(normalize_axis(axis, x.ndim), x.ndim))


def _softmax_axes(node: Node) -> tuple[int, ...]:
    """Before opset 13, the input counted as a matrix whose rows start at `axis`."""
    x = node[0]
    return _from_axis_on(x, node.get("axis", 1)) if node.opset < 13 else (normalize_axis(node.get("axis", -1), x.ndim),)


@operator("Softmax", "LogSoftmax")
def softmax(node: Node) -> TensorValue:
    return (nn.softmax if node.type == "Softmax" else nn.log_softmax)(node[0], _softmax_axes(node))


@operator("Hardmax")
def hardmax(node: Node) -> TensorValue:
    x, axes = node[0], _softmax_axes(node)
    rows = reshape(x, [*x.shape[: axes[0]], reductions.count_of(x, axes), *x.shape[axes[-1] + 1 :]])
    positions = expand_dims(arange(rows.shape[axes[0]]), tuple(range(1, rows.ndim - axes[0])))
    return reshape(astype(positions == reductions.argmax(rows, axis=axes[0], keepdims=True), x.dtype), x.shape)


@operator("LayerNormalization")
def layer_normalization(node: Node) -> list[TensorValue]:
    x, axes, eps = node[0], _from_axis_on(node[0], node.get("axis", -1)), node.get("epsilon", 1e-5)
    result = nn.layer_norm(x, node[1], node.optional(2), axis=axes, eps=eps)
    if node.output_count == 1:
        return [result]
    wide, stashed = reductions.widened(x)[0], dtype_of(node.get("stash_type", 1))
    statistics = [
        reductions.mean(wide, axis=axes, keepdims=True),
        rsqrt(reductions.var(wide, axis=axes, keepdims=True) + eps),
    ]
    return [result, *(astype(each, stashed) for each in statistics)]


@operator("RMSNormalization")
def rms_normalization(node: Node) -> TensorValue:
    axes = _from_axis_on(node[0], node.get("axis", -1))
    return astype(nn.rms_norm(node[0], node[1], axis=axes, eps=node.get("epsilon", 1e-5)), node[1].dtype)


@operator("Dropout")
def dropout(node: Node) -> list[TensorValue]:
    if node.has(2) and node.number(2) and not (node.has(1) and node.number(1) == 0):
        raise FusileError("training mode is not supported; export the model for inference")
    return [node[0], full(node[0].shape, True, dtype=DType.bool if node.opset >= 10 else node[0].dtype)]

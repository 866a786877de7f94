"""ONNX's random operators."""

from __future__ import annotations

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.index_map import Shape
from ...graph import noise
from ...graph.elementwise import astype
from ...graph.reductions import argmax, widened
from ...graph.value import TensorValue
from ...graph.views import expand_dims
from ..node import Node, dtype_of, operator


def _key(node: Node) -> TensorValue:
    return node.scope.conversion.seeds.next_key(node.get("seed"))


def _dtype(node: Node, default: DType) -> DType:
    return dtype_of(node.get("dtype")) if "dtype" in node.attributes else default


def _result_type(node: Node) -> tuple[Shape, DType]:
    shape, default = (node[0].shape, node[0].dtype) if node.has(0) else (tuple(node.get("shape")), DType.float32)
    if not (dtype := _dtype(node, default)).is_float:
        raise FusileError(f"its dtype must be a float, not {dtype}")
    return shape, dtype


@operator("RandomUniform", "RandomUniformLike")
def random_uniform(node: Node) -> TensorValue:
    low, high = node.get("low", 0.0), node.get("high", 1.0)
    fraction, dtype = widened(noise.uniform(_key(node), *_result_type(node)))
    return astype(low + (high - low) * fraction, dtype)


@operator("RandomNormal", "RandomNormalLike")
def random_normal(node: Node) -> TensorValue:
    standard, dtype = widened(noise.normal(_key(node), *_result_type(node)))
    return astype(node.get("mean", 0.0) + node.get("scale", 1.0) * standard, dtype)


@operator("Bernoulli")
def bernoulli(node: Node) -> TensorValue:
    chance, dtype = widened(node[0])
    return astype(noise.uniform(_key(node), chance.shape, chance.dtype) < chance, _dtype(node, dtype))


@operator("Multinomial")
def multinomial(node: Node) -> TensorValue:
    (logits, _), dtype = widened(node[0]), _dtype(node, DType.int32)
    if logits.ndim != 2 or dtype not in (DType.int32, DType.int64):
        raise FusileError(f"it takes [batch, classes] to int32 or int64, not {node[0].type} to {dtype}")
    batch, classes = logits.shape
    jitter = noise.gumbel(_key(node), (batch, node.get("sample_size", 1), classes), logits.dtype)
    return astype(argmax(expand_dims(logits, 1) + jitter, axis=2), dtype)

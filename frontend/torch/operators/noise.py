"""Random operators. Their draws come from the model's seed input, not from PyTorch's generator."""

from __future__ import annotations

from typing import Any

from ....base.dtypes import DType
from ....ir.expr import Dim
from ...graph import noise
from ...graph.elementwise import astype, log
from ...graph.reductions import argmax, widened
from ...graph.sorting import top_k
from ...graph.value import TensorValue
from ...graph.views import expand_dims
from ..call import Call, operator


@operator("rand", "rand_like")
def rand(call: Call, *_: Any, **__: Any) -> TensorValue:
    return noise.uniform(call.seeds.next_key(), call.shape, call.dtype)


@operator("randn", "randn_like")
def randn(call: Call, *_: Any, **__: Any) -> TensorValue:
    return noise.normal(call.seeds.next_key(), call.shape, call.dtype)


@operator("normal", "normal_functional")
def normal(call: Call, *arguments: Any, **_: Any) -> TensorValue:
    mean, deviation = arguments[1:] if call.node.target._opname == "normal_functional" else arguments[:2]  # type: ignore
    return mean + deviation * widened(randn(call))[0]


@operator("uniform")
def uniform(call: Call, _: TensorValue, low: float, high: float, **__: Any) -> TensorValue:
    return low + (high - low) * widened(rand(call))[0]


@operator("bernoulli")
def bernoulli(call: Call, *arguments: Any, **_: Any) -> TensorValue:
    return noise.uniform(call.seeds.next_key(), call.shape, DType.float64) < astype(arguments[-1], DType.float64)


@operator("multinomial")
def multinomial(call: Call, weights: TensorValue, count: Dim, replaces: bool, **_: Any) -> TensorValue:
    logits, key = log(widened(weights)[0]), call.seeds.next_key()
    if replaces or count == 1:
        shape = (*call.shape, logits.shape[-1])
        return argmax(expand_dims(logits, -2) + noise.gumbel(key, shape, logits.dtype), axis=-1)
    return top_k(logits + noise.gumbel(key, logits.shape, logits.dtype), count)[1]

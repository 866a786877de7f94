"""Matrix products, normalisations and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.expr import Dim, floordiv, product
from ...graph import channel_norms, nn, reductions, selection
from ...graph.contraction import einsum
from ...graph.creation import full, tril, zeros
from ...graph.elementwise import astype, exp, log, rsqrt, sqrt, where
from ...graph.linalg import matmul
from ...graph.reductions import widened
from ...graph.value import TensorValue
from ...graph.views import expand_dims, reshape
from ..call import Call, operator
from .arithmetic import operand, scaled
from .indexing import as_rows


@operator("mm", "bmm", "matmul", "mv", "dot", "_int_mm")
def product_of(call: Call, a: TensorValue, b: TensorValue, *_: Any) -> TensorValue:
    return matmul(astype(a, call.dtype), astype(b, call.dtype))


@operator("linear")
def linear(_: Call, x: TensorValue, weight: TensorValue, bias: TensorValue | None) -> TensorValue:
    result = matmul(x, weight.T)
    return result if bias is None else result + bias


@operator("addmm.default", "baddbmm.default", "addmv")
def add_product(call: Call, x: TensorValue, a: TensorValue, b: TensorValue, *, beta: Any, alpha: Any) -> TensorValue:
    """A `beta` of 0 drops `x`, NaNs and all."""
    result = scaled(matmul(a, b), operand(alpha, call.dtype))
    return result if isinstance(beta, int | float) and beta == 0 else result + scaled(x, operand(beta, call.dtype))


@operator("einsum")
def einsum_(call: Call, equation: str, operands: Sequence[TensorValue], **_: Any) -> TensorValue:
    return einsum(equation, *(astype(x, call.dtype) for x in operands))


@operator("_cdist_forward")
def distances(_: Call, a: TensorValue, b: TensorValue, power: float, __: Any) -> TensorValue:
    gaps = abs(expand_dims(widened(a)[0], -2) - expand_dims(widened(b)[0], -3))
    if power in (0, 1):
        return reductions.sum(gaps != 0 if power == 0 else gaps, -1)
    if power == math.inf:
        return reductions.max(gaps, -1).clip(0)
    return sqrt(reductions.sum(gaps * gaps, -1)) if power == 2 else reductions.sum(gaps**power, -1) ** (1 / power)


@operator("_pdist_forward")
def pairwise_distances(call: Call, x: TensorValue, power: float) -> TensorValue:
    above_diagonal = ~tril(full([x.shape[0], x.shape[0]], True))
    return selection.getitem(distances(call, x, x, power, None), above_diagonal)


@operator("softmax.int", "_softmax")
def softmax(call: Call, x: TensorValue, axis: int, _: Any) -> TensorValue:
    return reshape(nn.softmax(as_rows(astype(x, call.dtype)), axis), x.shape)


@operator("log_softmax.int", "_log_softmax")
def log_softmax(call: Call, x: TensorValue, axis: int, _: Any) -> TensorValue:
    return reshape(nn.log_softmax(as_rows(astype(x, call.dtype)), axis), x.shape)


@operator("_safe_softmax")
def safe_softmax(call: Call, x: TensorValue, axis: int, _: Any) -> TensorValue:
    return reshape(_attention_weights(widened(as_rows(astype(x, call.dtype)))[0], axis)[0], x.shape)


def _attention_weights(scores: TensorValue, axis: int) -> tuple[TensorValue, TensorValue]:
    """The softmax, which is 0 for a row that is all masked, and the logarithm of its divisor."""
    top = reductions.max(scores, axis, keepdims=True)
    shift = where(top == -math.inf, 0, top)
    weights = exp(scores - shift)
    total = reductions.sum(weights, axis, keepdims=True)
    return weights * where(total == 0, 0, 1 / total), where(total == 0, 0, shift + log(total))


@operator("scaled_dot_product_attention")
def attention(_: Call, *arguments: Any, scale: float | None, enable_gqa: bool) -> TensorValue:
    return _attend(*arguments, scale)[0]


@operator("_scaled_dot_product_flash_attention_for_cpu")
def cpu_attention(_: Call, *arguments: Any, attn_mask: Any, scale: float | None) -> list[TensorValue]:
    *tensors, dropout, is_causal = arguments
    return _attend(*tensors, attn_mask, dropout, is_causal, scale)  # type: ignore


def _attend(
    query: TensorValue, key: TensorValue, value: TensorValue, mask: Any, dropout: float, is_causal: bool, scale: Any
) -> list[TensorValue]:
    """The scores stay in float32, as they do in PyTorch's kernels."""
    refuse_dropout(dropout, True)
    query, key, value = (widened(x)[0] for x in (query, _for_each_head(key, query), _for_each_head(value, query)))
    depth = query.shape[-1]
    if scale is None:
        scale = 1 / math.sqrt(max(depth, 1)) if isinstance(depth, int) else rsqrt(astype(depth, query.dtype))
    scores = scaled(matmul(query, key.mT), scale)
    if is_causal:
        scores = where(tril(full(scores.shape[-2:], True)), scores, -math.inf)
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype is DType.bool else scores + astype(mask, scores.dtype)
    weights, logarithms = _attention_weights(scores, -1)
    return [matmul(weights, value), logarithms[..., 0]]


def _for_each_head(x: TensorValue, query: TensorValue) -> TensorValue:
    """In grouped-query attention, several heads share a key and a value."""
    if min(x.ndim, query.ndim) < 3 or x.shape[-3] in (1, query.shape[-3]) or query.shape[-3] == 1:
        return x
    return selection.repeat(x, floordiv(query.shape[-3], x.shape[-3]), axis=-3)


def refuse_dropout(rate: float, training: bool | None) -> None:
    if training is not False and rate != 0:
        raise FusileError("dropout is random in training mode; call module.eval() first")


@operator("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(_: Call, x: TensorValue, rate: float, training: bool) -> TensorValue:
    refuse_dropout(rate, training)
    return x


@operator("native_dropout")
def dropout_with_mask(_: Call, x: TensorValue, rate: float, training: bool | None) -> list[TensorValue]:
    refuse_dropout(rate, training)
    return [x, full(x.shape, True)]


def _statistics(x: TensorValue, axes: Sequence[int], epsilon: float) -> list[TensorValue]:
    """The mean and the inverse deviation, which a norm also gives for the sake of its gradient."""
    wide, _ = widened(x)
    return [reductions.mean(wide, axes, keepdims=True), rsqrt(reductions.var(wide, axes, keepdims=True) + epsilon)]


@operator("layer_norm", "native_layer_norm")
def layer_norm(call: Call, x: TensorValue, shape: Sequence[Dim], weight: Any, bias: Any, eps: float, *_: Any) -> Any:
    axes = range(x.ndim - len(shape), x.ndim)
    result = nn.layer_norm(x, weight, bias, axis=axes, eps=eps)
    return [result, *_statistics(x, axes, eps)] if call.wants(1) or call.wants(2) else result


@operator("group_norm")
def group_norm(_: Call, x: TensorValue, groups: int, weight: Any, bias: Any, eps: float, *__: Any) -> TensorValue:
    return channel_norms.group_norm(x, groups, weight, bias, epsilon=eps)


@operator("native_group_norm")
def group_norm_with_statistics(call: Call, x: TensorValue, weight: Any, bias: Any, *options: Any) -> list[TensorValue]:
    *_, groups, eps = options
    rows = reshape(x, [x.shape[0], groups, floordiv(product(x.shape[1:]), groups)])
    return [group_norm(call, x, groups, weight, bias, eps), *(each[..., 0] for each in _statistics(rows, [2], eps))]


@operator("_native_batch_norm_legit_no_training")
def batch_norm(call: Call, x: TensorValue, weight: Any, bias: Any, mean: Any, variance: Any, *options: float) -> Any:
    result = channel_norms.batch_norm(x, mean, variance, weight, bias, epsilon=options[-1])
    return [result, *(zeros(call.sizes(fake.shape)) for fake in call.node.meta["val"][1:])]

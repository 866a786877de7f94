"""Attention, under the names that PyTorch has for each of its kernels."""

from __future__ import annotations

import math
from typing import Any

from ....base.dtypes import DType
from ....ir.expr import floordiv
from ...graph import nn, reductions, selection
from ...graph.creation import full, tril
from ...graph.elementwise import astype, exp, log, rsqrt, where
from ...graph.linalg import matmul
from ...graph.primitives import require
from ...graph.reductions import widened
from ...graph.value import TensorValue
from ...graph.views import moveaxis, reshape, split
from ..call import Call, operator
from .arithmetic import scaled
from .indexing import as_rows
from .layers import linear, refuse_dropout

_PADDING_MASK = 1  # A mask of `[batch, keys]`. Any other broadcasts to the scores.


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
    query, key, value, mask, dropout, is_causal = arguments
    return _attend(query, key, value, mask, dropout, is_causal, scale)[0]


@operator("_scaled_dot_product_flash_attention_for_cpu")
def cpu_attention(_: Call, *arguments: Any, attn_mask: Any, scale: float | None) -> list[TensorValue]:
    query, key, value, dropout, is_causal = arguments
    return _attend(query, key, value, attn_mask, dropout, is_causal, scale)


@operator("_scaled_dot_product_flash_attention.default")
def flash_attention(__: Call, *arguments: Any, scale: float | None) -> TensorValue:
    query, key, value, dropout, is_causal, _ = arguments
    if is_causal and query.shape[-2] != key.shape[-2]:  # This kernel would align the mask with the last key.
        require(query.shape[-2], "==", key.shape[-2], "a causal mask must be square here")
    return _attend(query, key, value, None, dropout, is_causal, scale)[0]


@operator("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def biased_attention(__: Call, *arguments: Any, scale: float | None) -> TensorValue:
    query, key, value, bias, _, dropout, is_causal = arguments[:7]
    return _attend(query, key, value, bias, dropout, is_causal, scale)[0]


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


@operator("_native_multi_head_attention")
def multi_head_attention(call: Call, *arguments: Any) -> list[TensorValue]:
    """The fast path of `nn.MultiheadAttention`. Its mask is true where attention is not allowed."""
    *inputs, width, heads, weight, bias, out_weight, out_bias, mask, _, averages, mask_kind = arguments
    projected = [linear(call, *each) for each in zip(inputs, split(weight, 3), split(bias, 3), strict=True)]
    query, key, value = (moveaxis(reshape(x, [*x.shape[:2], heads, width // heads]), 1, 2) for x in projected)
    scores = matmul(widened(query)[0], widened(key)[0].mT) * (width // heads) ** -0.5
    if mask is not None:
        if mask.ndim == 2 and mask_kind == _PADDING_MASK:
            mask = mask[:, None, None]
        scores = where(astype(mask, DType.bool), -math.inf, scores)
    weights = astype(nn.softmax(scores), value.dtype)
    result = linear(call, reshape(moveaxis(matmul(weights, value), 1, 2), inputs[0].shape), out_weight, out_bias)
    return [result, reductions.mean(weights, 1) if averages else weights][: 1 + call.wants(1)]


@operator("_transformer_encoder_layer_fwd")
def encoder_layer(call: Call, x: TensorValue, *arguments: Any) -> TensorValue:
    """The fast path of `nn.TransformerEncoderLayer`."""
    projections, (uses_gelu, norm_first, eps), weights = arguments[:6], arguments[6:9], arguments[9:17]
    mask, mask_kind = arguments[17:]

    def attend(x: TensorValue) -> TensorValue:
        return multi_head_attention(call, x, x, x, *projections, mask, False, False, mask_kind)[0]

    def feed_forward(x: TensorValue) -> TensorValue:
        return linear(call, (nn.gelu if uses_gelu else nn.relu)(linear(call, x, *weights[4:6])), *weights[6:])

    for block, norm in ((attend, weights[:2]), (feed_forward, weights[2:4])):
        x = x + block(nn.layer_norm(x, *norm, eps=eps)) if norm_first else nn.layer_norm(x + block(x), *norm, eps=eps)
    return x

"""ONNX's operators for language models, where their definitions are slow or cannot take symbolic sizes."""

from __future__ import annotations

import functools
import math
from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.expr import Dim
from ...graph import creation, nn, reductions, views
from ...graph.broadcasting import agree, stretch_to
from ...graph.elementwise import add, astype, logical_and, rsqrt, sqrt, tanh, where
from ...graph.primitives import require
from ...graph.value import TensorValue
from ..node import Node, dtype_of, operator

_MOST_UNROLLED_TAPS = 32


@operator("Attention")
def attention(node: Node) -> list[TensorValue]:
    """The definition copies the keys and values for each query head, and copies the keys again to scale them."""
    query, key, value = (_in_heads(node, *each) for each in enumerate(["q_num_heads", "kv_num_heads", "kv_num_heads"]))
    if node.has(4) != node.has(5) or (node.has(4) and node.has(6)):
        raise FusileError("past_key and past_value go together, and not with nonpad_kv_seqlen")
    if node.has(4):
        key, value = views.concat([node[4], key], axis=2), views.concat([node[5], value], axis=2)
    batch, heads, length, _ = query.shape
    shared = agree(key.shape[1], value.shape[1], "the keys and the values have different numbers of heads")
    require(1, "<=", shared, "there must be a head of keys, but there are {}", shared)
    require(heads % shared, "==", 0, "{} query heads cannot share {} heads of keys", heads, shared)

    def by_shared_head(left: TensorValue, right: TensorValue) -> TensorValue:
        """The query heads that share a head of `right` are the rows of one product."""
        product = views.reshape(left, [batch, shared, heads // shared * length, left.shape[3]]) @ right
        return views.reshape(product, [batch, heads, length, right.shape[3]])

    scale = node.get("scale")
    if query.dtype.bits == 16 and (scale is None or scale > 0):  # An unscaled product might overflow.
        root = astype(sqrt(_scale(scale, query, DType.float32)), query.dtype)
        products = by_shared_head(query * root, key.mT * root)
    else:
        products = by_shared_head(query, key.mT) * _scale(scale, query, query.dtype)
    cap = node.get("softcap", 0.0)
    capped = tanh(products / cap) * cap if cap else products
    scores = _masked(node, capped)
    weights = astype(_softmax(astype(scores, dtype_of(node.get("softmax_precision", query.dtype.value)))), query.dtype)
    result = astype(by_shared_head(weights, value), query.dtype)
    if node[0].ndim == 3:
        result = views.reshape(views.moveaxis(result, 1, 2), [batch, length, heads * result.shape[3]])
    if (mode := node.get("qk_matmul_output_mode", 0)) not in range(4):
        raise FusileError(f"qk_matmul_output_mode must be from 0 to 3, but it is {mode}")
    return [result, key, value, (products, capped, scores, weights)[mode]]


def _in_heads(node: Node, position: int, attribute: str) -> TensorValue:
    """An input as [batch, heads, length, size]."""
    x, heads = node[position], node.get(attribute, 0)
    if x.ndim == node[0].ndim == 4:
        return x
    if not x.ndim == node[0].ndim == 3:
        raise FusileError(f"Q, K and V must all have 3 axes or all have 4, but one is {x.type}")
    if heads < 1:
        raise FusileError(f"inputs with 3 axes need a positive {attribute}")
    return views.moveaxis(views.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), 2, 1)


def _scale(given: float | None, query: TensorValue, dtype: DType) -> TensorValue:
    if given is not None:
        return creation.full([], given, dtype=dtype)
    return astype(rsqrt(creation.constant(query.shape[3], dtype.accumulator)), dtype)


def _masked(node: Node, scores: TensorValue) -> TensorValue:
    length, total = scores.shape[2:]
    keys, allowed = creation.arange(total), []
    offset: Any = node[4].shape[2] if node.has(4) else 0
    if node.has(6):
        filled = views.in_shape(node[6], scores.shape[:1], "nonpad_kv_seqlen")[:, None, None, None]
        offset, allowed = filled - length, [keys < filled]
    ahead = keys - (creation.arange(length)[:, None] + offset)
    left, right = node.get("left_window_size", -1), node.get("right_window_size", -1)
    if min(left, right) < -1:
        raise FusileError(f"a window's size must be -1 or more, but one is {min(left, right)}")
    if left >= 0:
        allowed.append(ahead >= -left)
    is_causal = node.get("is_causal", 0)
    is_triangle = is_causal and not node.has(6)  # As a mask of its own, it becomes the kernel's `causal`.
    if (is_causal or right >= 0) and not is_triangle:
        allowed.append(ahead <= (0 if is_causal else right))
    if node.has(3):
        mask = node[3] if node[3].dtype is DType.bool else astype(node[3], scores.dtype)
        mask = stretch_to(_padded_mask(mask, total) if node.opset >= 24 and mask.ndim else mask, scores.shape)
        if mask.dtype is DType.bool:
            allowed.append(mask)
        else:
            scores = scores + mask
    if is_triangle:
        scores = where(creation.tril(creation.full([length, total], True), k=offset), scores, -math.inf)
    return where(functools.reduce(logical_and, allowed), scores, -math.inf) if allowed else scores


def _padded_mask(mask: TensorValue, total: Dim) -> TensorValue:
    require(mask.shape[-1], "<=", total, "the mask covers {} keys, but there are only {}", mask.shape[-1], total)
    widths = [*[(0, 0)] * (mask.ndim - 1), (0, total - mask.shape[-1])]
    return views.pad(mask, widths, constant_values=False if mask.dtype is DType.bool else -math.inf)


def _softmax(scores: TensorValue) -> TensorValue:
    """A query that may see no key gets zeros."""
    largest = reductions.max(reductions.widened(scores)[0], axis=-1, keepdims=True)
    return where(largest == -math.inf, 0, nn.softmax(scores))


@operator("CausalConvWithState")
def causal_conv_with_state(node: Node) -> list[Any]:
    """A window of a few taps is one map, which takes the activation too."""
    x, weights, dilation, activation = node[0], node[1], node.get("dilation", 1), node.get("activation", "none")
    if x.ndim != 3 or weights.ndim != 3 or not isinstance(taps := weights.shape[2], int) or min(taps, dilation) < 1:
        raise FusileError(
            f"needs an input [batch, channels, length], weights [channels, 1, a fixed size] and a positive dilation, "
            f"but got {x.type}, {weights.type} and {dilation}"
        )
    if activation not in ("none", "silu", "swish"):
        raise FusileError(f"the activation must be none, silu or swish, not {activation!r}")
    if taps > _MOST_UNROLLED_TAPS:
        return node.scope.conversion.expand(node)
    (batch, channels, length), kept = x.shape, (taps - 1) * dilation
    state_shape = (batch, channels, kept)
    past = (
        views.in_shape(node[3], state_shape, "past_state")
        if node.has(3)
        else creation.zeros(state_shape, dtype=x.dtype)
    )
    samples = views.concat([past, x], axis=2)
    wide = x.dtype.accumulator
    weights = astype(views.in_shape(weights, (channels, 1, taps), "the weights"), wide)
    windows = [astype(views.narrow(samples, 2, tap * dilation, length), wide) for tap in range(taps)]
    result = functools.reduce(add, (window * weights[:, :, tap] for tap, window in enumerate(windows)))
    if node.has(2):
        result = result + astype(views.in_shape(node[2], (channels,), "the bias"), wide)[:, None]
    return [
        astype(result if activation == "none" else nn.silu(result), x.dtype),
        views.narrow(samples, 2, length, kept),
    ]

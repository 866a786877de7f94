"""Attention."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ...base.errors import FusileError
from ...base.integers import is_integer
from ...ir import graph
from ...ir.expr import maximum, minimum
from .broadcasting import agree, stretch_to
from .operation import operation
from .primitives import add_op, as_tensor, require, tensor_attr
from .value import TensorValue
from .views import in_shape


def make_attention(
    q: TensorValue,
    k: TensorValue,
    v: TensorValue,
    *,
    causal: bool = False,
    window: Any = None,
    scale: Any = None,
    **extras: TensorValue | None,
) -> TensorValue:
    """A `graph.attention`, whose docstring names the extra operands. Nothing is broadcast."""
    if not isinstance(causal, numbers.Integral | np.bool_):
        raise FusileError(f"causal must be True or False, not {causal!r}")
    if is_integer(window):
        window = int(window)
    if isinstance(scale, numbers.Real) and not isinstance(scale, bool):
        scale = float(scale)
    named = {name: x for name in graph.AttentionOp.EXTRAS if (x := extras.pop(name, None)) is not None}
    assert not extras
    operands, given = [q, k, v, *named.values()], tuple(named)
    result = graph.attention_type(*(x.type for x in operands), given=given, window=window, scale=scale)
    heads, key_heads = q.shape[1], k.shape[1 + ("layer" in named)]
    shared = heads // maximum(key_heads, 1) * key_heads if heads != key_heads else heads
    require(shared, "==", heads, "{} query heads cannot share {} key heads equally", heads, key_heads)
    if "offsets" in named:
        count, tokens = named["offsets"].size, q.shape[0]
        require(minimum(tokens, 1) + 1, "<=", count, "{} offsets are too few for {} tokens", count, tokens)
    options = {"given": given or None, "causal": bool(causal), "window": window, "scale": scale}
    types = [tensor_attr(result.dtype, result.shape)]
    return add_op(graph.AttentionOp.make([x._ssa for x in operands], types, **options))[0]


@operation
def attention(
    q: Any,
    k: Any,
    v: Any,
    /,
    *,
    mask: Any = None,
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    lengths: Any = None,
    offsets: Any = None,
    key_offsets: Any = None,
) -> TensorValue:
    """`softmax(scale * q @ k.mT + mask) @ v` on `[batch, heads, length, size]`, without storing the scores.

    `k` and `v` may have fewer heads, which neighbouring query heads share. The mask broadcasts to the scores, and as
    bools says which keys to keep. The last query has the position of the last key: with `causal` a query sees no later
    key, and with `window` only those fewer than that many positions away. A query that sees no key gives zeros.

    In a padded batch, `lengths` has each sequence's number of keys. A packed batch is `[tokens, heads, size]`, where
    sequence `b` has the rows `offsets[b] : offsets[b + 1]`, or for its keys those of `key_offsets` if that is given.
    """
    q, k, v = map(as_tensor, (q, k, v))
    if offsets is None and key_offsets is not None:
        raise FusileError("key_offsets needs offsets too")
    if offsets is not None and not (mask is None and lengths is None):
        raise FusileError("a packed batch, which has offsets, takes no mask and no lengths")
    rank, form = (4, "[batch, heads, length, size]") if offsets is None else (3, "[tokens, heads, size] with offsets")
    if not q.ndim == k.ndim == v.ndim == rank:
        raise FusileError(f"needs q, k and v as {form}, but they are {q.type}, {k.type} and {v.type}")
    problem = f"q, k and v do not fit together as {form}: {q.type}, {k.type} and {v.type}"
    size = agree(q.shape[-1], k.shape[-1], problem)
    rows = [agree(first, second, problem) for first, second in zip(k.shape[:-1], v.shape[:-1], strict=True)]
    if key_offsets is None:
        rows[0] = agree(q.shape[0], rows[0], problem)
    q = in_shape(q, (rows[0] if key_offsets is None else q.shape[0], *q.shape[1:-1], size), "q")
    k, v = in_shape(k, (*rows, size), "k"), in_shape(v, (*rows, v.shape[-1]), "v")
    extras = {"lengths": lengths, "offsets": offsets, "key_offsets": offsets if key_offsets is None else key_offsets}
    tensors = {name: as_tensor(x) for name, x in extras.items() if x is not None}
    if "lengths" in tensors:
        tensors["lengths"] = in_shape(tensors["lengths"], q.shape[:1], "lengths")
    if key_offsets is not None:
        tensors["key_offsets"] = in_shape(tensors["key_offsets"], tensors["offsets"].shape, "key_offsets")
    if mask is not None:
        tensors["mask"] = stretch_to(as_tensor(mask), (*q.shape[:3], k.shape[2]))
    return make_attention(q, k, v, causal=causal, window=window, scale=scale, **tensors)

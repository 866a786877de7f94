"""Attention over a cache of keys and values, for a ragged batch of sequences."""

from __future__ import annotations

from typing import Any

from ...base import kv_cache as problems
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import graph
from ...ir.builder import Scalar
from ...ir.expr import Dim, Expr
from ...ir.types import as_dim
from . import reductions
from .attention import make_attention
from .broadcasting import stretch_to
from .creation import arange, zeros
from .elementwise import FLOAT, astype, check_kind, select
from .graph import current_graph
from .operation import operation
from .primitives import MapRegion, add_op, as_tensor, make_map, make_view, require, tensor_attr
from .value import BufferValue, TensorValue


@operation
def cached_attention(
    q: Any,
    k: Any,
    v: Any,
    cache: BufferValue,
    *,
    layer: Any,
    offsets: Any,
    lengths: Any,
    pages: Any = None,
    window: int | None = None,
    scale: float | None = None,
) -> TensorValue:
    """Append `k` and `v [tokens, kv_heads, size]` to a cache, then give causal attention of `q [tokens, heads, size]`.

    `cache` is a buffer `[layers, 2, page_count, kv_heads, page_size, size]`, and `layer` a number or a tensor. Sequence
    `b` has the rows `offsets[b] : offsets[b + 1]`, which follow the `lengths[b]` tokens that it has in the cache. Its
    pages are `pages[b]`, or without `pages`, only page `b`. If those do not fit, it is an error and nothing is written.
    """
    _check_cache(cache)
    layers, _, page_count, kv_heads, page_size, size = cache.shape
    q, k, v = map(as_tensor, (q, k, v))
    if q.ndim != 3:
        raise FusileError(f"q must be [tokens, heads, size], but it is {q.type}")
    tokens, heads, _ = q.shape
    for x in (q, k, v):
        check_kind(x.dtype, FLOAT)
    q = _with_shape(q, "q", tokens=tokens, heads=heads, size=size)
    k, v = (_with_shape(x, name, tokens=tokens, kv_heads=kv_heads, size=size) for x, name in ((k, "k"), (v, "v")))
    offsets, lengths = _ragged_batch(offsets, lengths)
    (batch,), layer = lengths.shape, _layer(layer, layers)
    if pages is None:
        require(batch, "<=", page_count, problems.TOO_MANY_SEQUENCES, batch, page_count)
    else:
        pages = _integers(pages, "pages", 2)
        pages = _with_shape(pages, "pages", batch=batch, most_pages=pages.shape[1])

    # Nothing in this op depends on the layer, so a model is left with one.
    tables = [zeros([page_count, page_size], dtype=DType.bool), offsets, lengths, *([] if pages is None else [pages])]
    results = [tensor_attr(DType.int64, (tokens, 2)), tensor_attr(DType.int64, (batch,))]
    slots, totals = add_op(graph.CacheSlotsOp.make([x._ssa for x in tables], results))
    add_op(graph.CacheAppendOp.make([x._ssa for x in (k, v, cache, layer, slots)]))
    held = as_tensor(cache)
    return make_attention(
        q, held[:, 0], held[:, 1], causal=True, window=window, scale=scale,
        offsets=offsets, lengths=totals, pages=pages, layer=layer,
    )  # fmt: skip


@operation
def token_positions(offsets: Any, lengths: Any, tokens: Dim | str) -> TensorValue:
    """For each of the `tokens` rows of a ragged batch, its position in its own sequence, as an int64.

    `offsets` and `lengths` are those of `cached_attention`, which checks them.
    """
    offsets, lengths = _ragged_batch(offsets, lengths)
    shape = (as_dim(tokens), *lengths.shape)

    def if_in_sequence(region: MapRegion) -> Scalar:
        row, length, start, end = (element.astype(DType.int64) for element in region.elements)
        return select((start <= row) & (row < end), length + row - start, 0)

    operands = [stretch_to(arange(shape[0])[:, None], shape), stretch_to(lengths, shape)]
    operands += [make_view(offsets, shape, lambda at: [at[1]]), make_view(offsets, shape, lambda at: [at[1] + 1])]
    return reductions.sum(make_map(operands, shape, if_in_sequence), axis=1)


def _check_cache(cache: Any) -> None:
    if not isinstance(cache, BufferValue) or cache._graph is not current_graph():
        raise FusileError("it updates the cache in place, so that must be an input of this graph that is a BufferType")
    if cache.ndim != 6 or cache.shape[1] != 2 or not cache.dtype.is_float:
        raise FusileError(f"a cache is floats [layers, 2, page_count, kv_heads, page_size, size], not {cache.type}")


def _ragged_batch(offsets: Any, lengths: Any) -> tuple[TensorValue, TensorValue]:
    offsets, lengths = _integers(offsets, "offsets", 1), _integers(lengths, "lengths", 1)
    return _with_shape(offsets, "offsets", **{"batch + 1": lengths.size + 1}), lengths


def _integers(value: Any, name: str, rank: int) -> TensorValue:
    x = as_tensor(value)
    if x.dtype not in (DType.int32, DType.int64) or x.ndim != rank:
        raise FusileError(f"{name} must be int32 or int64 of rank {rank}, not {x.type}")
    return x


def _with_shape(x: TensorValue, name: str, **sizes: Dim) -> TensorValue:
    """Sizes that have different names are compared when the model runs."""
    wanted = f"{name} must be [{', '.join(sizes)}]"
    if x.ndim != len(sizes):
        raise FusileError(f"{wanted}, but it is {x.type}")
    for found, (axis, size) in zip(x.shape, sizes.items(), strict=True):
        require(found, "==", size, f"{wanted}, where {axis} is {{}}, not {{}}", size, found)
    return make_view(x, tuple(sizes.values()), lambda at: at)


def _layer(layer: Any, layers: Dim) -> TensorValue:
    """Always a tensor, so that all layers share their kernels."""
    if isinstance(layer, Expr) or type(layer) is int:
        require(0, "<=", layer, problems.NO_SUCH_LAYER, layer, layers)
        require(layer + 1, "<=", layers, problems.NO_SUCH_LAYER, layer, layers)
    return astype(_integers(layer, "layer", 0), DType.int64)

"""Operators that read at positions that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....base.dtypes import DType
from ....ir.expr import Dim
from ...graph import indexing, reductions, selection
from ...graph.creation import arange, full, full_like, zeros
from ...graph.elementwise import astype, maximum, where
from ...graph.primitives import require
from ...graph.scatters import DROPPED, make_scatter, positions_from_start
from ...graph.sizes import size_from
from ...graph.sorting import searchsorted
from ...graph.value import TensorValue
from ...graph.views import broadcast_arrays, expand_dims, narrow, reshape, stack
from ..call import Call, operator


def from_start(indices: TensorValue, size: Dim) -> TensorValue:
    """Only `x[indices]` counts from the end. Elsewhere a negative index is an error, so put it out of range."""
    wide = astype(indices, DType.int64)
    return where(wide < 0, wide - size, wide)


def as_rows(x: TensorValue) -> TensorValue:
    """PyTorch lets a tensor of rank 0 stand for a vector."""
    return x if x.ndim else reshape(x, [1])


def index_key(indices: Sequence[TensorValue | None]) -> tuple[Any, ...]:
    masks = [astype(x, DType.bool) if x is not None and x.dtype is DType.uint8 else x for x in indices]
    return tuple(slice(None) if x is None else x for x in masks)


@operator("embedding")
def embedding(_: Call, table: TensorValue, indices: TensorValue, *__: Any) -> TensorValue:
    return indexing.take(table, from_start(indices, table.shape[0]), axis=0)


@operator("index_select.default")
def index_select(call: Call, x: TensorValue, axis: int, indices: TensorValue) -> TensorValue:
    rows = as_rows(x)
    return reshape(indexing.take(rows, from_start(as_rows(indices), rows.shape[axis]), axis=axis), call.shape)


@operator("gather.default")
def gather(_: Call, x: TensorValue, axis: int, indices: TensorValue, **__: Any) -> TensorValue:
    """Nothing broadcasts: the indices may be shorter than the tensor on any axis."""
    if indices.size == 0:
        return zeros(indices.shape, dtype=x.dtype)
    x, picks = as_rows(x), as_rows(indices)
    for other, size in enumerate(picks.shape):
        if other != axis % x.ndim:
            require(
                size, "<=", x.shape[other], "the indices have size {} where the tensor has {}", size, x.shape[other]
            )
            x = narrow(x, other, 0, size)
    return reshape(indexing.take_along_axis(x, from_start(picks, x.shape[axis]), axis), indices.shape)


@operator("index.Tensor", "_unsafe_index.Tensor")
def index(_: Call, x: TensorValue, indices: Sequence[TensorValue | None]) -> TensorValue:
    return selection.getitem(x, index_key(indices))


@operator("take")
def take(_: Call, x: TensorValue, indices: TensorValue) -> TensorValue:
    return indexing.take(reshape(x, [x.size]), indices)


@operator("nonzero")
def nonzero(_: Call, x: TensorValue) -> TensorValue:
    return narrow(stack(selection.nonzero(as_rows(x)), axis=1), 1, 0, x.ndim)


@operator("masked_select")
def masked_select(_: Call, x: TensorValue, mask: TensorValue) -> TensorValue:
    x, mask = broadcast_arrays(x, mask)
    return selection.compress(reshape(mask, [mask.size]), x)


@operator("repeat_interleave.Tensor")
def repeat_interleave(_: Call, counts: TensorValue, **__: Any) -> TensorValue:
    return selection.repeat(arange(counts.shape[0]), counts)


@operator("bincount")
def bincount(_: Call, x: TensorValue, weights: TensorValue | None, least: Dim) -> TensorValue:
    positions = astype(x, DType.int64)
    count = size_from(maximum(maximum(reductions.max(positions), -1) + 1, least))
    terms = full_like(positions, 1) if weights is None else astype(weights, DType.float64)
    return make_scatter(zeros([count], dtype=terms.dtype), positions_from_start(positions, count), terms, 0, "add")


@operator("histc.default")
def histogram(_: Call, x: TensorValue, bins: int, low: float, high: float) -> TensorValue:
    """With no range it takes that of the elements, and widens a range of one value."""
    values = astype(reshape(x, [x.size]), x.dtype.accumulator if x.dtype.is_float else DType.float64)
    start, end = (astype(each, values.dtype) for each in (low, high))
    if low == high and x.size != 0:
        start, end = reductions.min(values), reductions.max(values)
    start, end = where(start == end, start - 1, start), where(start == end, end + 1, end)
    places = astype((values - start) * bins / (end - start), DType.int64).clip(max=bins - 1)
    places = where((values >= start) & (values <= end), places, DROPPED)
    return make_scatter(zeros([bins], dtype=DType.int64), places, full_like(places, 1), 0, "add")


@operator("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    call: Call, table: TensorValue, indices: TensorValue, offsets: TensorValue, *options: Any
) -> TensorValue:
    _, mode, _, weights, has_end, padding = options
    rows, wide = astype(embedding(call, table, indices), table.dtype.accumulator), table.dtype.accumulator
    count = offsets.shape[0] - int(has_end)
    bags = searchsorted(astype(offsets, DType.int64), arange(indices.shape[0]), side="right") - 1
    bags = expand_dims(bags if padding < 0 else where(indices == padding, DROPPED, bags), 1)
    sizes = make_scatter(zeros([count, 1], dtype=wide), bags, full_like(bags, 1, dtype=wide), 0, "add")
    shape = [count, table.shape[1]]
    if mode == 2:
        return where(sizes == 0, 0, make_scatter(full(shape, wide.lowest, dtype=wide), bags, rows, 0, "max"))
    terms = rows if weights is None else rows * astype(expand_dims(weights, 1), wide)
    sums = make_scatter(zeros(shape, dtype=wide), bags, terms, 0, "add")
    return sums / maximum(sizes, 1) if mode == 1 else sums

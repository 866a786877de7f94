"""Copies of a tensor with some elements replaced, which is what PyTorch turns assignments into."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.expr import Dim, floordiv, maximum, minimum, mod, product
from ....ir.index_map import Coordinates
from ...graph import selection
from ...graph.broadcasting import broadcast_shapes
from ...graph.creation import arange, full, ones_like, zeros, zeros_like
from ...graph.elementwise import astype, where
from ...graph.indexing import _slice_range, take
from ...graph.primitives import make_map, make_view, require
from ...graph.scans import cumulative_sum
from ...graph.scatters import scatter_along_axis, scatter_slices
from ...graph.value import TensorValue
from ...graph.views import broadcast_to, concat, expand_dims, moveaxis, narrow, permute_dims, rebind, reshape
from ..call import Call, operator
from ..tensors import is_dense, storage_order
from .arithmetic import operand, scaled
from .indexing import as_rows, from_start, index_key
from .views import diagonal, strided

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}


@operator("slice_scatter")
def slice_scatter(_: Call, x: TensorValue, source: TensorValue, axis: int, *ends: Any) -> TensorValue:
    axis %= x.ndim
    start, step, length = _slice_range(slice(*ends), x.shape[axis])
    source = rebind(astype(source, x.dtype), (*x.shape[:axis], length, *x.shape[axis + 1 :]))
    if length in (0, x.shape[axis]):
        return x if length == 0 else source
    if step == 1:
        start = minimum(start, x.shape[axis])
        after = narrow(x, axis, start + length, x.shape[axis] - start - length)
        return concat([narrow(x, axis, 0, start), source, after], axis=axis)

    def nearest(at: Coordinates) -> Coordinates:
        return (*at[:axis], minimum(maximum(floordiv(at[axis] - start, step), 0), length), *at[axis + 1 :])

    def is_replaced(region: Any) -> Any:
        offset = region.at[axis] - start
        return (region.index(mod(offset, step)) == 0) & (region.index(minimum(offset, length * step - 1 - offset)) >= 0)

    spare = full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), 0, dtype=x.dtype)  # The source may be empty.
    return where(make_map([], x.shape, is_replaced), make_view(concat([source, spare], axis), x.shape, nearest), x)


@operator("select_scatter")
def select_scatter(_: Call, x: TensorValue, source: TensorValue, axis: int, index: Dim) -> TensorValue:
    size = x.shape[axis]
    require(maximum(index + 1, -index), "<=", size, "index {} is out of range for an axis of size {}", index, size)
    is_replaced = make_map([], x.shape, lambda region: region.index(region.at[axis] - mod(index, size)) == 0)
    return where(is_replaced, expand_dims(astype(source, x.dtype), axis % x.ndim), x)


def _scatter_view(x: TensorValue, source: TensorValue, view: Callable[[TensorValue], TensorValue]) -> TensorValue:
    """The same view of the elements' positions says where the source goes."""
    positions = view(reshape(arange(x.size), x.shape))
    return reshape(scatter_slices(reshape(x, [x.size]), [positions], astype(source, x.dtype)), x.shape)


@operator("diagonal_scatter")
def diagonal_scatter(call: Call, x: TensorValue, source: TensorValue, *place: int) -> TensorValue:
    return _scatter_view(x, source, lambda positions: diagonal(call, positions, *place))


@operator("as_strided_scatter")
def as_strided_scatter(call: Call, x: TensorValue, source: TensorValue, shape: Any, strides: Any, start: Any) -> Any:
    fake = call.fake(0)
    if not is_dense(fake) or call.sizes([fake.storage_offset()]) != (0,):
        raise FusileError("it can only write to a tensor that fills its memory")
    order = storage_order(fake)
    return _scatter_view(x, source, lambda each: strided(permute_dims(each, order), shape, strides, start or 0))


def _scatter(x: TensorValue, axis: int, indices: TensorValue, source: Any, reduce: str | None) -> TensorValue:
    rows, picks = as_rows(x), as_rows(indices)
    if picks.size == 0:
        return x
    updates = operand(source, x.dtype)
    if isinstance(updates, TensorValue) and updates.ndim:  # It may be larger than the indices.
        updates = rebind(updates[tuple(slice(size) for size in picks.shape)], picks.shape)
    positions = from_start(picks, rows.shape[axis])
    return reshape(scatter_along_axis(rows, positions, updates, axis=axis, reduce=reduce), x.shape)


@operator("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
def scatter(_: Call, x: TensorValue, axis: int, indices: TensorValue, source: Any, reduce: Any = None) -> TensorValue:
    return _scatter(x, axis, indices, source, reduce)


@operator("scatter_add.default")
def scatter_add(_: Call, x: TensorValue, axis: int, indices: TensorValue, source: TensorValue) -> TensorValue:
    return _scatter(x, axis, indices, source, "add")


@operator("scatter_reduce.two")
def scatter_reduce(
    _: Call, x: TensorValue, axis: int, indices: TensorValue, source: TensorValue, kind: str, *, include_self: bool
) -> TensorValue:
    identity = {"prod": 1, "amax": x.dtype.lowest, "amin": x.dtype.highest}.get(kind, 0)
    start = x if include_self else full(x.shape, identity, dtype=x.dtype)
    reduced = _scatter(start, axis, indices, source, _REDUCTIONS[kind])
    counts = _scatter((ones_like if include_self else zeros_like)(x, dtype=DType.int64), axis, indices, 1, "add")
    if kind == "mean":
        reduced = reduced / astype(counts, x.dtype) if x.dtype.is_float else reduced // astype(counts, x.dtype)
    return reduced if include_self else where(counts == 0, x, reduced)


@operator("index_reduce")
def index_reduce(
    call: Call, x: TensorValue, axis: int, indices: TensorValue, source: TensorValue, kind: str, **options: Any
) -> TensorValue:
    source = as_rows(source)
    spread = broadcast_to(expand_dims(as_rows(indices), range(1, source.ndim - axis % source.ndim)), source.shape)
    return scatter_reduce(call, x, axis, spread, source, kind, **options)


def _scatter_rows(x: TensorValue, axis: int, indices: TensorValue, source: TensorValue, reduce: Any) -> TensorValue:
    rows, updates = moveaxis(as_rows(x), axis, 0), moveaxis(as_rows(source), axis, 0)
    positions = from_start(as_rows(indices), rows.shape[0])
    return reshape(moveaxis(scatter_slices(rows, [positions], updates, reduce), 0, axis), x.shape)


@operator("index_copy.default")
def index_copy(_: Call, x: TensorValue, axis: int, indices: TensorValue, source: TensorValue) -> TensorValue:
    return _scatter_rows(x, axis, indices, source, None)


@operator("index_add.default")
def index_add(_: Call, x: TensorValue, axis: int, indices: TensorValue, source: Any, *, alpha: Any) -> TensorValue:
    return _scatter_rows(x, axis, indices, scaled(source, operand(alpha, x.dtype)), "add")


@operator("unfold_backward")
def overlap_and_add(call: Call, frames: TensorValue, _: Any, axis: int, size: Dim, step: Dim) -> TensorValue:
    """The end of `istft`. PyTorch's decomposition takes a kernel for each element of a frame."""
    if not call.shape:
        return reshape(frames, ())
    axis %= len(call.shape)
    count, shape = frames.shape[axis], call.shape
    positions = reshape(expand_dims(arange(count) * step, 1) + arange(size), [count * size])
    frames = broadcast_to(frames, [*shape[:axis], count, *shape[axis + 1 :], size])
    terms = reshape(moveaxis(frames, -1, axis + 1), [*shape[:axis], count * size, *shape[axis + 1 :]])
    return _scatter_rows(zeros(shape, dtype=call.dtype), axis, positions, terms, "add")


@operator("index_put", "_unsafe_index_put")
def index_put(_: Call, x: TensorValue, indices: Sequence[Any], values: TensorValue, adds: bool) -> TensorValue:
    values, key = astype(values, x.dtype), index_key(indices)
    tensors = [each for each in key if isinstance(each, TensorValue)]
    if len(tensors) == 1 and tensors[0].dtype is DType.bool and values.size == 1 and not adds:
        # `x[mask] = number` needs no count of the true elements.
        after = x.ndim - [each is tensors[0] for each in key].index(True) - tensors[0].ndim
        return where(reshape(tensors[0], (*tensors[0].shape, *[1] * after)), reshape(values, ()), x)
    by_axis: list[Any] = []
    for each in key:
        is_mask = isinstance(each, TensorValue) and each.dtype is DType.bool
        if is_mask and each.ndim == 0:
            raise FusileError("a mask of rank 0 is not supported")
        by_axis += selection.nonzero(each) if is_mask else [each]
    axes = [axis for axis, each in enumerate(by_axis) if isinstance(each, TensorValue)]
    batch = broadcast_shapes([by_axis[axis].shape for axis in axes])
    rest = [size for axis, size in enumerate(x.shape) if axis not in axes]
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0  # Where `x[key]` has the indices' axes.
    shape = (*rest[:first], *batch, *rest[first:])
    values = broadcast_to(reshape(values, values.shape[max(values.ndim - len(shape), 0) :]), shape)
    values = moveaxis(values, range(first, first + len(batch)), range(len(batch)))
    front = range(len(axes))
    updated = scatter_slices(moveaxis(x, axes, front), [by_axis[n] for n in axes], values, "add" if adds else None)
    return moveaxis(updated, front, axes)


@operator("masked_scatter")
def masked_scatter(call: Call, x: TensorValue, mask: TensorValue, source: TensorValue) -> TensorValue:
    flat = reshape(broadcast_to(mask, call.shape), [product(call.shape)])
    spared = concat([full([1], 0, dtype=x.dtype), reshape(source, [source.size])])  # The source may be empty.
    return where(mask, reshape(take(spared, where(flat, cumulative_sum(flat), 0)), call.shape), x)

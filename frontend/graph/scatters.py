"""Copies of a tensor with some elements updated. Updates apply in row-major order, so the result is deterministic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.dtypes import DType, promote
from ...base.errors import FusileError
from ...ir import graph
from ...ir.expr import Dim, product
from ...ir.index_map import Shape
from .broadcasting import broadcast_shapes, stretch, stretch_to
from .creation import arange, full, zeros
from .elementwise import astype, in_type_of, where
from .indexing import take
from .operation import operation
from .primitives import add_op, as_tensor, make_view, normalize_axis, require, tensor_attr
from .value import TensorValue
from .views import concat, rebind, reshape

DROPPED = -1  # A position whose update goes nowhere.
_COMBINERS = {None: None, "add": "add", "multiply": "multiply", "max": "maximum", "min": "minimum"}
_ON_BOOLS = {"add": "maximum", "multiply": "minimum"}


def make_scatter(
    x: TensorValue, positions: TensorValue, updates: TensorValue, axis: int, reduce: str | None = None
) -> TensorValue:
    """`graph.scatter`, which drops the updates whose positions are outside the axis."""
    if not isinstance(reduce, str | None) or reduce not in _COMBINERS:
        raise FusileError(f"reduce must be one of {', '.join(map(repr, _COMBINERS))}, not {reduce!r}")
    combine = _ON_BOOLS.get(reduce or "", _COMBINERS[reduce]) if x.dtype is DType.bool else _COMBINERS[reduce]
    wide = x.dtype if reduce is None else x.dtype.accumulator
    operands = [astype(x, wide)._ssa, astype(updates, wide)._ssa, positions._ssa]
    (result,) = add_op(graph.ScatterOp.make(operands, [tensor_attr(wide, x.shape)], axis=axis, combine=combine))
    return astype(result, x.dtype)


def checked_positions(indices: Any, size: Dim) -> TensorValue:
    """Indices as int64 positions from the start. The gather makes one that is out of range an error."""
    return take(arange(size), indices)


def positions_from_start(indices: TensorValue, size: Dim) -> TensorValue:
    """Like `checked_positions`, where a negative index is an error too. The message then shows `size` for it."""
    wide = astype(indices, DType.int64)
    return checked_positions(where(wide < 0, size, wide), size)


def _as_updates(updates: Any, dtype: DType) -> TensorValue:
    tensor = in_type_of(updates, dtype)
    if promote(tensor.dtype, dtype) is not dtype:
        raise FusileError(f"updates of {tensor.dtype} do not fit in a tensor of {dtype}; cast with ops.astype")
    return astype(tensor, dtype)


@operation
def scatter_along_axis(x: Any, indices: Any, updates: Any, /, *, axis: int, reduce: str | None = None) -> TensorValue:
    """A copy of `x` in which each update goes to the position along `axis` that `indices` gives for it.

    `updates` broadcasts to the shape of `indices`, which may be smaller than that of `x` on the other axes. Of several
    updates to one element the last wins, unless `reduce` is "add", "multiply", "max" or "min".
    """
    x = as_tensor(x)
    place = normalize_axis(axis, x.ndim)
    positions = checked_positions(indices, x.shape[place])
    if positions.ndim != x.ndim:
        raise FusileError(f"the indices have rank {positions.ndim}, but the tensor has rank {x.ndim}")
    values = stretch_to(_as_updates(updates, x.dtype), positions.shape)
    for other, (given, size) in enumerate(zip(positions.shape, x.shape, strict=True)):
        if other != place and given != size:
            require(given, "<=", size, f"on axis {other}, the indices have size {{}} but the tensor {{}}", given, size)
            positions, values = _extended(positions, other, size, DROPPED), _extended(values, other, size, 0)
    return make_scatter(x, positions, values, place, reduce)


def _extended(x: TensorValue, axis: int, size: Dim, fill: int) -> TensorValue:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    rest = full((*before, size - x.shape[axis], *after), fill, dtype=x.dtype)
    return rebind(concat([x, rest], axis=axis), (*before, size, *after))


def scatter_slices(x: TensorValue, indices: Sequence[Any], updates: Any, reduce: str | None = None) -> TensorValue:
    """A copy of `x` after NumPy's `x[tuple(indices)] = updates`, with an index tensor for each of the first axes."""
    if len(indices) > x.ndim:
        raise FusileError(f"there are {len(indices)} indices for a tensor of rank {x.ndim}")
    each_axis = [checked_positions(index, size) for index, size in zip(indices, x.shape, strict=False)]
    batch = broadcast_shapes([positions.shape for positions in each_axis])
    flat = zeros(batch, dtype=DType.int64)
    for positions, size in zip(each_axis, x.shape, strict=False):
        flat = flat * size + stretch(positions, batch)
    return _scatter_flat(x, len(indices), flat, updates, reduce)


def _scatter_flat(x: TensorValue, rank: int, flat: TensorValue, updates: Any, reduce: str | None) -> TensorValue:
    """`flat` has positions in the first `rank` axes, taken as one."""
    rest = x.shape[rank:]
    values = reshape(stretch_to(_as_updates(updates, x.dtype), (*flat.shape, *rest)), (flat.size, *rest))
    positions = reshape(flat, (flat.size, *[1] * len(rest)))
    return reshape(make_scatter(reshape(x, (product(x.shape[:rank]), *rest)), positions, values, 0, reduce), x.shape)


def coordinates_in(indices: TensorValue, x: TensorValue) -> tuple[Shape, int]:
    """The shape of a batch of coordinates, and how many axes of `x` each covers."""
    rank = indices.shape[-1] if indices.ndim else None
    if not isinstance(rank, int) or rank > x.ndim:
        raise FusileError(f"the last axis of the indices must have a fixed size of at most {x.ndim}: {indices.type}")
    return indices.shape[:-1], rank


@operation
def scatter(x: Any, indices: Any, updates: Any, /, *, reduce: str | None = None) -> TensorValue:
    """A copy of `x` with some slices updated. The last axis of `indices` holds a coordinate on the first axes of `x`.

    `updates` broadcasts to a slice for each coordinate. `reduce` is as for `scatter_along_axis`.
    """
    x, coordinates = as_tensor(x), as_tensor(indices)
    batch, rank = coordinates_in(coordinates, x)
    if rank == 0:
        return _scatter_flat(x, 0, zeros(batch, dtype=DType.int64), updates, reduce)
    each_axis = [make_view(coordinates, batch, lambda at, axis=axis: (*at, axis)) for axis in range(rank)]
    return scatter_slices(x, each_axis, updates, reduce)

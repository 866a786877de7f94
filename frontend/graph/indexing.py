"""NumPy's indexing, gathers, and writes to buffers."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.dtypes import DType, promote
from ...base.errors import FusileError
from ...ir import graph
from ...ir.expr import Dim, Expr, Var, ceildiv, maximum, minimum, product, proves_le, proves_lt
from ...ir.index_map import Coordinates, IndexMap, Shape, coordinates
from ...ir.types import as_dim
from ..weights.weight import Weight
from .broadcasting import broadcast_shapes, stretch, stretch_to
from .elementwise import astype, in_type_of
from .graph import current_graph
from .operation import operation
from .primitives import add_op, as_array, as_tensor, make_constant, make_view, normalize_axis, require, tensor_attr
from .value import BufferValue, TensorValue

_BEYOND_ANY_SIZE = 2**56


def _from_start(position: Dim, size: Dim) -> Dim:
    """A position that counts from the end if it is negative."""
    return position + size * minimum(maximum(-position, 0), 1)


def _slice_range(key: slice, size: Dim) -> tuple[Dim, int, Dim]:
    """The start, step and length of a slice. Only the clamps that can matter are applied, so lengths stay simple."""
    if any(isinstance(part, TensorValue) for part in (key.start, key.stop, key.step)):
        raise FusileError("a slice cannot depend on a tensor's elements; index with `start + ops.arange(length)`")
    step = 1 if key.step is None else as_dim(key.step)
    if not isinstance(step, int) or step == 0:
        raise FusileError(f"a slice's step must be a number other than 0, not {step}")
    if isinstance(size, int) and not any(isinstance(end, Expr | str) for end in (key.start, key.stop)):
        positions = range(size)[key]
        return positions.start, step if len(positions) > 1 else 1, len(positions)
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def position(end: Any, default: Dim) -> Dim:
        dim = default if end is None else as_dim(end)
        if end is not None and isinstance(dim, int) and abs(dim) >= _BEYOND_ANY_SIZE:
            return high if dim > 0 else low
        return dim if end is None else _from_start(dim, size)

    start, stop = position(key.start, low if step > 0 else high), position(key.stop, high if step > 0 else low)
    first, last = (start, stop) if step > 0 else (stop, start)
    span = minimum(last - first, high - first, last - low, high - low)
    if abs(step) >= _BEYOND_ANY_SIZE:
        step, span = 1 if step > 0 else -1, minimum(span, 1)
    return maximum(start, low) if step > 0 else minimum(start, high), step, maximum(ceildiv(span, abs(step)), 0)


@dataclass
class _Selection:
    """What a key selects. `advanced` holds the index tensors, by the axis of `shape` that they index."""

    shape: Shape
    to_source: Callable[[Coordinates], list[Dim]]
    advanced: dict[int, TensorValue]
    adjacent: bool


def _is_advanced(item: Any) -> bool:
    return isinstance(item, TensorValue | Weight | list | tuple | range | np.ndarray)


def _select(source: Shape, key: Any) -> _Selection:
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [place for place, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None and item is not Ellipsis for item in items)
    if len(ellipses) > 1:
        raise FusileError("an index can have only one ...")
    if used > len(source):
        raise FusileError(f"too many indices for a tensor of rank {len(source)}")
    picks = [place for place, item in enumerate(items) if not isinstance(item, slice | None) and item is not Ellipsis]
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * (len(source) - used)
    shape: list[Dim] = []
    lines: list[tuple[Dim, int, int]] = []  # For each source axis: the start, the step, and the result's axis.
    advanced: dict[int, TensorValue] = {}
    for item in items:
        if item is None:
            shape.append(1)
            continue
        size = source[len(lines)]
        if _is_advanced(item):
            advanced[len(shape)] = _index_tensor(item, size)
            item = slice(None)
        if isinstance(item, slice):
            start, step, length = _slice_range(item, size)
            lines.append((start, step, len(shape)))
            shape.append(length)
        else:
            lines.append((_checked_position(item, size), 0, 0))

    def to_source(at: Coordinates) -> list[Dim]:
        return [start + at[axis] * step if step else start for start, step, axis in lines]

    return _Selection(tuple(shape), to_source, advanced, not picks or picks[-1] - picks[0] < len(picks))


def _checked_position(item: Any, size: Dim) -> Dim:
    if isinstance(item, bool) or not isinstance(item, numbers.Integral | Expr | str):
        raise FusileError(f"an index must be an integer, a slice, None, ... or an integer tensor, not {item!r}")
    index = as_dim(item)
    message = "index {} is out of range for an axis of size {}"
    if not proves_lt(index, 0):
        require(index + 1, "<=", size, message, index, size)
    if not proves_le(0, index):
        require(-index, "<=", size, message, index, size)
    return _from_start(index, size)


def _index_tensor(indices: Any, size: Dim) -> TensorValue:
    if not isinstance(indices, TensorValue | Weight | Expr):
        array = as_array(indices, DType.int64 if isinstance(indices, list | tuple | range) and not indices else None)
        if array.size and DType.of(array.dtype).is_integer:  # Known indices can fail at this line.
            for extreme in (array.min(), array.max()):
                _checked_position(extreme, size)
        indices = make_constant(array)
    tensor = as_tensor(indices)
    if not tensor.dtype.is_integer:
        hint = "; use ops.compress to apply a mask" if tensor.dtype is DType.bool else ""
        raise FusileError(f"indices must be integers, but they are {tensor.dtype}{hint}")
    return tensor


def make_gather(
    table: TensorValue, indices: dict[int, TensorValue], shape: Shape, others: Callable[[Coordinates], Sequence[Dim]]
) -> TensorValue:
    """Index the axes in `indices` by tensors of `shape`. `others` gives the coordinates on the remaining axes."""
    for axis in indices:
        require(
            minimum(product(shape), 1), "<=", table.shape[axis], "cannot index an axis of size {}", table.shape[axis]
        )
    at, picked = coordinates(shape), {axis: Var(f"index{axis}").expr for axis in indices}
    rest = iter(others(at))
    index_map = IndexMap.of(
        [*at, *picked.values()], [picked[a] if a in picked else next(rest) for a in range(table.ndim)]
    )
    operands = [table._ssa, *(tensor._ssa for tensor in indices.values())]
    return add_op(graph.GatherOp.make(operands, [tensor_attr(table.dtype, shape)], map=index_map))[0]


def _gather_axes(x: TensorValue, advanced: dict[int, TensorValue], first: int) -> TensorValue:
    """Replace the indexed axes with the indices' common shape, which starts at axis `first` of the result."""
    common = broadcast_shapes([tensor.shape for tensor in advanced.values()])
    kept = [size for axis, size in enumerate(x.shape) if axis not in advanced]
    shape, last = (*kept[:first], *common, *kept[first:]), first + len(common)
    spread = {axis: make_view(stretch(t, common), shape, lambda at: at[first:last]) for axis, t in advanced.items()}
    return make_gather(x, spread, shape, lambda at: at[:first] + at[last:])


@operation
def getitem(x: Any, key: Any) -> TensorValue:
    x = as_tensor(x)
    chosen = _select(x.shape, key)
    viewed = make_view(x, chosen.shape, chosen.to_source)
    if not chosen.advanced:
        return viewed
    return _gather_axes(viewed, chosen.advanced, min(chosen.advanced) if chosen.adjacent else 0)


@operation
def take(x: Any, indices: Any, /, axis: int | None = None) -> TensorValue:
    """The slices at `indices` along an axis. Negative indices count from the end. One out of range is an error."""
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise FusileError(f"needs an axis for a tensor of rank {x.ndim}")
    place = normalize_axis(0 if axis is None else axis, x.ndim)
    return _gather_axes(x, {place: _index_tensor(indices, x.shape[place])}, place)


@operation
def gather(x: Any, indices: Any, /, axis: int = 0) -> TensorValue:
    """`take`, along the first axis by default: an embedding lookup."""
    return take(x, indices, axis=axis)


@operation
def take_along_axis(x: Any, indices: Any, /, axis: int = -1) -> TensorValue:
    """For each element of `indices`, the element of `x` at that position along `axis`."""
    x = as_tensor(x)
    place = normalize_axis(axis, x.ndim)
    picks = _index_tensor(indices, x.shape[place])
    if picks.ndim != x.ndim:
        raise FusileError(f"the indices have rank {picks.ndim}, but the tensor has rank {x.ndim}")
    shape = broadcast_shapes([(*x.shape[:place], 1, *x.shape[place + 1 :]), picks.shape])
    table = stretch(x, (*shape[:place], x.shape[place], *shape[place + 1 :]))
    return make_gather(table, {place: stretch(picks, shape)}, shape, lambda at: at[:place] + at[place + 1 :])


@operation
def setitem(buffer: Any, key: Any, value: Any) -> None:
    if not isinstance(buffer, BufferValue) or buffer._graph is not current_graph():
        raise FusileError("only an input of this graph that is declared as BufferType can be written")
    chosen = _select(buffer.shape, key)
    if chosen.advanced:
        raise FusileError("a buffer is written through integers and slices, not through an index tensor")
    tensor = in_type_of(value, buffer.dtype)
    if promote(tensor.dtype, buffer.dtype) is not buffer.dtype:
        raise FusileError(f"{tensor.dtype} does not fit in a buffer of {buffer.dtype}; cast with ops.astype")
    while tensor.ndim > len(chosen.shape) and tensor.shape[0] == 1:  # As NumPy allows.
        tensor = getitem(tensor, 0)
    tensor = stretch_to(astype(tensor, buffer.dtype), chosen.shape)
    add_op(graph.WriteOp.make([tensor._ssa, buffer._ssa], map=IndexMap.over(chosen.shape, chosen.to_source)))


@operation
def buffer_load(buffer: BufferValue, /) -> TensorValue:
    """What a buffer holds now. Later writes do not change the result."""
    if not isinstance(buffer, BufferValue):
        raise FusileError("needs an input that is declared as BufferType")
    return as_tensor(buffer)


@operation
def buffer_store(buffer: BufferValue, value: Any, /) -> None:
    """`buffer[...] = value`."""
    setitem(buffer, ..., value)

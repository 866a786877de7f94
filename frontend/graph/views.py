"""Ops that rearrange elements without computing any."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.dtypes import promote
from ...base.errors import FusileError
from ...ir import graph
from ...ir.expr import Dim, exact_quotient, floordiv, format_shape, maximum, minimum, mod, product, rejoin
from ...ir.index_map import Shape, reshaped
from ...ir.types import as_dim, as_dims
from .broadcasting import agree, broadcast_shapes, stretch, stretch_to
from .creation import full
from .elementwise import astype
from .operation import operation
from .primitives import (
    add_op,
    as_tensor,
    make_view,
    normalize_axes,
    normalize_axis,
    require,
    require_sizes,
    tensor_attr,
)
from .value import TensorValue


def _replaced(items: Sequence[Dim], axis: int, item: Dim) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


@operation
def reshape(x: Any, /, shape: Sequence[Dim | str]) -> TensorValue:
    """The same elements in row-major order. One size may be -1."""
    x, sizes = as_tensor(x), as_dims(shape)
    problem = f"cannot reshape {format_shape(x.shape)} to {format_shape(sizes)}".replace("{", "{{").replace("}", "}}")
    if sizes.count(-1) > 1:
        raise FusileError("only one size can be -1")
    if -1 in sizes:
        others = product(size for size in sizes if size != -1)
        if others == 0:
            raise FusileError(f"{problem}: -1 is ambiguous beside a size of 0")
        rest = exact_quotient(x.size, others)
        sizes = _replaced(sizes, sizes.index(-1), floordiv(x.size, others) if rest is None else rest)
    require_sizes(sizes)
    require(x.size, "==", product(sizes), problem + ": {} elements are not {}", x.size, product(sizes))
    return make_view(x, sizes, lambda at: reshaped(at, sizes, x.shape))


@operation
def rebind(x: Any, /, shape: Sequence[Dim | str]) -> TensorValue:
    """`x` under other expressions for its sizes. The model checks that they are equal when it runs."""
    x, sizes = as_tensor(x), as_dims(shape)
    if len(sizes) != x.ndim:
        raise FusileError(f"{format_shape(x.shape)} and {format_shape(sizes)} differ in rank")
    for axis, (old, new) in enumerate(zip(x.shape, sizes, strict=True)):
        require(old, "==", new, f"axis {axis} has size {{}}, but must have size {{}}", old, new)
    return make_view(x, sizes, lambda at: at)


def in_shape(x: TensorValue, shape: Shape, name: str) -> TensorValue:
    """`rebind` for an operand that must have a shape, with its name in the error."""
    if x.ndim != len(shape):
        raise FusileError(f"{name} must have the shape {format_shape(shape)}, but got {x.type}")
    for axis, (given, size) in enumerate(zip(x.shape, shape, strict=True)):
        require(given, "==", size, f"axis {axis} of {name} has size {{}}, but must have size {{}}", given, size)
    return make_view(x, shape, lambda at: at)


@operation
def permute_dims(x: Any, /, axes: Sequence[int]) -> TensorValue:
    """Reorder the axes: axis `i` of the result is axis `axes[i]` of `x`."""
    x = as_tensor(x)
    order = normalize_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise FusileError(f"{axes} must name each of the {x.ndim} axes of {format_shape(x.shape)} once")
    return make_view(x, [x.shape[axis] for axis in order], lambda at: [at[order.index(axis)] for axis in range(x.ndim)])


@operation
def transpose(x: Any, /, axes: Sequence[int] | None = None) -> TensorValue:
    """`permute_dims`, which reverses all axes by default."""
    x = as_tensor(x)
    return permute_dims(x, range(x.ndim)[::-1] if axes is None else axes)


@operation
def matrix_transpose(x: Any, /) -> TensorValue:
    """Swap the last two axes."""
    return moveaxis(x, -1, -2)


@operation
def moveaxis(x: Any, source: int | Sequence[int], destination: int | Sequence[int], /) -> TensorValue:
    """Move axes to new places. The others keep their order."""
    x = as_tensor(x)
    moved, places = normalize_axes(source, x.ndim), normalize_axes(destination, x.ndim)
    if len(moved) != len(places):
        raise FusileError("source and destination must name equally many axes")
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


@operation
def expand_dims(x: Any, /, axis: int | Sequence[int] = 0) -> TensorValue:
    """Insert axes of size 1."""
    x = as_tensor(x)
    rank = x.ndim + (len(axis) if isinstance(axis, Sequence | np.ndarray) else 1)
    added, sizes = normalize_axes(axis, rank), iter(x.shape)
    shape = [1 if place in added else next(sizes) for place in range(rank)]
    return make_view(x, shape, lambda at: [at[place] for place in range(rank) if place not in added])


@operation
def squeeze(x: Any, /, axis: int | Sequence[int]) -> TensorValue:
    """Remove axes of size 1."""
    x = as_tensor(x)
    removed = normalize_axes(axis, x.ndim)
    for place in removed:
        require(x.shape[place], "==", 1, f"axis {place} has size {{}}, not 1", x.shape[place])
    kept = [place for place in range(x.ndim) if place not in removed]
    shape = [x.shape[place] for place in kept]
    return make_view(x, shape, lambda at: [at[kept.index(place)] if place in kept else 0 for place in range(x.ndim)])


@operation
def broadcast_to(x: Any, /, shape: Sequence[Dim | str]) -> TensorValue:
    """Repeat along new leading axes, and along axes of size 1."""
    sizes = as_dims(shape)
    require_sizes(sizes)
    return stretch_to(as_tensor(x), sizes)


@operation
def broadcast_arrays(*arrays: Any) -> list[TensorValue]:
    """The operands at their common shape."""
    tensors = [as_tensor(array) for array in arrays]
    shape = broadcast_shapes([tensor.shape for tensor in tensors])
    return [stretch(tensor, shape) for tensor in tensors]


@operation
def flip(x: Any, /, axis: int | Sequence[int] | None = None) -> TensorValue:
    """Reverse along some axes, or all."""
    x = as_tensor(x)
    axes = normalize_axes(axis, x.ndim)
    return make_view(x, x.shape, lambda at: [x.shape[a] - 1 - i if a in axes else i for a, i in enumerate(at)])


@operation
def roll(x: Any, /, shift: Dim | Sequence[Dim], *, axis: int | Sequence[int] | None = None) -> TensorValue:
    """Move the elements `shift` places along, and around the end. With `axis=None`, in row-major order."""
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(reshape(x, [x.size]), shift, axis=0), x.shape)
    axes = [normalize_axis(each, x.ndim) for each in (axis if isinstance(axis, Sequence) else [axis])]
    shifts = as_dims(shift) if _is_sequence(shift) else (as_dim(shift),) * len(axes)
    if len(shifts) != len(axes):
        raise FusileError(f"needs one shift, or one for each of the axes {axis}, but got {shift}")
    moves = [sum(step for each, step in zip(axes, shifts, strict=True) if each == place) for place in range(x.ndim)]
    return make_view(x, x.shape, lambda at: [mod(i - move, n) for i, move, n in zip(at, moves, x.shape, strict=True)])


@operation
def tile(x: Any, repetitions: Sequence[Dim], /) -> TensorValue:
    """Repeat the whole tensor along each axis."""
    x, counts = as_tensor(x), as_dims(repetitions)
    require_sizes(counts)
    x = expand_dims(x, tuple(range(len(counts) - x.ndim)))
    counts = (1,) * (x.ndim - len(counts)) + counts
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return make_view(x, shape, lambda at: list(map(mod, at, x.shape)))


@operation
def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> TensorValue:
    """Join along an axis. With `axis=None`, flatten first."""
    if not isinstance(arrays, list | tuple) or not arrays:
        raise FusileError("needs a list of at least one tensor")
    parts = [as_tensor(array) if axis is not None else reshape(array, [-1]) for array in arrays]
    dtype = functools.reduce(promote, [part.dtype for part in parts])
    place = normalize_axis(0 if axis is None else axis, parts[0].ndim)
    problem = f"the shapes {', '.join(format_shape(part.shape) for part in parts)} differ off axis {place}"
    shape = list(parts[0].shape)
    for part in parts[1:]:
        if part.ndim != len(shape):
            raise FusileError(f"the ranks differ: {format_shape(parts[0].shape)} and {format_shape(part.shape)}")
        shape = [
            a + b if i == place else agree(a, b, problem)
            for i, (a, b) in enumerate(zip(shape, part.shape, strict=True))
        ]
    parts = [part for part in parts if part.shape[place] != 0] or parts[:1]
    parts = [
        make_view(astype(part, dtype), _replaced(shape, place, part.shape[place]), lambda at: at) for part in parts
    ]
    if len(parts) == 1:
        return parts[0]
    (joined,) = add_op(graph.ConcatOp.make([part._ssa for part in parts], [tensor_attr(dtype, shape)], axis=place))
    return make_view(joined, _replaced(shape, place, rejoin(shape[place])), lambda at: at)


@operation
def stack(arrays: Sequence[Any], /, axis: int = 0) -> TensorValue:
    """Join along a new axis."""
    return concat([expand_dims(array, axis) for array in arrays], axis=axis)


def narrow(x: TensorValue, axis: int, start: Dim, size: Dim) -> TensorValue:
    return make_view(x, _replaced(x.shape, axis, size), lambda at: _replaced(at, axis, at[axis] + start))


@operation
def split(x: Any, sections: Any, /, axis: int = 0) -> list[TensorValue]:
    """Cut along an axis into a number of equal parts, or into parts of the listed *sizes*."""
    x = as_tensor(x)
    place = normalize_axis(axis, x.ndim)
    whole = x.shape[place]
    if _is_sequence(sections):
        sizes = as_dims(sections)
        require_sizes(sizes)
        problem = "the parts' sizes add up to {}, but the axis has {}; list sizes, not the places to cut at"
        require(sum(sizes), "==", whole, problem, sum(sizes), whole)
    else:
        count = as_dim(sections)
        if not isinstance(count, int) or count < 1:
            raise FusileError(f"cannot cut into {count} parts")
        require(mod(whole, count), "==", 0, f"an axis of size {{}} does not cut into {count} equal parts", whole)
        sizes = (floordiv(whole, count),) * count
    return [narrow(x, place, sum(sizes[:number]), size) for number, size in enumerate(sizes)]


@operation
def unstack(x: Any, /, axis: int = 0) -> tuple[TensorValue, ...]:
    """The slices along an axis of static size."""
    return tuple(moveaxis(x, axis, 0))


@operation
def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> TensorValue:
    """Add `(before, after)` elements on each axis, as `numpy.pad` does, in mode constant, edge, reflect or wrap."""
    x = as_tensor(x)
    if mode not in ("constant", "edge", "reflect", "wrap"):
        raise FusileError(f"unknown mode {mode!r}; use constant, edge, reflect or wrap")
    fills = _pairs("constant_values", constant_values, x.ndim)
    for axis, widths in enumerate(_pairs("pad_width", pad_width, x.ndim)):
        before, after = as_dims(widths)
        require_sizes([before, after])
        if before != 0 or after != 0:
            x = _pad_axis(x, axis, before, after, mode, fills[axis])
    return x


def _pairs(name: str, given: Any, rank: int) -> list[tuple[Any, Any]]:
    """A `(before, after)` pair for each axis."""
    rows = list(given) if _is_sequence(given) else [given]
    pairs = rows if rows and all(map(_is_sequence, rows)) else [rows] if rows else []
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise FusileError(f"{name} must be one value, a (before, after) pair, or {rank} such pairs")
    return [(pair[0], pair[-1]) for pair in (pairs * rank if len(pairs) == 1 else pairs)]


def _pad_axis(x: TensorValue, axis: int, before: Dim, after: Dim, mode: str, fills: Sequence[Any]) -> TensorValue:
    size = x.shape[axis]
    if mode == "constant":
        shapes = [_replaced(x.shape, axis, width) for width in (before, after)]
        ends = [full(shape, fill, dtype=x.dtype) for shape, fill in zip(shapes, fills, strict=True)]
        return concat([ends[0], x, ends[1]], axis=axis)
    require(minimum(before + after, 1), "<=", size, f"cannot {mode}-pad an axis of size {{}}", size)

    def source(position: Dim) -> Dim:
        if mode == "edge":
            return minimum(maximum(position, 0), size - 1)
        if mode == "wrap":
            return mod(position, size)
        period = maximum(2 * size - 2, 1)
        return minimum(mod(position, period), period - mod(position, period))

    shape = _replaced(x.shape, axis, before + size + after)
    return make_view(x, shape, lambda at: _replaced(at, axis, source(at[axis] - before)))

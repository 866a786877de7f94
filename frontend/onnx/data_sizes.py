"""Shapes, slices and ranges whose operands are data. Tensor ops work the sizes out, and the host program reads them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xdsl.ir import SSAValue

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.limits import MAX_TENSOR_BYTES
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.expr import Dim, Expr
from ..graph import creation, elementwise, views
from ..graph.elementwise import astype, clip, maximum, where
from ..graph.primitives import make_view, require
from ..graph.reductions import prod
from ..graph.sizes import sizes_from
from ..graph.value import TensorValue

Known = Callable[[SSAValue], Array | None]
_BEYOND_ANY_SIZE = MAX_TENSOR_BYTES


def partly_known(value: SSAValue, known: Known) -> Iterator[Dim | None]:
    """The elements of a short list, with None for those that are data. A shape is often joined from both kinds."""
    pending = [value]
    while pending:
        if (elements := known(part := pending.pop())) is not None:
            yield from (x if isinstance(x, Expr | int) else x.item() for x in elements.flat)
        elif isinstance(op := part.owner, graph.ConcatOp) and op.type.rank == 1:
            pending += reversed(op.operands)
        else:
            yield from [None] * int(type_of(part).size)


def _vector(x: TensorValue) -> TensorValue:
    return clip(astype(views.reshape(x, [-1]), DType.int64), -_BEYOND_ANY_SIZE, _BEYOND_ANY_SIZE)


def _merged(known: Sequence[Dim | None], read: Sequence[Dim]) -> list[Dim]:
    return [size if fixed is None else fixed for fixed, size in zip(known, read, strict=True)]


def sizes_in(x: TensorValue, known: Sequence[Dim | None]) -> list[Dim]:
    return _merged(known, sizes_from(x))


def integers_in(x: TensorValue, known: Sequence[Dim | None]) -> list[Dim]:
    """A symbol is never negative, so each is the difference of two."""
    numbers = _vector(x)
    parts = sizes_from(maximum(views.concat([numbers, -numbers]), 0))
    return _merged(known, [above - below for above, below in zip(parts, parts[len(known) :], strict=False)])


def reshaped(x: TensorValue, shape: TensorValue, known: Sequence[Dim | None], *, copies_zeros: bool) -> list[Dim]:
    """The sizes for a Reshape. Those that are data have their 0 and -1 resolved."""
    sizes = _vector(shape)
    if copies_zeros and (own := x.shape[: len(known)]):
        copied = [creation.constant(size, DType.int64) for size in (*own, *[0] * (len(known) - len(own)))]
        sizes = where(sizes == 0, views.stack(copied), sizes)
    inferred = creation.constant(x.size, DType.int64) // prod(where(sizes == -1, 1, sizes))
    return _merged(known, sizes_from(where(sizes == -1, inferred, sizes)))


def sliced(
    x: TensorValue, axes: Sequence[int], starts: TensorValue, ends: TensorValue, steps: TensorValue | Sequence[int]
) -> TensorValue:
    sizes = [x.shape[axis] for axis in axes]
    whole = views.stack([creation.constant(size, DType.int64) for size in sizes])
    step = _vector(steps) if isinstance(steps, TensorValue) else _vector(creation.constant(steps, DType.int64))
    start, end = (where(each < 0, each + whole, each) for each in map(_vector, (starts, ends)))
    highest = where(step < 0, whole - 1, whole)
    start = elementwise.minimum(maximum(start, 0), highest)
    end = elementwise.minimum(maximum(end, where(step < 0, -1, creation.zeros_like(step))), highest)
    length = maximum(-((start - end) // step), 0)
    parts = [length, maximum(start, 0)] + [maximum(step, 0), maximum(-step, 0)] * isinstance(steps, TensorValue)
    count = len(axes)
    read = sizes_from(views.concat(parts), [*sizes, *sizes, *[_BEYOND_ANY_SIZE] * (count * (len(parts) - 2))])
    lengths, firsts, forwards, backwards = (read[count * n : count * (n + 1)] for n in range(4))
    for pair in zip(forwards, backwards, strict=True):
        require(1, "<=", sum(pair), "a step cannot be 0")
    strides = [a - b for a, b in zip(forwards, backwards, strict=True)] if isinstance(steps, TensorValue) else steps
    if 0 in strides:
        raise FusileError("a step cannot be 0")
    strides = [max(min(n, _BEYOND_ANY_SIZE), -_BEYOND_ANY_SIZE) if isinstance(n, int) else n for n in strides]
    shape = [lengths[axes.index(axis)] if axis in axes else size for axis, size in enumerate(x.shape)]
    lines = dict(zip(axes, zip(firsts, strides, strict=True), strict=True))
    return make_view(
        x, shape, lambda at: [lines[n][0] + i * lines[n][1] if n in lines else i for n, i in enumerate(at)]
    )


def padded(
    x: TensorValue, axes: Sequence[int], pads: TensorValue, known: Sequence[Dim | None], mode: str, fill: Any
) -> TensorValue:
    """A negative pad crops. In constant mode that comes second, so it may reach into the other end's padding."""
    count, whole = len(axes), views.stack([creation.constant(x.shape[axis], DType.int64) for axis in axes])
    before, after = views.split(_vector(pads), 2)
    kept = whole + (
        before + after if mode == "constant" else elementwise.minimum(before, 0) + elementwise.minimum(after, 0)
    )
    read = sizes_from(views.concat([maximum(before, 0), maximum(after, 0), maximum(-before, 0), kept]))
    changed = {axis: read[n::count] for n, axis in enumerate(axes) if list(known[n::count]) != [0, 0]}
    added = [tuple(changed[axis][:2]) if axis in changed else (0, 0) for axis in range(x.ndim)]
    if mode == "constant":
        x = views.pad(x, added, constant_values=fill)
    for axis, (_, _, skipped, size) in changed.items():
        x = views.narrow(x, axis, skipped, size)
    return x if mode == "constant" else views.pad(x, added, mode)


def ranged(start: TensorValue, limit: TensorValue, delta: TensorValue) -> TensorValue:
    wide = DType.float64 if start.dtype.is_float else DType.int64
    first, last, step = (astype(views.reshape(each, ()), wide) for each in (start, limit, delta))
    count = elementwise.ceil((last - first) / step) if start.dtype.is_float else -((first - last) // step)
    is_valid, size = sizes_from(views.stack([astype(step != 0, DType.int64), maximum(astype(count, DType.int64), 0)]))
    require(1, "<=", is_valid, "its delta cannot be 0")
    return astype(first + creation.arange(size, dtype=wide) * step, start.dtype)

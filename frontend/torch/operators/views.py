"""Operators that rearrange or convert elements. The result's shape is the one that PyTorch has worked out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....base.errors import FusileError
from ....ir.expr import Dim, maximum, minimum, product
from ....ir.index_map import Coordinates, unravel
from ...graph import views
from ...graph.elementwise import ANY, astype, elementwise
from ...graph.indexing import getitem
from ...graph.primitives import make_view, require
from ...graph.value import TensorValue
from ..call import Call, operator
from ..tensors import is_dense, storage_order, view_source
from .arithmetic import operand


def along(x: TensorValue, axis: int, key: Any) -> TensorValue:
    return getitem(x, (*[slice(None)] * (axis % x.ndim), key))


@operator("alias", "clone", "contiguous", "detach", "lift_fresh", "lift_fresh_copy", "_to_copy", "to", "type_as")
@operator("prims::clone", "prims::convert_element_type", "prims::device_put", "prims::view_of", "prims::copy_strided")
def identity(_: Call, x: TensorValue, *__: Any, **___: Any) -> TensorValue:
    return x


@operator("view", "_unsafe_view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_copy")
@operator("prims::reshape", "prims::squeeze", "prims::split_dim", "prims::collapse", "prims::collapse_view")
def reshape(call: Call, x: TensorValue, *_: Any) -> TensorValue:
    return views.reshape(x, call.shape)


@operator("view.dtype", "view_copy.dtype", "prims::view_element_type")
def reinterpret(call: Call, x: TensorValue, _: Any) -> TensorValue:
    if x.dtype.bits != call.dtype.bits:
        raise FusileError(f"can view {x.dtype} only as a type of the same width, not as {call.dtype}")
    return elementwise(lambda element: element.bitcast(call.dtype), x, kinds=ANY)


@operator("expand", "expand_as")
def expand(call: Call, x: TensorValue, *_: Any, **__: Any) -> TensorValue:
    return views.broadcast_to(x, call.shape)


@operator("copy")
def copy(call: Call, _: TensorValue, source: TensorValue) -> TensorValue:
    return views.broadcast_to(source, call.shape)


@operator("prims::broadcast_in_dim")
def broadcast_in_dim(call: Call, x: TensorValue, shape: Sequence[Dim], axes: Sequence[int]) -> TensorValue:
    return views.broadcast_to(views.expand_dims(x, [n for n in range(len(shape)) if n not in axes]), shape)


@operator("permute", "prims::transpose")
def permute(_: Call, x: TensorValue, axes: Sequence[int]) -> TensorValue:
    return views.permute_dims(x, axes)


@operator("transpose.int", "t")
def transpose(_: Call, x: TensorValue, first: int = 0, second: int = -1) -> TensorValue:
    order = list(range(x.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return views.permute_dims(x, order)


@operator("flip", "prims::rev")
def flip(_: Call, x: TensorValue, axes: Sequence[int]) -> TensorValue:
    return views.flip(x, axes) if x.ndim else x


@operator("repeat")
def repeat(_: Call, x: TensorValue, counts: Sequence[Dim]) -> TensorValue:
    return views.tile(x, counts)


@operator("select.int")
def select(_: Call, x: TensorValue, axis: int, index: Dim) -> TensorValue:
    return along(x, axis, index)


@operator("slice.Tensor")
def slice_(_: Call, x: TensorValue, axis: int, start: Dim | None, end: Dim | None, step: Dim) -> TensorValue:
    return along(x, axis, slice(start, end, step))


@operator("split_with_sizes", "split.Tensor", "chunk")
def split(call: Call, x: TensorValue, _: Any, axis: int) -> list[TensorValue]:
    return views.split(x, call.sizes(part.shape[axis] for part in call.node.meta["val"]), axis=axis)


@operator("cat", "prims::cat")
def cat(call: Call, parts: Sequence[TensorValue], axis: int) -> TensorValue:
    """PyTorch lets an empty vector stand beside tensors of any rank."""
    kept = [part for part in parts if part.ndim == call.result.ndim]
    return views.concat([astype(part, call.dtype) for part in kept], axis=axis)


@operator("unfold")
def unfold(call: Call, x: TensorValue, axis: int, size: Dim, step: Dim) -> TensorValue:
    if x.ndim == 0:
        return views.broadcast_to(x, call.shape)
    axis %= x.ndim
    require(size, "<=", x.shape[axis], "a window of {} does not fit an axis of size {}", size, x.shape[axis])
    return make_view(x, call.shape, lambda at: (*at[:axis], at[axis] * step + at[-1], *at[axis + 1 : -1]))


@operator("diagonal")
def diagonal(_: Call, x: TensorValue, offset: int, first: int, second: int) -> TensorValue:
    matrices = views.moveaxis(x, (first, second), (-2, -1))
    *batch, rows, columns = matrices.shape
    down, right = max(-offset, 0), max(offset, 0)
    length = maximum(minimum(rows - down, columns - right), 0)
    return make_view(matrices, (*batch, length), lambda at: (*at[:-1], at[-1] + down, at[-1] + right))


@operator("as_strided", "as_strided_copy", "prims::as_strided")
def as_strided(call: Call, _: TensorValue, shape: Sequence[Dim], strides: Sequence[Dim], offset: Any) -> TensorValue:
    """It reads the memory that its operand is a view of, as that was laid out when the program was traced."""
    owner: Any = call.node.args[0]
    while (source := view_source(owner)) is not None:
        owner = source
    fake = owner.meta["val"]
    if not is_dense(fake):
        raise FusileError("it reads an input that was strided when traced; trace with a contiguous one")
    memory = views.permute_dims(call.values[owner], storage_order(fake))
    own_offset, memory_offset = call.sizes([call.fake(0).storage_offset(), fake.storage_offset()])
    return strided(memory, shape, strides, (own_offset if offset is None else offset) - memory_offset)


def strided(memory: TensorValue, shape: Sequence[Dim], strides: Sequence[Dim], start: Dim) -> TensorValue:
    """The elements at these row-major positions."""

    def position(at: Coordinates) -> Dim:
        return start + sum(index * stride for index, stride in zip(at, strides, strict=True))

    is_empty = 1 - minimum(product(shape), 1)
    end = (position(tuple(size - 1 for size in shape)) + 1) * (1 - is_empty)
    require(0, "<=", start, "it starts {} elements before its tensor", -start)
    require(end, "<=", memory.size, "it reads {} elements of a tensor that has {}", end, memory.size)
    return make_view(memory, shape, lambda at: unravel(position(at), memory.shape))


def _widths(x: TensorValue, flat: Sequence[Dim]) -> list[tuple[Dim, Dim]]:
    """PyTorch lists `before, after` from the last axis backwards."""
    pairs = list(zip(flat[::2], flat[1::2], strict=True))
    return [*[(0, 0)] * (x.ndim - len(pairs)), *reversed(pairs)]


def _padded(x: TensorValue, flat: Sequence[Dim], mode: str, value: Any = 0) -> TensorValue:
    """A negative width crops."""
    widths = _widths(x, flat)
    x = views.pad(x, [(maximum(a, 0), maximum(b, 0)) for a, b in widths], mode, constant_values=value)
    for axis, (before, after) in enumerate(widths):
        start, cut = maximum(-before, 0), maximum(-after, 0)
        require(start + cut, "<=", x.shape[axis], "cannot crop {} elements from {}", start + cut, x.shape[axis])
        x = views.narrow(x, axis, start, x.shape[axis] - start - cut)
    return x


@operator("constant_pad_nd")
def constant_pad(_: Call, x: TensorValue, widths: Sequence[Dim], value: Any) -> TensorValue:
    return _padded(x, widths, "constant", operand(value, x.dtype))


@operator("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(_: Call, x: TensorValue, widths: Sequence[Dim]) -> TensorValue:
    return _padded(x, widths, "reflect")


@operator("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replication_pad(_: Call, x: TensorValue, widths: Sequence[Dim]) -> TensorValue:
    return _padded(x, widths, "edge")

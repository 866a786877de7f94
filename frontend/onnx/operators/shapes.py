"""ONNX's operators that make tensors, move elements, and compute shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ....base.arrays import Array
from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.builder import Scalar
from ....ir.expr import Dim, Expr, ceildiv, maximum, minimum, product
from ...graph import creation, indexing, views
from ...graph.broadcasting import broadcast_shapes, stretch
from ...graph.elementwise import astype, select, where
from ...graph.primitives import MapRegion, make_map, make_view, normalize_axes, normalize_axis, require, require_sizes
from ...graph.sizes import size_from
from ...graph.value import TensorValue
from .. import data_sizes
from ..node import Node, dtype_of, operator


@operator("Constant")
def constant(node: Node) -> Array:
    forms = {
        "value": None,
        "sparse_value": None,
        "value_float": np.float32,
        "value_floats": np.float32,
        "value_int": np.int64,
        "value_ints": np.int64,
    }
    for name, dtype in forms.items():
        if (value := node.get(name)) is not None:
            return np.asarray(value, dtype)
    raise FusileError("only numeric constants are supported")


@operator("ConstantOfShape")
def constant_of_shape(node: Node) -> TensorValue:
    value = node.get("value", np.zeros(1, np.float32))
    if value.size != 1:
        raise FusileError(f"its value must have one element, but it has {value.size}")
    return creation.full(node.sizes(0), value.item(), dtype=DType.of(value.dtype))


@operator("Shape")
def shape(node: Node) -> TensorValue | Array:
    sizes = node[0].shape[node.get("start") : node.get("end")]
    if not any(isinstance(size, Expr) for size in sizes):
        return np.array(sizes, np.int64)

    def fill(region: MapRegion) -> Scalar:
        chosen = region.index(sizes[0])
        for axis, size in enumerate(sizes[1:], 1):
            chosen = select(region.index(region.at[0]) == axis, region.index(size), chosen)
        return chosen

    return make_map([], (len(sizes),), fill)


@operator("Size")
def size(node: Node) -> TensorValue:
    return creation.constant(node[0].size, DType.int64)


@operator("Range")
def range_(node: Node) -> TensorValue:
    dtype, stop = node[0].dtype, node.before_cast(1)
    if any(node.is_data(position) for position in ((0, 2) if dtype.is_float and stop is not None else (0, 1, 2))):
        return data_sizes.ranged(*node.inputs)
    if not dtype.is_float or stop is None:
        return creation.arange(node.size(0), node.size(1), node.size(2), dtype=dtype)
    # This is how `torch.arange(length, dtype=torch.float32)` is exported.
    start, step = node.size(0), node.size(2)
    if not all(isinstance(number, float) and number.is_integer() for number in (start, step)):
        raise FusileError(f"with a symbolic limit, start and delta must be whole numbers, not {start} and {step}")
    exact = 2 ** (8 if dtype is DType.bfloat16 else np.finfo(dtype.numpy).nmant + 1)
    require(maximum(stop, -stop), "<=", exact, f"the limit {{}} is beyond {exact}, where {dtype} skips integers", stop)
    return creation.arange(int(start), stop, int(step), dtype=dtype)


@operator("Reshape")
def reshape(node: Node) -> TensorValue:
    x, copies_zeros = node[0], not node.get("allowzero", 0)
    if node.is_data(1):
        sizes = data_sizes.reshaped(x, node[1], node.partly_known(1), copies_zeros=copies_zeros)
    else:
        sizes = node.sizes(1)
    if copies_zeros:
        if 0 in sizes[x.ndim :]:
            raise FusileError(f"the shape {sizes} copies a size from beyond the input's rank, {x.ndim}")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    return views.reshape(x, sizes)


@operator("Flatten")
def flatten(node: Node) -> TensorValue:
    x, axis = node[0], node.get("axis", 1)
    cut = axis if axis == x.ndim else normalize_axis(axis, x.ndim)
    return views.reshape(x, [product(x.shape[:cut]), product(x.shape[cut:])])


@operator("Transpose")
def transpose(node: Node) -> TensorValue:
    return views.transpose(node[0], node.get("perm"))


@operator("Squeeze")
def squeeze(node: Node) -> TensorValue:
    x, axes = node[0], node.numbers(1, "axes")
    if axes:
        return views.squeeze(x, axes)
    for size in x.shape:
        if isinstance(size, Expr):  # The rank is fixed now, so a symbolic size has to stay.
            require(1, "<=", maximum(size - 1, 1 - size), "without axes, it cannot remove a symbolic size of {}", size)
    return views.squeeze(x, [axis for axis, size in enumerate(x.shape) if size == 1])


@operator("Unsqueeze")
def unsqueeze(node: Node) -> TensorValue:
    return views.expand_dims(node[0], node.numbers(1, "axes"))


@operator("Expand")
def expand(node: Node) -> TensorValue:
    sizes = tuple(node.sizes(1))
    require_sizes(sizes)
    return stretch(node[0], broadcast_shapes([node[0].shape, sizes]))


@operator("Tile")
def tile(node: Node) -> TensorValue:
    x, repeats = node[0], node.sizes(1)
    if len(repeats) != x.ndim:
        raise FusileError(f"it needs {x.ndim} repeats, but has {len(repeats)}")
    return views.tile(x, repeats)


@operator("Concat")
def concat(node: Node) -> TensorValue:
    return views.concat(node.inputs, axis=node.get("axis"))


@operator("Split")
def split(node: Node) -> list[TensorValue]:
    x, sizes = node[0], node.sizes(1, "split")
    axis = normalize_axis(node.get("axis", 0), x.ndim)
    whole, count = x.shape[axis], len(sizes) or node.get("num_outputs", node.output_count)
    if count != node.output_count:
        raise FusileError(f"it cuts into {count} parts, but has {node.output_count} outputs")
    if sizes or node.opset < 18:
        return views.split(x, sizes or count, axis=axis)
    part = ceildiv(whole, count)
    ends: list[Dim] = [*(minimum(part * number, whole) for number in range(count)), whole]
    return [views.narrow(x, axis, ends[number], ends[number + 1] - ends[number]) for number in range(count)]


@operator("Slice")
def slice_(node: Node) -> TensorValue:
    if any(map(node.is_data, (1, 2, 4))):
        return _slice_by_data(node)
    x, starts, ends = node[0], node.sizes(1, "starts"), node.sizes(2, "ends")
    axes = normalize_axes(node.numbers(3, "axes") or list(range(len(starts))), x.ndim)
    steps = node.numbers(4) or [1] * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps):
        raise FusileError("starts, ends, axes and steps must be equally long")
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards, ONNX clamps a start that is too low to the first element, where Python takes nothing.
        too_low = isinstance(step, int) and step < 0 and isinstance(start, int) and start < -1
        key[axis] = slice(maximum(x.shape[axis] + start, 0) if too_low else start, end, step)
    return x[tuple(key)]


def _slice_by_data(node: Node) -> TensorValue:
    if not isinstance(count := node[1].size, int):
        raise FusileError(f"the number of its starts must be fixed, but it is {count}")
    axes = normalize_axes(node.numbers(3) or list(range(count)), node[0].ndim)
    steps = node[4] if node.is_data(4) else node.numbers(4) or [1] * count
    if not count == node[2].size == len(axes) == (steps.size if isinstance(steps, TensorValue) else len(steps)):
        raise FusileError("starts, ends, axes and steps must be equally long")
    return data_sizes.sliced(node[0], axes, node[1], node[2], steps)


@operator("Pad")
def pad(node: Node) -> TensorValue:
    x, widths = node[0], node.partly_known(1) if node.is_data(1) else node.sizes(1, "pads")
    axes = normalize_axes(node.numbers(3) or None, x.ndim)
    if len(widths) != 2 * len(axes):
        raise FusileError(f"it needs {2 * len(axes)} pads, but has {len(widths)}")
    mode, fill = node.get("mode", "constant"), views.reshape(node[2], ()) if node.has(2) else node.get("value", 0)
    if node.is_data(1):
        return data_sizes.padded(x, axes, node[1], widths, mode, fill)
    pairs: list[Any] = [(0, 0)] * x.ndim
    for axis, before, after in zip(axes, widths, widths[len(axes) :], strict=False):
        pairs[axis] = (before, after)
    added = [(maximum(before, 0), maximum(after, 0)) for before, after in pairs]
    if mode == "constant":  # Here a crop at one end may reach into the padding of the other.
        return _cropped(views.pad(x, added, constant_values=fill), pairs)
    return views.pad(_cropped(x, pairs), added, mode)


def _cropped(x: TensorValue, pads: list[tuple[Dim, Dim]]) -> TensorValue:
    """`x` without the elements that negative pads remove."""
    for axis, (before, after) in enumerate(pads):
        kept = x.shape[axis] + minimum(before, 0) + minimum(after, 0)
        require_sizes([kept])
        x = views.narrow(x, axis, maximum(-before, 0), kept)
    return x


@operator("Trilu")
def trilu(node: Node) -> TensorValue:
    x, is_upper = node[0], node.get("upper", 1)
    if not node.has(1) or node.known(1) is not None or x.ndim < 2:
        return (creation.triu if is_upper else creation.tril)(x, k=node.size(1) if node.has(1) and x.ndim > 1 else 0)
    diagonals, k = _diagonals(*x.shape[-2:]), views.reshape(node[1], ())
    return where(diagonals >= k if is_upper else diagonals <= k, x, False)


def _diagonals(rows: Dim, columns: Dim) -> TensorValue:
    return creation.arange(columns) - creation.arange(rows)[:, None]


@operator("EyeLike")
def eye_like(node: Node) -> TensorValue:
    if node[0].ndim != 2:
        raise FusileError(f"needs a matrix, but got {node[0].type}")
    diagonal = _diagonals(*node[0].shape) == node.get("k", 0)
    return astype(diagonal, dtype_of(node.get("dtype", node[0].dtype.value)))


@operator("OneHot")
def one_hot(node: Node) -> TensorValue:
    require(node[2].size, "==", 2, "its values must be [off, on], but there are {}", node[2].size)
    off, on = views.reshape(node[2], [2])
    depth = size_from(astype(node[1], DType.int64)) if node.is_data(1) else node.size(1)
    depth, indices = int(depth) if isinstance(depth, float) else depth, astype(node[0], DType.int64)
    axis = normalize_axis(node.get("axis", -1), indices.ndim + 1)
    positions = views.expand_dims(creation.arange(depth), tuple(range(1, indices.ndim + 1 - axis)))
    hot = views.expand_dims(where(indices < 0, indices + depth, indices), axis) == positions
    return where(hot, on, off)


@operator("Gather")
def gather(node: Node) -> TensorValue:
    x, axis = node[0], normalize_axis(node.get("axis", 0), node[0].ndim)
    index = node.known(1)
    if index is not None and index.ndim == 0 and index.dtype.kind in "iO":  # One known position is only a view.
        return x[(slice(None),) * axis + (index.item(),)]
    return indexing.take(x, node[1], axis=axis)


@operator("GatherElements")
def gather_elements(node: Node) -> TensorValue:
    x, indices = node[0], node[1]
    axis = normalize_axis(node.get("axis", 0), x.ndim)
    if indices.ndim != x.ndim:
        raise FusileError(f"the indices have rank {indices.ndim}, but the data has rank {x.ndim}")
    for other, (wanted, available) in enumerate(zip(indices.shape, x.shape, strict=True)):
        if other != axis:
            problem = f"on axis {other}, the indices have size {{}} but the data {{}}"
            require(wanted, "<=", available, problem, wanted, available)
    return indexing.make_gather(x, {axis: indices}, indices.shape, lambda at: at[:axis] + at[axis + 1 :])


@operator("GatherND")
def gather_nd(node: Node) -> TensorValue:
    x, indices, batch = node[0], node[1], node.get("batch_dims", 0)
    *leading, depth = indices.shape or (0,)
    if isinstance(depth, Expr):
        raise FusileError(f"the indices' last size decides the result's rank, so it cannot be symbolic: {indices.type}")
    if not 0 <= batch <= len(leading) or not 1 <= depth <= x.ndim - batch:
        raise FusileError(f"the indices, {indices.type}, do not fit the data, {x.type}")
    for wanted, available in zip(leading[:batch], x.shape, strict=False):
        require(wanted, "==", available, "the batch sizes {} and {} differ", wanted, available)
    result: Any = (*leading, *x.shape[batch + depth :])
    picks = {batch + k: make_view(indices, result, lambda at, k=k: (*at[: len(leading)], k)) for k in range(depth)}
    return indexing.make_gather(x, picks, result, lambda at: at[:batch] + at[len(leading) :])

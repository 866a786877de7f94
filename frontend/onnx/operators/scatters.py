"""ONNX's scatters."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ....base.dtypes import DType
from ....base.errors import FusileError
from ...graph import scatters
from ...graph.creation import arange, ones_like, zeros
from ...graph.elementwise import astype
from ...graph.primitives import normalize_axis, require
from ...graph.value import TensorValue
from ...graph.views import expand_dims, in_shape
from ..node import Node, operator

_REDUCTIONS = {"none": None, "add": "add", "mul": "multiply", "max": "max", "min": "min"}


def _scattered(node: Node, updates: TensorValue, scatter: Callable[..., TensorValue]) -> TensorValue:
    x, indices, reduction = node[0], node[1], node.get("reduction", "none")
    if reduction == "mean":
        return _mean(x, lambda part: scatter(part(x), indices, part(updates), reduce="add"))
    if reduction not in _REDUCTIONS:
        raise FusileError(f"the reduction must be one of {', '.join(_REDUCTIONS)} and mean, not {reduction!r}")
    return scatter(x, indices, updates, reduce=_REDUCTIONS[reduction])


def _mean(x: TensorValue, total_of: Callable[[Callable[[TensorValue], TensorValue]], TensorValue]) -> TensorValue:
    """`total_of(part)` adds up `part` of each element and of its updates."""
    if x.dtype is DType.bool:
        raise FusileError("there is no mean of bool")
    count = total_of(lambda each: ones_like(each, dtype=DType.int64))
    if x.dtype.is_float:
        return astype(total_of(lambda each: astype(each, DType.float64)) / astype(count, DType.float64), x.dtype)
    if x.dtype.bits < 64:
        return astype(total_of(lambda each: astype(each, DType.int64)) // count, x.dtype)
    # The halves are added apart, so that no sum wraps.
    high = total_of(lambda each: astype(each >> 32, DType.int64))
    low = total_of(lambda each: astype(each & 0xFFFFFFFF, DType.int64))
    return astype((high // count << 32) + ((high % count << 32) + low) // count, x.dtype)


@operator("Scatter", "ScatterElements")
def scatter_elements(node: Node) -> TensorValue:
    updates = in_shape(node[2], node[1].shape, "updates")
    return _scattered(node, updates, functools.partial(scatters.scatter_along_axis, axis=node.get("axis", 0)))


@operator("ScatterND")
def scatter_nd(node: Node) -> TensorValue:
    batch, rank = scatters.coordinates_in(node[1], node[0])
    return _scattered(node, in_shape(node[2], (*batch, *node[0].shape[rank:]), "updates"), scatters.scatter)


@operator("TensorScatter")
def tensor_scatter(node: Node) -> TensorValue:
    cache, mode = node[0], node.get("mode", "linear")
    axis = normalize_axis(node.get("axis", -2), cache.ndim)
    if axis == 0 or node[1].ndim != cache.ndim:
        raise FusileError(f"axis {axis} is not a sequence axis of both {cache.type} and {node[1].type}")
    if mode not in ("linear", "circular"):
        raise FusileError(f"the mode must be linear or circular, not {mode!r}")
    batch, room, length = cache.shape[0], cache.shape[axis], node[1].shape[axis]
    require(length, "<=", room, "an update of length {} does not fit in a cache of length {}", length, room)
    update = in_shape(node[1], (*cache.shape[:axis], length, *cache.shape[axis + 1 :]), "update")
    starts = in_shape(node[2], (batch,), "write_indices") if node.has(2) else zeros([batch], dtype=DType.int64)
    positions = starts[:, None] + arange(length)
    positions = positions % room if mode == "circular" else scatters.positions_from_start(positions, room)
    shared = [other for other in range(1, cache.ndim) if other != axis]
    return scatters.make_scatter(cache, expand_dims(positions, shared), update, axis)

"""ONNX's scans, and the operators that reorder an axis."""

from __future__ import annotations

from ....base.errors import FusileError
from ...graph import scans, sorting
from ...graph.creation import arange
from ...graph.elementwise import where
from ...graph.indexing import take_along_axis
from ...graph.primitives import normalize_axis, require
from ...graph.scatters import positions_from_start
from ...graph.value import TensorValue
from ...graph.views import expand_dims, flip, moveaxis, narrow, rebind
from ..node import Node, operator


@operator("CumSum", "CumProd")
def accumulate(node: Node) -> TensorValue:
    x, function = node[0], scans.cumulative_sum if node.type == "CumSum" else scans.cumulative_prod
    axis = normalize_axis(node.size(1), x.ndim)
    flipped = [axis] if node.get("reverse", 0) else []
    totals = function(flip(x, flipped), axis, dtype=x.dtype, include_initial=bool(node.get("exclusive", 0)))
    return flip(narrow(totals, axis, 0, x.shape[axis]), flipped)


@operator("LogCumSumExp")
def log_cumulative_sum_exp(node: Node) -> TensorValue:
    return scans.make_scan(node[0], normalize_axis(node.get("axis", 0), node[0].ndim), "logaddexp")


@operator("TopK")
def top_k(node: Node) -> list[TensorValue]:
    k = node.size(1) if node.has(1) else node.get("k")
    return list(sorting.top_k(node[0], k, axis=node.get("axis", -1), largest=bool(node.get("largest", 1))))


@operator("ReverseSequence")
def reverse_sequence(node: Node) -> TensorValue:
    time_axis, batch_axis = node.get("time_axis", 0), node.get("batch_axis", 1)
    if {time_axis, batch_axis} != {0, 1} or node[0].ndim < 2:
        raise FusileError(f"time_axis and batch_axis must be the first two axes of {node[0].type}")
    x = moveaxis(node[0], time_axis, 0)
    return moveaxis(reverse_within(x, sequence_lengths(node[1], x)), 0, time_axis)


def sequence_lengths(lengths: TensorValue, x: TensorValue) -> TensorValue:
    """The checked length of each sequence in `x`, which is `[time, batch, ...]`."""
    time, batch = x.shape[:2]
    if lengths.ndim != 1:
        raise FusileError(f"sequence_lens must be a vector, but it is {lengths.type}")
    require(lengths.size, "==", batch, "sequence_lens has {} lengths for a batch of {}", lengths.size, batch)
    return positions_from_start(rebind(lengths, [batch]), time + 1)


def reverse_within(x: TensorValue, lengths: TensorValue) -> TensorValue:
    """Reverse each sequence in `x`, which is `[time, batch, ...]`, and leave the padding after it."""
    steps = arange(x.shape[0])[:, None]
    sources = where(steps < lengths, lengths - 1 - steps, steps)
    return take_along_axis(x, expand_dims(sources, range(2, x.ndim)), 0)

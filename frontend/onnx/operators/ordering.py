"""ONNX's scans, and the operators that reorder an axis."""

from __future__ import annotations

from ....base.errors import FusileError
from ...graph import scans, sorting
from ...graph.primitives import normalize_axis
from ...graph.sequences import reverse_sequences
from ...graph.sizes import size_from
from ...graph.value import TensorValue
from ...graph.views import flip, moveaxis, narrow
from ..node import Node, operator


@operator("CumSum", "CumProd")
def accumulate(node: Node) -> TensorValue:
    x, function = node[0], scans.cumulative_sum if node.type == "CumSum" else scans.cumulative_prod
    axis = normalize_axis(node.number(1), x.ndim)
    flipped = [axis] if node.get("reverse", 0) else []
    totals = function(flip(x, flipped), axis, dtype=x.dtype, include_initial=bool(node.get("exclusive", 0)))
    return flip(narrow(totals, axis, 0, x.shape[axis]), flipped)


@operator("LogCumSumExp")
def log_cumulative_sum_exp(node: Node) -> TensorValue:
    return scans.make_scan(node[0], normalize_axis(node.get("axis", 0), node[0].ndim), "logaddexp")


@operator("TopK")
def top_k(node: Node) -> list[TensorValue]:
    if node.is_data(1):
        k = size_from(node[1], node[0].shape[normalize_axis(node.get("axis", -1), node[0].ndim)])
    else:
        k = node.size(1) if node.has(1) else node.get("k")
    return list(sorting.top_k(node[0], k, axis=node.get("axis", -1), largest=bool(node.get("largest", 1))))


@operator("ReverseSequence")
def reverse_sequence(node: Node) -> TensorValue:
    time_axis, batch_axis = node.get("time_axis", 0), node.get("batch_axis", 1)
    if {time_axis, batch_axis} != {0, 1} or node[0].ndim < 2:
        raise FusileError(f"time_axis and batch_axis must be the first two axes of {node[0].type}")
    return moveaxis(reverse_sequences(moveaxis(node[0], time_axis, 0), node[1]), 0, time_axis)

"""ONNX's NonMaxSuppression. All batches and classes take their next box at once, in one loop."""

from __future__ import annotations

from collections.abc import Sequence

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.expr import Dim
from ...graph import reductions
from ...graph.control import loop
from ...graph.creation import arange, full, zeros, zeros_like
from ...graph.elementwise import maximum, minimum, where
from ...graph.indexing import take_along_axis
from ...graph.selection import nonzero
from ...graph.sizes import size_from
from ...graph.sorting import top_k
from ...graph.value import TensorValue
from ...graph.views import in_shape, reshape, stack, unstack
from ..node import Node, operator

Corners = Sequence[TensorValue]  # Top, left, bottom and right.


@operator("NonMaxSuppression")
def non_max_suppression(node: Node) -> TensorValue:
    scores = node[1]
    if scores.ndim != 3:
        raise FusileError(f"the scores must be [batches, classes, boxes], but they are {scores.type}")
    boxes = in_shape(node[0], (scores.shape[0], scores.shape[2], 4), "the boxes")
    if scores.size == 0 or not node.has(2):
        return zeros([0, 3], dtype=DType.int64)
    order, is_candidate = _best_first(scores, reshape(node[4], []) if node.has(4) else None)
    corners = [take_along_axis(side[:, None], order) for side in _corners(boxes, node.get("center_point_box", 0))]
    is_kept = _suppress(corners, is_candidate, reshape(node[2], []), reshape(node[3], []) if node.has(3) else 0.0)
    batch, label, rank = nonzero(is_kept)
    return stack([batch, label, order[batch, label, rank]], axis=1)


def _best_first(scores: TensorValue, threshold: TensorValue | None) -> tuple[TensorValue, TensorValue]:
    """The boxes by falling score, and which pass the threshold. Few do, so only as many as the fullest class has."""
    if threshold is None:
        return top_k(scores, scores.shape[2])[1], full(scores.shape, True)
    passes = scores > threshold
    most = size_from(maximum(reductions.max(reductions.sum(passes, axis=2)), 0), at_most=scores.shape[2])
    best, order = top_k(where(passes, scores, threshold), most)
    return order, best > threshold


def _corners(boxes: TensorValue, is_centred: int) -> Corners:
    if is_centred not in (0, 1):
        raise FusileError(f"center_point_box must be 0 or 1, not {is_centred}")
    if is_centred:
        x, y, width, height = unstack(boxes, axis=2)
        return y - height / 2, x - width / 2, y + height / 2, x + width / 2
    y1, x1, y2, x2 = unstack(boxes, axis=2)
    return minimum(y1, y2), minimum(x1, x2), maximum(y1, y2), maximum(x1, x2)


def _suppress(corners: Corners, alive: TensorValue, most: TensorValue, threshold: TensorValue | float) -> TensorValue:
    """Which boxes are kept, if each class keeps its first live box and drops those that overlap it, `most` times."""
    ranks = arange(alive.shape[2])

    def keep_one(
        number: Dim, alive: TensorValue, kept: TensorValue
    ) -> tuple[TensorValue, list[TensorValue], tuple[()]]:
        first = reductions.min(where(alive, ranks, ranks.size - 1), axis=2, keepdims=True)
        overlaps = _intersection_over_union(corners, [take_along_axis(side, first) for side in corners]) > threshold
        left = alive & (ranks != first) & ~overlaps
        return left.any() & (most > number + 1), [left, kept | (alive & (ranks == first))], ()

    (_, kept), _ = loop(keep_one, [alive, zeros_like(alive)], condition=alive.any() & (most > 0))
    return kept


def _intersection_over_union(a: Corners, b: Corners) -> TensorValue:
    shared = _area([maximum(a[0], b[0]), maximum(a[1], b[1]), minimum(a[2], b[2]), minimum(a[3], b[3])])
    return shared / (_area(a) + _area(b) - shared)


def _area(corners: Corners) -> TensorValue:
    top, left, bottom, right = corners
    return maximum(bottom - top, 0) * maximum(right - left, 0)

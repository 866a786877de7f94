"""ONNX's operators that pick elements by their values."""

from __future__ import annotations

import numpy as np

from ....base.arrays import Array
from ....base.dtypes import DType
from ...graph import selection
from ...graph.creation import arange, zeros
from ...graph.indexing import take
from ...graph.primitives import normalize_axis
from ...graph.sorting import argsort
from ...graph.uniques import UniqueAll, unique_slices, unsorted
from ...graph.value import TensorValue
from ...graph.views import moveaxis, reshape, stack
from ..node import Node, operator


def _numbers_or_tensor(node: Node, position: int) -> TensorValue | Array:
    known = node.known(position)
    return node[position] if known is None or known.dtype == object else known


@operator("NonZero")
def non_zero(node: Node) -> TensorValue | Array:
    x = _numbers_or_tensor(node, 0)
    if not isinstance(x, TensorValue):
        return np.argwhere(x).T.astype(np.int64)
    return stack(selection.nonzero(x)) if x.ndim else zeros([0, selection.true_positions(x).size], dtype=DType.int64)


@operator("Compress")
def compress(node: Node) -> TensorValue:
    return selection.compress(_numbers_or_tensor(node, 1), node[0], node.get("axis"))


@operator("Unique")
def unique(node: Node) -> list[TensorValue]:
    x = node[0] if node.get("axis") is not None else reshape(node[0], [node[0].size])
    axis = normalize_axis(node.get("axis", 0), x.ndim)
    found = unique_slices(moveaxis(x, axis, 0), equal_nan=True)
    if not node.get("sorted", 1):
        found = _by_first_occurrence(found)
    return [moveaxis(found.values, 0, axis), *found[1:]][: node.output_count]


def _by_first_occurrence(found: UniqueAll) -> UniqueAll:
    order = argsort(found.indices)
    inverse = take(unsorted(arange(order.size), order), found.inverse_indices)
    return UniqueAll(take(found.values, order, 0), take(found.indices, order), inverse, take(found.counts, order))

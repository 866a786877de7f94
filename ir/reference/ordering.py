"""Scans, scatters, sorting and searching."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...base.arrays import Array
from ...base.dtypes import DType
from .. import graph, scalar_numpy


def run_ordering(op: graph.OrderingOp, operands: Sequence[Array], shape: tuple[int, ...]) -> Array:
    if isinstance(op, graph.ScanOp):
        wide = operands[0].astype(np.float64) if op.type.dtype.is_float else operands[0]
        return scalar_numpy.cast(_combiner(op).accumulate(wide, op.axis.data, wide.dtype), op.type.dtype)
    if isinstance(op, graph.ScatterOp):
        return _scatter(op, *operands)
    if isinstance(op, graph.ArgsortOp):
        return _argsort(op, _widened(operands[0])).take(np.arange(shape[op.axis.data]), op.axis.data)
    assert isinstance(op, graph.SearchOp)
    table, values = map(_widened, operands)
    return np.searchsorted(table, values, "right" if op.inclusive else "left").astype(np.int64)


def _combiner(op: graph.OrderingOp) -> np.ufunc:
    return getattr(np, op.get("combine"))


def _widened(array: Array) -> Array:
    """NumPy does not know where bfloat16's NaN goes."""
    return array.astype(DType.of(array.dtype).accumulator.numpy)


def _scatter(op: graph.ScatterOp, source: Array, updates: Array, positions: Array) -> Array:
    axis, result = op.axis.data, source.copy()
    positions = np.broadcast_to(positions, updates.shape)
    inside = (positions >= 0) & (positions < source.shape[axis])
    at = list(np.nonzero(inside))
    at[axis] = positions[inside]
    if op.combine is not None:
        _combiner(op).at(result, tuple(at), updates[inside])
        return result
    # NumPy does not promise that the last of several assignments wins.
    places, last = np.unique(np.ravel_multi_index(tuple(at), source.shape)[::-1], return_index=True)
    result.put(places, updates[inside][::-1][last])
    return result


def _argsort(op: graph.ArgsortOp, source: Array) -> Array:
    axis = op.axis.data
    if not op.descending:
        return np.argsort(source, axis, "stable").astype(np.int64)
    backwards = np.argsort(np.flip(source, axis), axis, "stable").astype(np.int64)
    return source.shape[axis] - 1 - np.flip(backwards, axis)

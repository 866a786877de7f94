"""Ops that pick elements by their values, so that the result's size depends on the data."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import Dim, Expr, floordiv, maximum, product
from ...ir.types import as_dim
from ..weights.weight import Weight
from . import indexing, reductions
from .broadcasting import stretch_to
from .creation import arange, zeros
from .elementwise import INTEGER, astype, check_kind, where
from .operation import operation
from .primitives import as_array, as_tensor, make_view, normalize_axis, require
from .scans import cumulative_sum
from .scatters import DROPPED, make_scatter
from .sizes import size_from
from .sorting import searchsorted
from .value import TensorValue
from .views import narrow, reshape


def true_positions(mask: TensorValue) -> TensorValue:
    """The row-major positions at which a tensor is not zero."""
    flat = astype(reshape(mask, [mask.size]), DType.bool)
    trues_before = cumulative_sum(flat, include_initial=True)
    count = size_from(trues_before[flat.size], at_most=flat.size)
    ranks = where(flat, narrow(trues_before, 0, 0, flat.size), DROPPED)
    return make_scatter(zeros([count], dtype=DType.int64), ranks, arange(flat.size), 0)


@operation
def nonzero(x: Any, /) -> tuple[TensorValue, ...]:
    """For each axis, the coordinates of the elements that are not zero, in row-major order."""
    x = as_tensor(x)
    if x.ndim == 0:
        raise FusileError("a tensor of rank 0 has no coordinates; reshape it to [1]")
    positions = true_positions(x)
    return tuple(positions // product(x.shape[axis + 1 :]) % size for axis, size in enumerate(x.shape))


def _along(x: Any, axis: int | None) -> tuple[TensorValue, int]:
    x = as_tensor(x)
    return (reshape(x, [x.size]), 0) if axis is None else (x, normalize_axis(axis, x.ndim))


def _known_or_tensor(value: Any) -> Any:
    """Elements that are known now give a static size."""
    return as_tensor(value) if isinstance(value, TensorValue | Expr) else as_array(value)


@operation
def compress(condition: Any, x: Any, /, axis: int | None = None) -> TensorValue:
    """The slices along an axis, by default the elements, where a vector is true. It may be shorter than the axis."""
    (x, place), mask = _along(x, axis), _known_or_tensor(condition)
    if mask.ndim != 1:
        raise FusileError(f"the condition must be a vector, but it has rank {mask.ndim}")
    return indexing.take(x, true_positions(mask) if isinstance(mask, TensorValue) else np.flatnonzero(mask), place)


@operation
def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> TensorValue:
    """Repeat each slice along an axis, by default each element. `repeats` is a size, or has a count for each."""
    x, place = _along(x, axis)
    if isinstance(repeats, int | np.integer | Expr | str):
        return _repeat_evenly(x, as_dim(repeats), place)
    given = _known_or_tensor(repeats)
    check_kind(DType.of(given.dtype), INTEGER)
    if not isinstance(given, TensorValue) and given.size == 1 and given.ndim <= 1:
        return _repeat_evenly(x, given.item(), place)
    counts = stretch_to(astype(given, DType.int64), (x.shape[place],))
    if isinstance(given, TensorValue):
        fewest, would_wrap = reductions.min(counts), reductions.sum(astype(counts, DType.float32)) > 2.0**62
        # A size that is negative or too large is an error.
        total = size_from(where(fewest < 0, fewest, where(would_wrap, DType.int64.highest, reductions.sum(counts))))
    else:
        _require_count(int(given.min(initial=0)))
        total = sum(given.tolist())
    return indexing.take(x, searchsorted(cumulative_sum(counts), arange(total), side="right"), place)


def _require_count(count: Dim) -> None:
    require(0, "<=", count, "cannot repeat an element {} times", count)


def _repeat_evenly(x: TensorValue, count: Dim, axis: int) -> TensorValue:
    _require_count(count)
    shape = (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :])
    return make_view(x, shape, lambda at: (*at[:axis], floordiv(at[axis], maximum(count, 1)), *at[axis + 1 :]))


@operation
def getitem(x: Any, key: Any) -> TensorValue:
    """`x[key]`. As in NumPy, a mask stands for the coordinates of its true elements."""
    x, items = as_tensor(x), list(key) if isinstance(key, tuple) else [key]
    masks = [_as_mask(item) for item in items]
    spans = [
        int(item is not None and item is not Ellipsis) if mask is None else mask.ndim
        for item, mask in zip(items, masks, strict=True)
    ]
    if sum(spans) > x.ndim:
        raise FusileError(f"too many indices for a tensor of rank {x.ndim}")
    expanded: list[Any] = []
    axis = 0
    for item, mask, span in zip(items, masks, spans, strict=True):
        expanded += [item] if mask is None else _coordinates_in(mask, x, axis)
        axis += x.ndim - sum(spans) if item is Ellipsis else span
    return indexing.getitem(x, tuple(expanded))


def _as_mask(item: Any) -> Any:
    if not isinstance(item, TensorValue | Weight | list | tuple | np.ndarray):
        return None
    mask = item if isinstance(item, TensorValue) else as_array(item)
    return mask if DType.of(mask.dtype) is DType.bool and mask.ndim > 0 else None


def _coordinates_in(mask: Any, x: TensorValue, first_axis: int) -> tuple[Any, ...]:
    for axis, (given, size) in enumerate(zip(mask.shape, x.shape[first_axis:], strict=False), first_axis):
        require(given, "==", size, f"the mask has size {{}}, but axis {axis} has size {{}}", given, size)
    return nonzero(mask) if isinstance(mask, TensorValue) else np.nonzero(mask)

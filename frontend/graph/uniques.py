"""The distinct elements of a tensor, under the array API standard's names. They come sorted."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...base.dtypes import DType
from ...ir.expr import Dim, maximum, product
from . import reductions
from .control import loop
from .creation import arange, full, zeros_like
from .indexing import take
from .operation import operation
from .primitives import as_tensor, make_view
from .scans import cumulative_sum
from .scatters import make_scatter
from .selection import true_positions
from .sorting import argsort
from .value import TensorValue
from .views import concat, narrow, reshape


class UniqueAll(NamedTuple):
    values: TensorValue
    indices: TensorValue
    inverse_indices: TensorValue
    counts: TensorValue


class UniqueCounts(NamedTuple):
    values: TensorValue
    counts: TensorValue


class UniqueInverse(NamedTuple):
    values: TensorValue
    inverse_indices: TensorValue


def unique_slices(x: TensorValue, *, equal_nan: bool) -> UniqueAll:
    """The distinct slices along the first axis, in lexicographic order."""
    count = x.shape[0]
    rows = reshape(x, [count, product(x.shape[1:])])
    order = _lexicographic_order(rows)
    ordered = take(rows, order, 0)
    previous = make_view(ordered, ordered.shape, lambda at: (maximum(at[0] - 1, 0), at[1]))
    differs = ordered != previous
    if equal_nan:
        differs &= (ordered == ordered) | (previous == previous)
    is_first = (arange(count) == 0) | reductions.any(differs, axis=1)
    starts = true_positions(is_first)
    ends = narrow(concat([starts, full([1], count, dtype=DType.int64)]), 0, 1, starts.size)
    indices = take(order, starts)
    return UniqueAll(take(x, indices, 0), indices, unsorted(cumulative_sum(is_first) - 1, order), ends - starts)


def unsorted(x: TensorValue, order: TensorValue) -> TensorValue:
    """The vector that `take(..., order)` turns into `x`."""
    return make_scatter(zeros_like(x), order, x, 0)


def _lexicographic_order(rows: TensorValue) -> TensorValue:
    """Stable sorts by each column, from the last to the first."""
    count, width = rows.shape
    if width == 1:
        return argsort(reshape(rows, [count]))

    def sort_by_column(step: Dim, order: TensorValue) -> tuple[bool, list[TensorValue], list[TensorValue]]:
        column = make_view(rows, [count], lambda at: (at[0], width - 1 - step))
        return True, [take(order, argsort(take(column, order)))], []

    (order,), _ = loop(sort_by_column, [arange(count)], at_most=width)
    return order


@operation
def unique_all(x: Any, /) -> UniqueAll:
    """The distinct `values`, the flat `indices` of their first occurrences, `inverse_indices` and `counts`."""
    x = as_tensor(x)
    found = unique_slices(reshape(x, [x.size]), equal_nan=False)
    return found._replace(inverse_indices=reshape(found.inverse_indices, x.shape))


@operation
def unique_values(x: Any, /) -> TensorValue:
    """The distinct elements, sorted. Each NaN is distinct."""
    return unique_all(x).values


@operation
def unique_counts(x: Any, /) -> UniqueCounts:
    """The distinct `values`, and the `counts` of each."""
    found = unique_all(x)
    return UniqueCounts(found.values, found.counts)


@operation
def unique_inverse(x: Any, /) -> UniqueInverse:
    """The distinct `values`, and `inverse_indices`: the position among them of each element of `x`."""
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)

"""Sorting and searching."""

from __future__ import annotations

from typing import Any

from ....base.dtypes import DType
from ....ir.expr import Dim
from ...graph import reductions, sorting
from ...graph.elementwise import astype, where
from ...graph.indexing import take_along_axis
from ...graph.uniques import UniqueAll, unique_all, unique_slices
from ...graph.value import TensorValue
from ...graph.views import expand_dims, moveaxis, reshape
from ..call import Call, operator
from .arithmetic import common_dtype, operand
from .indexing import as_rows
from .views import along


@operator("sort.default", "sort.stable")
def sort(_: Call, x: TensorValue, dim: int, descending: bool, **__: Any) -> list[TensorValue]:
    order = sorting.argsort(as_rows(x), dim, descending=descending)
    return [reshape(take_along_axis(as_rows(x), order, dim), x.shape), reshape(order, x.shape)]


@operator("topk")
def top_k(call: Call, x: TensorValue, count: Dim, axis: int, largest: bool, _: bool) -> list[TensorValue]:
    return [reshape(each, call.shape) for each in sorting.top_k(as_rows(x), count, axis=axis, largest=largest)]


def _ranked(call: Call, x: TensorValue, axis: int, rank: Dim) -> list[TensorValue]:
    """The element that sorting would put at `rank`, and its position."""
    position = expand_dims(along(sorting.argsort(x, axis), axis, rank), axis)
    return [reshape(take_along_axis(x, position, axis), call.shape), reshape(position, call.shape)]


@operator("kthvalue.default")
def kth_value(call: Call, x: TensorValue, count: Dim, axis: int, _: bool) -> list[TensorValue]:
    return _ranked(call, as_rows(x), axis, count - 1)


@operator("median.default", "median.dim")
def median(call: Call, x: TensorValue, axis: int | None = None, _: bool = False) -> Any:
    """The lower of the two middle elements, or the first NaN."""
    rows, place = (reshape(x, [x.size]), 0) if axis is None else (as_rows(x), axis)
    value, position = _ranked(call, rows, place, (rows.shape[place] - 1) // 2)
    top, first = (reshape(each(rows, place), call.shape) for each in (reductions.max, reductions.argmax))
    results = [where(top != top, top, value), where(top != top, first, position)]
    return results[0] if axis is None else results


def _search(dtype: DType, table: TensorValue, values: Any, right: bool) -> TensorValue:
    table, values = astype(table, dtype), astype(operand(values, dtype), dtype)
    if table.ndim == 1:
        return sorting.searchsorted(table, values, side="right" if right else "left")
    rows, each = expand_dims(table, -2), expand_dims(values, -1)
    return reductions.sum(~(rows > each) if right else ~(rows >= each), axis=-1)


@operator("searchsorted")
def searchsorted(
    call: Call, table: TensorValue, values: Any, *, right: bool, side: str | None, sorter: Any, **_: Any
) -> TensorValue:
    ordered = table if sorter is None else take_along_axis(table, sorter)
    return _search(common_dtype(call), ordered, values, right or side == "right")


@operator("bucketize")
def bucketize(call: Call, values: Any, table: TensorValue, *, right: bool, **_: Any) -> TensorValue:
    return _search(common_dtype(call), table, values, right)


@operator("_unique2")
def unique(call: Call, x: TensorValue, *_: bool) -> list[TensorValue]:
    return _as_asked(call, unique_all(x))


@operator("unique_dim")
def unique_along(call: Call, x: TensorValue, axis: int, *_: bool) -> list[TensorValue]:
    found = unique_slices(moveaxis(x, axis, 0), equal_nan=False)
    return _as_asked(call, found._replace(values=moveaxis(found.values, 0, axis)))


def _as_asked(call: Call, found: UniqueAll) -> list[Any]:
    return [found.values, *(x if call.wants(n) else None for n, x in ((1, found.inverse_indices), (2, found.counts)))]

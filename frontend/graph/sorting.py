"""Sorting and searching. NaN counts as larger than every number, and -0 as equal to 0."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType, promote
from ...base.errors import FusileError
from ...ir import graph
from ...ir.expr import Dim
from ...ir.types import as_dim
from .elementwise import astype, in_type_of
from .indexing import take, take_along_axis
from .operation import operation
from .primitives import add_op, as_tensor, normalize_axis, require, tensor_attr
from .value import TensorValue


def _first_positions(x: TensorValue, axis: int, count: Dim, descending: bool) -> TensorValue:
    result = tensor_attr(DType.int64, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    return add_op(graph.ArgsortOp.make([x._ssa], [result], axis=axis, descending=bool(descending)))[0]


@operation
def argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> TensorValue:
    """The positions that sort an axis. Equal elements always keep their order, and NaN is the largest."""
    x = as_tensor(x)
    place = normalize_axis(axis, x.ndim)
    return _first_positions(x, place, x.shape[place], descending)


@operation
def sort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> TensorValue:
    """The elements in the order of `argsort`."""
    x = as_tensor(x)
    return take_along_axis(x, argsort(x, axis, descending=descending), axis)


@operation
def top_k(x: Any, k: Dim | str, /, *, axis: int = -1, largest: bool = True) -> tuple[TensorValue, TensorValue]:
    """The `k` largest or smallest elements along an axis, best first, and their positions. Ties take the lowest."""
    x = as_tensor(x)
    if isinstance(k, TensorValue):
        raise FusileError("k must be a number or a size, not a tensor")
    place, count = normalize_axis(axis, x.ndim), as_dim(k)
    require(0, "<=", count, "k cannot be negative, but it is {}", count)
    require(count, "<=", x.shape[place], "k is {}, but the axis has only {} elements", count, x.shape[place])
    positions = _first_positions(x, place, count, largest)
    return take_along_axis(x, positions, place), positions


@operation
def searchsorted(x1: Any, x2: Any, /, *, side: str = "left", sorter: Any = None) -> TensorValue:
    """For each element of `x2`, where it would go in the sorted vector `x1`: before its equals, or to their right.

    If `x1` is not sorted, `sorter` gives the positions that sort it.
    """
    table = as_tensor(x1)
    if table.ndim != 1:
        raise FusileError(f"searches a vector, but got {table.type}")
    if side not in ("left", "right"):
        raise FusileError(f"side must be 'left' or 'right', not {side!r}")
    if sorter is not None:
        order = as_tensor(sorter)
        if order.ndim != 1:
            raise FusileError(f"sorter must be a vector, but it is {order.type}")
        require(order.size, "==", table.size, "sorter has {} positions for {} elements", order.size, table.size)
        table = take(table, order)
    values = in_type_of(x2, table.dtype)
    operands = [astype(x, promote(table.dtype, values.dtype))._ssa for x in (table, values)]
    return add_op(graph.SearchOp.make(operands, [tensor_attr(DType.int64, values.shape)], inclusive=side == "right"))[0]

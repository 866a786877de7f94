"""Sizes that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import graph
from ...ir.expr import Dim, Expr
from ...ir.types import as_dim
from .elementwise import astype, minimum
from .graph import current_graph
from .operation import operation
from .primitives import add_op, as_tensor, check_bound, require


@operation
def size_from(x: Any, at_most: Dim | str | None = None) -> Dim:
    """A size whose value is the one element of an integer or bool tensor. A negative one is an error.

    So is one above `at_most`. That bound also lets an exported library tell its caller how much to allocate.
    """
    x = as_tensor(x)
    if x.size != 1:
        raise FusileError(f"a size comes from a tensor of one element, but this is {x.type}")
    return sizes_from(x, None if at_most is None else [at_most])[0]


@operation
def sizes_from(x: Any, at_most: Sequence[Dim | str] | None = None) -> list[Dim]:
    """A size for each element of a short tensor, which the host program reads at once."""
    x, owner = as_tensor(x), current_graph()
    if x.dtype.is_float or not isinstance(count := x.size, int):
        raise FusileError(f"sizes come from a fixed number of integers or bools, but this is {x.type}")
    limits = None if at_most is None else tuple(map(as_dim, at_most))
    if limits is not None and len(limits) != count:
        raise FusileError(f"{count} sizes need as many bounds, but there are {len(limits)}")
    check_bound(*limits or ())
    if count == 0:
        return []
    if (known := owner._shape_values.of(x._ssa)) is not None:
        return _checked([size if isinstance(size, Expr) else int(size) for size in known.flat], limits)
    if (key := (x._ssa, limits)) not in owner._facts:
        if x.dtype is not DType.bool or limits is not None:
            x = astype(minimum(x, 2**63 - 1) if x.dtype is DType.uint64 else x, DType.int64)
        sizes = tuple(owner._new_symbol("holds" if x.dtype is DType.bool else "size") for _ in range(count))
        add_op(graph.SizesOp.make([x._ssa], binds=sizes, at_most=limits))
        owner._facts[key] = sizes
    return list(owner._facts[key])


def _checked(sizes: list[Dim], limits: Sequence[Dim] | None) -> list[Dim]:
    for number, size in enumerate(sizes):
        require(0, "<=", size, "a size cannot be negative, but one is {}", size)
        if limits is not None:
            require(size, "<=", limits[number], "the size is {}, but it can be at most {}", size, limits[number])
    return sizes

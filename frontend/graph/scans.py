"""Running sums and products, under the array API standard's names."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import graph
from .creation import full
from .elementwise import NUMERIC, astype, check_kind
from .operation import operation
from .primitives import add_op, as_tensor, normalize_axis, tensor_attr
from .value import TensorValue
from .views import concat


def make_scan(x: TensorValue, axis: int, combine: str) -> TensorValue:
    """Each element combined with those before it, by add, multiply, maximum, minimum or logaddexp."""
    (result,) = add_op(graph.ScanOp.make([x._ssa], [tensor_attr(x.dtype, x.shape)], axis=axis, combine=combine))
    return result


def _accumulate(x: Any, axis: int | None, dtype: DType | None, combine: str, initial: int | None) -> TensorValue:
    x = as_tensor(x)
    if axis is None and x.ndim != 1:
        raise FusileError(f"needs an axis for a tensor of rank {x.ndim}")
    place = normalize_axis(0 if axis is None else axis, x.ndim)
    target = DType.of(dtype or (x.dtype if x.dtype.is_float else DType.uint64 if x.dtype.is_unsigned else DType.int64))
    check_kind(target, NUMERIC)
    x = astype(x, target)
    if initial is not None:
        x = concat([full((*x.shape[:place], 1, *x.shape[place + 1 :]), initial, dtype=target), x], axis=place)
    return make_scan(x, place, combine)


@operation
def cumulative_sum(
    x: Any, /, axis: int | None = None, *, dtype: DType | None = None, include_initial: bool = False
) -> TensorValue:
    """The running sum along an axis, with the types of `sum`. With `include_initial`, a 0 comes first."""
    return _accumulate(x, axis, dtype, "add", 0 if include_initial else None)


@operation
def cumulative_prod(
    x: Any, /, axis: int | None = None, *, dtype: DType | None = None, include_initial: bool = False
) -> TensorValue:
    """The running product along an axis, with the types of `sum`. With `include_initial`, a 1 comes first."""
    return _accumulate(x, axis, dtype, "multiply", 1 if include_initial else None)

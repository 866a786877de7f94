"""Ops that the ranks of a job call together. Each rank builds its own graph, with the same calls in the same order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.integers import is_integer
from ...base.ranks import REDUCTIONS
from ...ir import graph
from ...ir.expr import Dim, floordiv, mod
from ...ir.types import TensorType
from .operation import operation
from .primitives import add_op, as_tensor, normalize_axis, require, tensor_attr
from .value import TensorValue
from .views import moveaxis, reshape

# The front end cannot reach the runtime, so `fusile.ops` says how to find the number of ranks.
job_size: Callable[[], int]


def count_ranks_with(function: Callable[[], int]) -> None:
    global job_size
    job_size = function


@operation
def all_reduce(x: Any, /, op: str = "sum") -> TensorValue:
    """On every rank, the elementwise "sum", "prod", "max" or "min" of all ranks' `x`."""
    x = as_tensor(x)
    return _call("all_reduce", x, x.shape, reduction=_reduction(op, x))


@operation
def reduce_scatter(x: Any, /, axis: int = 0, op: str = "sum") -> TensorValue:
    """`all_reduce`, of which rank `r` gets only part `r` of equal parts along an axis."""
    parts = _parts(as_tensor(x), axis)
    return _call("reduce_scatter", parts, parts.shape[1:], reduction=_reduction(op, parts))


@operation
def all_gather(x: Any, /, axis: int = 0) -> TensorValue:
    """On every rank, all ranks' `x` joined along an axis, in the ranks' order. They must have one shape."""
    x = as_tensor(x)
    axis = normalize_axis(axis, x.ndim)
    return _joined(_call("all_gather", x, (job_size(), *x.shape)), axis)


@operation
def all_to_all(x: Any, /, split_axis: int = 0, concat_axis: int = 0) -> TensorValue:
    """Give rank `r` part `r` of equal parts along `split_axis`, and join the parts that arrive along `concat_axis`."""
    x = as_tensor(x)
    parts, concat_axis = _parts(x, split_axis), normalize_axis(concat_axis, x.ndim)
    return _joined(_call("all_to_all", parts, parts.shape), concat_axis)


@operation
def broadcast(x: Any, /, root: int = 0) -> TensorValue:
    """On every rank, the `x` of rank `root`. Of the others' `x`, only the type counts."""
    x = as_tensor(x)
    return _call("broadcast", x, x.shape, peer=_rank(root))


@operation
def send(x: Any, /, to: int) -> None:
    """Send `x` to a rank, for its next `recv` from this one."""
    _call("send", as_tensor(x), [0], peer=_rank(to))


@operation
def recv(type: TensorType, /, source: int) -> TensorValue:
    """What a rank sends next to this one, which must have this type, such as `x.type`."""
    if not isinstance(type, TensorType):
        raise FusileError(f"expected the TensorType of what arrives, such as x.type, not {type!r}")
    result = tensor_attr(type.dtype, type.shape)
    return add_op(graph.CollectiveOp.make([], [result], kind="recv", ranks=job_size(), peer=_rank(source)))[0]


def _call(kind: str, x: TensorValue, shape: Sequence[Dim], **details: Any) -> TensorValue:
    op = graph.CollectiveOp.make([x._ssa], [tensor_attr(x.dtype, shape)], kind=kind, ranks=job_size(), **details)
    return add_op(op)[0]


def _rank(rank: Any) -> int:
    if not is_integer(rank) or not 0 <= int(rank) < job_size():
        raise FusileError(f"expected a rank from 0 to {job_size() - 1}, as a Python integer, not {rank!r}")
    return int(rank)


def _reduction(op: Any, x: TensorValue) -> str:
    allowed = REDUCTIONS[2:] if x.dtype is DType.bool else REDUCTIONS
    if not isinstance(op, str) or op not in allowed:
        raise FusileError(f"for {x.dtype}, op is one of {', '.join(map(repr, allowed))}, not {op!r}")
    return op


def _parts(x: TensorValue, axis: int) -> TensorValue:
    """With a new first axis that counts the ranks' parts."""
    axis, ranks = normalize_axis(axis, x.ndim), job_size()
    size = x.shape[axis]
    require(mod(size, ranks), "==", 0, f"an axis of {{}} cannot be shared equally among {ranks} ranks", size)
    shape = (*x.shape[:axis], ranks, floordiv(size, ranks), *x.shape[axis + 1 :])
    return moveaxis(reshape(x, shape), axis, 0)


def _joined(parts: TensorValue, axis: int) -> TensorValue:
    ranks, *shape = parts.shape
    return reshape(moveaxis(parts, 0, axis), (*shape[:axis], ranks * shape[axis], *shape[axis + 1 :]))

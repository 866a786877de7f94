"""ONNX's reductions. Unlike NumPy's, they keep the operand's type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ....base.dtypes import DType
from ...graph import reductions as ops
from ...graph.elementwise import astype, exp, isinf, log, sqrt, where
from ...graph.primitives import normalize_axis
from ...graph.value import TensorValue
from ...graph.views import flip, squeeze
from ..node import Node, operator
from .arithmetic import divided


def _in_floats(x: TensorValue) -> TensorValue:
    return x if x.dtype.is_float else astype(x, DType.float64)


def _log_sum_exp(x: TensorValue, *, axis: Any, keepdims: bool) -> TensorValue:
    x = _in_floats(x)
    largest = ops.max(x, axis=axis, keepdims=True)
    shift = where(isinf(largest), 0, largest)
    result = log(ops.sum(exp(x - shift), axis=axis, keepdims=True)) + shift
    return result if keepdims else squeeze(result, axis)


_REDUCTIONS: dict[str, Callable[..., TensorValue]] = {
    "ReduceL1": lambda x, **how: ops.sum(abs(x), **how),
    "ReduceL2": lambda x, **how: sqrt(ops.sum(_in_floats(x) * _in_floats(x), **how)),
    "ReduceLogSum": lambda x, **how: log(_in_floats(ops.sum(x, **how))),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": ops.max,
    "ReduceMean": lambda x, **how: divided(ops.sum(x, **how), ops.count_of(x, how["axis"])),
    "ReduceMin": ops.min,
    "ReduceProd": ops.prod,
    "ReduceSum": ops.sum,
    "ReduceSumSquare": lambda x, **how: ops.sum(x * x, **how),
}


@operator(*_REDUCTIONS)
def reduce(node: Node) -> TensorValue:
    x, axes = node[0], node.numbers(1, "axes")
    if not axes and not node.get("noop_with_empty_axes", 0):
        axes = list(range(x.ndim))
    unique = sorted({normalize_axis(axis, x.ndim) for axis in axes})
    result = _REDUCTIONS[node.type](astype(x, x.dtype.accumulator), axis=unique, keepdims=bool(node.get("keepdims", 1)))
    return astype(result, x.dtype)


@operator("ArgMax", "ArgMin")
def arg_best(node: Node) -> TensorValue:
    x, find = node[0], ops.argmax if node.type == "ArgMax" else ops.argmin
    axis, keepdims = normalize_axis(node.get("axis", 0), x.ndim), bool(node.get("keepdims", 1))
    if not node.get("select_last_index", 0):
        return find(x, axis=axis, keepdims=keepdims)
    return (x.shape[axis] - 1) - find(flip(x, axis=axis), axis=axis, keepdims=keepdims)

"""Reductions and scans."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ....base.dtypes import DType
from ...graph import reductions
from ...graph.creation import arange
from ...graph.elementwise import astype, sqrt, where
from ...graph.scans import make_scan
from ...graph.value import TensorValue
from ...graph.views import expand_dims, reshape
from ..call import Call, operator

Axes = int | Sequence[int] | None


def _axes(x: TensorValue, given: Axes) -> Axes:
    """An empty list means all axes, and a tensor of rank 0 has an axis 0."""
    return None if x.ndim == 0 or given == [] else given


def _accumulation(
    reduce: Callable[..., TensorValue], call: Call, x: TensorValue, axes: Axes = None, keep: bool = False, **_: Any
) -> TensorValue:
    wide = DType.int64 if call.dtype is DType.bool else call.dtype
    return reduce(astype(astype(x, call.dtype), wide), _axes(x, axes), keepdims=keep)


operator("sum.default", "sum.dim_IntList", "prims::sum")(functools.partial(_accumulation, reductions.sum))
operator("prod.default", "prod.dim_int", "prims::prod")(functools.partial(_accumulation, reductions.prod))
operator("mean.default", "mean.dim")(functools.partial(_accumulation, reductions.mean))


def _reduction(
    reduce: Callable[..., TensorValue], _: Call, x: TensorValue, axes: Axes = None, keep: bool = False, **__: Any
) -> TensorValue:
    return reduce(x, _axes(x, axes), keepdims=keep)


operator("amax", "max.default", "prims::amax")(functools.partial(_reduction, reductions.max))
operator("amin", "min.default", "prims::amin")(functools.partial(_reduction, reductions.min))
operator("argmax")(functools.partial(_reduction, reductions.argmax))
operator("argmin")(functools.partial(_reduction, reductions.argmin))


@operator("any.default", "any.dim", "any.dims")
def any_(_: Call, x: TensorValue, axes: Axes = None, keep: bool = False) -> TensorValue:
    """Here an empty list means no axes."""
    return reductions.any(x, axes if x.ndim else None, keepdims=keep)


@operator("all.default", "all.dim", "all.dims")
def all_(_: Call, x: TensorValue, axes: Axes = None, keep: bool = False) -> TensorValue:
    return reductions.all(x, axes if x.ndim else None, keepdims=keep)


@operator("max.dim")
def max_with_index(call: Call, x: TensorValue, axis: int, keep: bool) -> list[TensorValue]:
    return [_reduction(each, call, x, axis, keep) for each in (reductions.max, reductions.argmax)]


@operator("min.dim")
def min_with_index(call: Call, x: TensorValue, axis: int, keep: bool) -> list[TensorValue]:
    return [_reduction(each, call, x, axis, keep) for each in (reductions.min, reductions.argmin)]


@operator("var.correction", "prims::var")
def var(_: Call, x: TensorValue, axes: Axes, correction: Any, keepdim: bool = False, **__: Any) -> TensorValue:
    wide, _dtype = reductions.widened(x)
    return reductions.var(wide, _axes(x, axes), correction=1 if correction is None else correction, keepdims=keepdim)


@operator("std.correction")
def std(call: Call, x: TensorValue, axes: Axes, **options: Any) -> TensorValue:
    return sqrt(var(call, x, axes, **options))


def _scanned(x: TensorValue, axis: int, combine: str) -> TensorValue:
    return make_scan(x, axis % x.ndim, combine) if x.ndim else x


@operator("cumsum.default")
def cumsum(call: Call, x: TensorValue, axis: int, **_: Any) -> TensorValue:
    return _scanned(astype(x, call.dtype), axis, "maximum" if call.dtype is DType.bool else "add")


@operator("cumprod.default")
def cumprod(call: Call, x: TensorValue, axis: int, **_: Any) -> TensorValue:
    return _scanned(astype(x, call.dtype), axis, "minimum" if call.dtype is DType.bool else "multiply")


@operator("logcumsumexp.default")
def logcumsumexp(_: Call, x: TensorValue, axis: int) -> TensorValue:
    return _scanned(x, axis, "logaddexp")


def _running_best(combine: str, _: Call, x: TensorValue, axis: int) -> list[TensorValue]:
    """Of equal elements, PyTorch gives the position of the last."""
    rows = x if x.ndim else reshape(x, [1])
    best = _scanned(rows, axis, combine)
    positions = expand_dims(arange(rows.shape[axis]), range(1, rows.ndim - axis % rows.ndim))
    latest = _scanned(where((rows == best) | (rows != rows), positions, 0), axis, "maximum")
    return [reshape(best, x.shape), reshape(latest, x.shape)]


operator("cummax.default")(functools.partial(_running_best, "maximum"))
operator("cummin.default")(functools.partial(_running_best, "minimum"))

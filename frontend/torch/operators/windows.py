"""Convolution, pooling and upsampling. PyTorch lets a pooled tensor lack its batch axis."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.expr import Dim, ceildiv, floordiv, minimum, mod, product
from ....ir.index_map import Coordinates
from ...graph import pooling, reductions
from ...graph.convolution import conv, conv_transpose
from ...graph.creation import arange
from ...graph.elementwise import astype, where
from ...graph.primitives import make_map, make_view, require
from ...graph.resizing import resize
from ...graph.sampling import grid_sample
from ...graph.value import TensorValue
from ...graph.views import broadcast_to, expand_dims, reshape, squeeze
from ..call import Call, operator


def _each(values: Any, rank: int) -> list[Dim]:
    """One value, alone or in a list, stands for all the spatial axes."""
    listed = values if isinstance(values, list) else [values]
    return listed * rank if len(listed) == 1 else listed


def _batched(x: TensorValue, rank: int, function: Callable[[TensorValue], TensorValue]) -> TensorValue:
    return function(x) if x.ndim == rank + 2 else squeeze(function(expand_dims(x, 0)), 0)


@operator("convolution")
def convolution(_: Call, x: TensorValue, weight: TensorValue, bias: Any, *options: Any) -> TensorValue:
    *lists, is_transposed, extra, groups = options
    rank = weight.ndim - 2
    settings = dict(zip(("strides", "padding", "dilations"), (_each(each, rank) for each in lists), strict=True))
    if is_transposed:
        return conv_transpose(x, weight, bias, **settings, output_padding=_each(extra, rank), groups=groups)
    return conv(x, weight, bias, **settings, groups=groups)


@operator("conv1d.default", "conv2d.default", "conv3d.default")
def plain_convolution(call: Call, x: TensorValue, weight: TensorValue, bias: Any, *options: Any) -> TensorValue:
    *lists, groups = options
    return _batched(x, weight.ndim - 2, lambda x: convolution(call, x, weight, bias, *lists, False, [0], groups))


def _window(rank: int, window: Any, strides: Any, padding: Any, ceil_mode: bool) -> dict[str, Any]:
    settings = {"window": window, "strides": strides or window, "padding": padding}
    return {name: _each(values, rank) for name, values in settings.items()} | {"ceil_mode": ceil_mode}


def _max_pool(rank: int, call: Call, x: TensorValue, *options: Any) -> Any:
    window, strides, padding, dilations, ceil_mode = options
    settings = _window(rank, window, strides, padding, ceil_mode) | {"dilations": _each(dilations, rank)}
    functions = [pooling.max_pool, pooling.max_pool_indices][: 1 + call.wants(1)]
    results = [_batched(x, rank, functools.partial(function, **settings)) for function in functions]
    return results if call.wants(1) else results[0]


def _avg_pool(rank: int, _: Call, x: TensorValue, *options: Any) -> TensorValue:
    window, strides, padding, ceil_mode, count_padding = options[:5]
    settings, divisor = _window(rank, window, strides, padding, ceil_mode), options[5] if rank > 1 else None

    def divided_sums(x: TensorValue) -> TensorValue:
        return pooling.fold_windows(x, pooling.pooled_axes(x, **settings), "add", pooling.widen) / divisor

    mean = functools.partial(pooling.avg_pool, **settings, count_padding=count_padding)
    return _batched(x, rank, mean if divisor is None else divided_sums)


def _adaptive_windows(x: TensorValue, axis: int, count: Dim) -> tuple[TensorValue, TensorValue]:
    """With a new last axis of taps: the elements, and which taps are in their window. The others repeat its last."""
    size = x.shape[axis]
    require(1, "<=", size, "cannot pool an axis of size {}", size)
    is_even = mod(size, count) == 0
    taps = floordiv(size, count) if is_even else ceildiv(size, count) + 1
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :], taps)

    def position(at: Coordinates) -> Dim:
        return floordiv(at[axis] * size, count) + at[-1]

    def clamped(at: Coordinates) -> Dim:
        return position(at) if is_even else minimum(position(at), ceildiv((at[axis] + 1) * size, count) - 1)

    elements = make_view(x, shape, lambda at: (*at[:axis], clamped(at), *at[axis + 1 : -1]))
    inside = make_map([], shape, lambda region: region.index(position(region.at) - clamped(region.at)) == 0)
    return elements, inside


def _adaptive_avg_pool(rank: int, call: Call, x: TensorValue, _: Any) -> TensorValue:
    x, counts = reductions.widened(x)[0], call.shape[-rank:]
    if all(count == 1 for count in counts):
        return reductions.mean(x, range(-rank, 0), keepdims=True)
    for axis, count in enumerate(counts, x.ndim - rank):
        elements, inside = _adaptive_windows(x, axis, count)
        x = reductions.sum(where(inside, elements, 0), -1) / astype(reductions.sum(inside, -1), x.dtype)
    return x


def _adaptive_max_pool(rank: int, call: Call, x: TensorValue, _: Any) -> list[TensorValue]:
    """Taking the last axis first leaves ties to the lowest position."""
    space = x.shape[-rank:]
    places = broadcast_to(reshape(arange(product(space)), space), x.shape)
    for axis in reversed(range(x.ndim - rank, x.ndim)):
        elements, candidates = (_adaptive_windows(each, axis, call.shape[axis])[0] for each in (x, places))
        x = reductions.max(elements, -1)
        is_best = (elements == expand_dims(x, -1)) | (elements != elements)
        places = reductions.min(where(is_best, candidates, DType.int64.highest), -1)
    return [x, places]


def _upsample(mode: str, coordinates: str, antialias: bool, call: Call, x: TensorValue, _: Any, *rest: Any) -> Any:
    """After the sizes come `align_corners`, unless the mode is nearest, and then the scales or a list of them."""
    aligned, scales = (False, rest) if mode == "nearest" else (rest[0], rest[1:])
    if aligned and antialias:
        raise FusileError("antialias is not supported together with align_corners")
    factors = scales[0] if isinstance(scales[0], list) else [*scales, None, None][: x.ndim - 2]
    how = {"mode": mode, "coordinates": "align_corners" if aligned else coordinates, "antialias": antialias}
    return resize(x, call.shape[2:], scale=None if aligned else factors, **how)


@operator("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(_: Call, x: TensorValue, grid: TensorValue, mode: int, padding: int, aligned: bool) -> TensorValue:
    return grid_sample(
        x, grid, ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding], aligned
    )


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    operator(f"max_pool{_rank}d", f"max_pool{_rank}d_with_indices")(functools.partial(_max_pool, _rank))
    operator(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))
    operator(f"adaptive_avg_pool{_rank}d", f"_adaptive_avg_pool{_rank}d")(functools.partial(_adaptive_avg_pool, _rank))
    operator(f"adaptive_max_pool{_rank}d")(functools.partial(_adaptive_max_pool, _rank))
    operator(f"upsample_nearest{_rank}d")(functools.partial(_upsample, "nearest", "asymmetric", False))
    operator(f"_upsample_nearest_exact{_rank}d")(functools.partial(_upsample, "nearest", "half_pixel", False))
    operator(f"upsample_{_linear}{_rank}d")(functools.partial(_upsample, "linear", "half_pixel", False))
operator("upsample_bicubic2d")(functools.partial(_upsample, "cubic", "half_pixel", False))
operator("_upsample_bilinear2d_aa")(functools.partial(_upsample, "linear", "half_pixel", True))
operator("_upsample_bicubic2d_aa")(functools.partial(_upsample, "cubic", "half_pixel", True))

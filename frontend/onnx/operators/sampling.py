"""ONNX's operators that read an image at positions which come from data."""

from __future__ import annotations

import functools

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir import expr
from ....ir.expr import Dim, floordiv, product
from ....ir.index_map import unravel
from ...graph import reductions, sampling
from ...graph.creation import arange
from ...graph.elementwise import astype, ceil, clip, copysign, floor, maximum, where
from ...graph.indexing import make_gather
from ...graph.interpolation import check_choice
from ...graph.primitives import make_map, require, require_sizes
from ...graph.sampling import Tap, taps_at, weighted_corners
from ...graph.sizes import size_from
from ...graph.value import TensorValue
from ...graph.views import broadcast_to, expand_dims, rebind, reshape
from ...graph.windows import counts_per_axis, slides
from ..node import Node, operator
from .convolution import window_of
from .windows import window_options

# In a bin of a region, on each axis. Only a region far larger than any image asks for more.
_MOST_SAMPLES = 4096


@operator("GridSample")
def grid_sample(node: Node) -> TensorValue:
    mode = node.get("mode", "linear").removeprefix("bi")  # Opset 16 had only two dimensions.
    padding, align_corners = node.get("padding_mode", "zeros"), bool(node.get("align_corners", 0))
    return sampling.grid_sample(node[0], node[1], mode, padding, align_corners)


@operator("AffineGrid")
def affine_grid(node: Node) -> TensorValue:
    (theta, dtype), sizes = reductions.widened(node[0]), node.sizes(1)
    if len(sizes) not in (4, 5):
        raise FusileError(f"size must have 4 or 5 elements, not {len(sizes)}")
    require_sizes(sizes)
    rank, aligned = len(sizes) - 2, bool(node.get("align_corners", 0))
    theta = expand_dims(rebind(theta, [sizes[0], rank, rank + 1]), range(1, rank + 1))
    grid = theta[..., rank]
    for column, size in enumerate(reversed(sizes[2:])):
        steps = 2 * arange(size, dtype=theta.dtype)
        line = steps / expr.maximum(size - 1, 1) - 1 if aligned else (steps + 1) / size - 1
        grid += expand_dims(line, range(1, column + 2)) * theta[..., column]
    return astype(grid, dtype)


def _images(node: Node) -> TensorValue:
    if node[0].ndim != 4:
        raise FusileError(f"needs a tensor of shape [batch, channels, height, width], but got {node[0].type}")
    return node[0]


def _regions(node: Node, columns: int) -> TensorValue:
    """Results are built as `[region, channel, *samples in a bin, *bins]`, and a column of this fits that shape."""
    if node[1].ndim != 2:
        raise FusileError(f"rois must have shape [regions, {columns}], but it is {node[1].type}")
    return expand_dims(rebind(reductions.widened(node[1])[0], [node[1].shape[0], columns]), range(1, 6))


def _counting(count: Dim, axis: int, dtype: DType) -> TensorValue:
    return expand_dims(arange(count, dtype=dtype), range(1, 6 - axis))


def _largest(counts: TensorValue, at_most: Dim) -> Dim:
    return size_from(maximum(reductions.max(astype(counts, DType.int64)), 0), at_most)


@operator("RoiAlign")
def roi_align(node: Node) -> TensorValue:
    x, mode, ratio = _images(node), node.get("mode", "avg"), node.get("sampling_ratio", 0)
    origin = node.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 16 else "output_half_pixel")
    check_choice("mode", mode, ("avg", "max"))
    check_choice("coordinate_transformation_mode", origin, ("half_pixel", "output_half_pixel"))
    bins = counts_per_axis("the output's sizes", [node.get("output_height", 1), node.get("output_width", 1)], 2)
    corners = _regions(node, 4) * node.get("spatial_scale", 1.0) - (0.5 if origin == "half_pixel" else 0)
    taps, used, extents = list[list[Tap]](), list[TensorValue](), list[Dim]()
    for axis, (count, size) in enumerate(zip(bins, x.shape[2:], strict=True)):
        start, length = corners[..., 1 - axis], corners[..., 3 - axis] - corners[..., 1 - axis]
        width = (length if origin == "half_pixel" else maximum(length, 1)) / count
        samples = astype(ratio, width.dtype) if ratio > 0 else ceil(width)
        extents.append(ratio if ratio > 0 else _largest(samples, _MOST_SAMPLES))
        sample = _counting(extents[-1], 2 + axis, width.dtype)
        position = start + _counting(count, 4 + axis, width.dtype) * width + (sample + 0.5) * width / samples
        used.append(sample < samples)
        counts = used[-1] & (position >= -1) & (position <= size)
        inside = taps_at(clip(position, 0, size - 1), size, "linear", "border")
        taps.append([Tap(tap.index, tap.weight, counts) for tap in inside])
    regions, is_used = corners.shape[0], used[0] & used[1]
    images = expand_dims(rebind(node[2], [regions]), range(1, 6))
    terms = weighted_corners(x, taps, (regions, x.shape[1], *extents, *bins), images)
    taken = reductions.sum(is_used, axis=(-4, -3))
    if mode == "avg":
        total = reductions.sum(sum(terms[1:], terms[0]), axis=(2, 3))
        return astype(total / astype(maximum(taken, 1), total.dtype), x.dtype)
    # The largest weighted corner, not the largest sample: that is what ONNX's tests and runtimes do.
    best = reductions.max(where(is_used, functools.reduce(maximum, terms), x.dtype.lowest), axis=(2, 3))
    return astype(where(taken == 0, 0, best), x.dtype)


@operator("MaxRoiPool")
def max_roi_pool(node: Node) -> TensorValue:
    x, regions = _images(node), _regions(node, 5)
    bins = counts_per_axis("pooled_shape", node.get("pooled_shape"), 2)
    scaled = regions[..., 1:] * node.get("spatial_scale", 1.0)
    corners = copysign(floor(abs(scaled) + 0.5), scaled)
    indices, filled, extents = {0: astype(regions[..., 0], DType.int64)}, list[TensorValue](), list[Dim]()
    for axis, (count, size) in enumerate(zip(bins, x.shape[2:], strict=True)):
        start, number = corners[..., 1 - axis], _counting(count, 4 + axis, corners.dtype)
        width = maximum(corners[..., 3 - axis] - start + 1, 1) / count
        edges = floor(number * width), ceil((number + 1) * width)
        first, end = (clip(astype(start + edge, DType.int64), 0, size) for edge in edges)
        extents.append(_largest(end - first, size))
        filled.append(end > first)
        # A bin that is narrower than the widest repeats its last element.
        indices[2 + axis] = clip(first + _counting(extents[-1], 2 + axis, DType.int64), 0, maximum(end - 1, 0))
    shape = (regions.shape[0], x.shape[1], *extents, *bins)
    spread = {axis: broadcast_to(index, shape) for axis, index in indices.items()}
    best = reductions.max(make_gather(x, spread, shape, lambda at: at[1:2]), axis=(2, 3))
    return where((filled[0] & filled[1])[:, :, 0, 0], best, 0)


@operator("DeformConv")
def deform_conv(node: Node) -> TensorValue:
    """Each tap is sampled at its own place, and one matmul for each group applies the filters."""
    x, (filters, dtype) = node[0], reductions.widened(node[1])
    window = window_of(node, filters)
    (batch, channels, *space), (outputs, depth) = x.shape, filters.shape[:2]
    groups, shifted = counts_per_axis("the groups", [node.get("group", 1), node.get("offset_group", 1)], 2)
    require(
        channels, "==", depth * groups, "the input has {} channels, but the filters take {}", channels, depth * groups
    )
    axes = slides(window, **window_options(node, x.shape[2:], window))
    out, area = [slide.positions(size) for slide, size in zip(axes, space, strict=True)], product(window)

    def per_tap(position: int, *components: int) -> TensorValue:
        given = rebind(reductions.widened(node[position])[0], [batch, shifted * area * product(components), *out])
        return reshape(given, [batch, shifted, 1, area, *components, *out])

    def regular(axis: int) -> TensorValue:
        return make_map(
            [], (area, *out), lambda r: r.index(axes[axis].source(r.at[1 + axis], unravel(r.at[0], window)[axis]))
        )

    offsets = per_tap(2, len(space))
    positions = [offsets[:, :, :, :, axis] + astype(regular(axis), offsets.dtype) for axis in range(len(space))]
    taps = [taps_at(position, size, "linear", "zeros") for position, size in zip(positions, space, strict=True)]
    grouped = reshape(x, [batch, shifted, floordiv(channels, shifted), *space])
    first, *others = weighted_corners(grouped, taps, (*grouped.shape[:3], area, *out))
    columns = sum(others, first) * per_tap(4) if node.has(4) else sum(others, first)
    result = reshape(filters, [groups, floordiv(outputs, groups), depth * area])
    result = reshape(result @ reshape(columns, [batch, groups, depth * area, product(out)]), [batch, outputs, *out])
    if node.has(3):
        result += expand_dims(rebind(node[3], [outputs]), range(1, len(out) + 1))
    return astype(result, dtype)

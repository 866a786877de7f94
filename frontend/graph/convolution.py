"""Convolution, and its transpose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...base.dtypes import promote
from ...base.errors import FusileError
from ...base.integers import is_integer
from ...ir import graph
from ...ir.builder import Scalar
from ...ir.expr import Dim, ceildiv, floordiv, format_shape, maximum, minimum, mod, product
from ...ir.index_map import Coordinates, ravel, unravel
from .elementwise import NUMERIC, astype, check_kind
from .operation import operation
from .primitives import MapRegion, add_op, as_tensor, make_map, make_view, require, require_sizes, tensor_attr
from .reductions import sum as sum_over
from .value import TensorValue
from .views import flip, pad, reshape
from .windows import Slide, counts_per_axis, slides


@operation
def conv(
    x: Any,
    weights: Any,
    /,
    bias: Any = None,
    *,
    strides: Any = 1,
    padding: Any = 0,
    dilations: Any = 1,
    groups: int = 1,
) -> TensorValue:
    """Slide the filters `[o, c / groups, *window]` over `[n, c, *space]`, and add `bias[o]`.

    `strides`, `dilations` and `padding` are one value, or one for each spatial axis. An axis's padding may be a
    `(before, after)` pair. 16-bit floats accumulate in float32, and integers wrap.
    """
    x, weights, groups = _operands(x, weights, groups)
    channels = weights.shape[1] * groups
    require(x.shape[1], "==", channels, "the input has {} channels, but the filters take {}", x.shape[1], channels)
    x, weights = _with_size(x, 1, channels), _with_size(weights, 0, _per_group(weights, groups) * groups)
    return _with_bias(_convolved(x, weights, slides(weights.shape[2:], strides, dilations, padding), groups), bias)


@operation
def conv_transpose(
    x: Any,
    weights: Any,
    /,
    bias: Any = None,
    *,
    strides: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilations: Any = 1,
    groups: int = 1,
) -> TensorValue:
    """Spread each element of `[n, c, *space]` over a window of the result, by the filters `[c, o / groups, *window]`.

    It is the gradient of `conv` with the same arguments: `padding` cuts the result's edges, and `output_padding`
    lengthens its ends.
    """
    x, weights, groups = _operands(x, weights, groups)
    axes = slides(weights.shape[2:], strides, dilations, padding)
    extras = counts_per_axis("output_padding", output_padding, len(axes), least=0)
    axes = [replace(slide, after=slide.after - extra) for slide, extra in zip(axes, extras, strict=True)]
    return transposed_conv(x, weights, bias, axes, groups)


def transposed_conv(x: Any, weights: Any, bias: Any, axes: Sequence[Slide], groups: int) -> TensorValue:
    """`conv_transpose`, where a negative padding lengthens the result."""
    x, weights, groups = _operands(x, weights, groups)
    inputs, (_, outputs, *window) = _per_group(weights, groups), weights.shape
    channels = inputs * groups
    require(x.shape[1], "==", channels, "the input has {} channels, but the filters take {}", x.shape[1], channels)
    x = _with_size(x, 1, channels)
    sizes = zip(x.shape[2:], axes, strict=True)
    space = [(size - 1) * slide.stride + slide.span - slide.before - slide.after for size, slide in sizes]
    require_sizes(space)

    def swapped(at: Coordinates) -> list[Dim]:
        group, output = unravel(at[0], (groups, outputs))
        return [group * inputs + at[1], output, *at[2:]]

    filters = make_view(weights, (groups * outputs, inputs, *window), swapped)
    full = [replace(slide, before=slide.span - 1 - slide.before, after=slide.span - 1 - slide.after) for slide in axes]
    if all(slide.stride == 1 and _is_count(slide.before) and _is_count(slide.after) for slide in full):
        return _with_bias(_convolved(x, flip(filters, range(2, x.ndim)), full, groups), bias)
    return _with_bias(_overlapped(x, filters, axes, groups, space), bias)


def _operands(x: Any, weights: Any, groups: Any) -> tuple[TensorValue, TensorValue, int]:
    x, weights = as_tensor(x), as_tensor(weights)
    if x.ndim < 3 or weights.ndim != x.ndim:
        shapes = f"{format_shape(x.shape)} and {format_shape(weights.shape)}"
        raise FusileError(f"the input and the filters need two axes and then the same spatial axes, but are {shapes}")
    if not is_integer(groups) or groups < 1:
        raise FusileError(f"groups must be a positive integer, not {groups!r}")
    dtype = promote(x.dtype, weights.dtype)
    check_kind(dtype, NUMERIC)
    return astype(x, dtype), astype(weights, dtype), int(groups)


def _per_group(weights: TensorValue, groups: int) -> Dim:
    count = weights.shape[0]
    require(mod(count, groups), "==", 0, f"the filters' first axis of size {{}} does not make {groups} groups", count)
    return floordiv(count, groups)


def _with_size(x: TensorValue, axis: int, size: Dim) -> TensorValue:
    return make_view(x, (*x.shape[:axis], size, *x.shape[axis + 1 :]), lambda at: at)


def _is_count(size: Dim) -> bool:
    return isinstance(size, int) and size >= 0


def _with_bias(y: TensorValue, bias: Any) -> TensorValue:
    if bias is None:
        return y
    bias = as_tensor(bias)
    if bias.ndim != 1:
        raise FusileError(f"the bias must have one axis, but it is {format_shape(bias.shape)}")
    require(bias.shape[0], "==", y.shape[1], "the bias has {} elements for {} channels", bias.shape[0], y.shape[1])
    return y + make_view(bias, y.shape, lambda at: [at[1]])


def _convolved(x: TensorValue, weights: TensorValue, axes: Sequence[Slide], groups: int) -> TensorValue:
    for size, slide in zip(x.shape[2:], axes, strict=True):
        slide.positions(size)
    padding = tuple((slide.before, slide.after) for slide in axes)
    if not all(_is_count(size) for pair in padding for size in pair):  # The kernel's own padding is fixed.
        x, padding = pad(x, [(0, 0), (0, 0), *padding]), ((0, 0),) * len(axes)
    options: dict[str, Any] = {
        "strides": tuple(slide.stride for slide in axes),
        "dilations": tuple(slide.dilation for slide in axes),
        "padding": padding,
        "groups": groups,
    }
    result = graph.conv_type(x.type, weights.type, **options)
    return add_op(graph.ConvOp.make([x._ssa, weights._ssa], [tensor_attr(result.dtype, result.shape)], **options))[0]


def _overlapped(
    x: TensorValue, filters: TensorValue, axes: Sequence[Slide], groups: int, space: Sequence[Dim]
) -> TensorValue:
    """Multiply each input position by every tap, and then sum the products that land on each output position.

    Unlike a convolution of the input with zeros between its elements, this multiplies nothing in vain.
    """
    (outputs, inputs, *window), rank = filters.shape, len(axes)
    taps, wide = product(window), x.dtype.accumulator if x.dtype.is_float else x.dtype

    def tap_of(at: Coordinates) -> list[Dim]:
        output, tap = unravel(at[0], (outputs, taps))
        return [output, at[1], *unravel(tap, window)]

    pointwise = make_view(filters, (outputs * taps, inputs, *[1] * rank), tap_of)
    products = _convolved(astype(x, wide), astype(pointwise, wide), slides((1,) * rank), groups)
    # With one more position, there is an element to point at even if the input is empty.
    if not all(isinstance(size, int) and size > 0 for size in x.shape[2:]):
        products = pad(products, [(0, 0), (0, 0), *((0, 1 - minimum(size, 1)) for size in x.shape[2:])])
    counts = [ceildiv(slide.taps, slide.stride) if slide.dilation == 1 else slide.taps for slide in axes]

    def origins(at: Coordinates) -> list[tuple[Dim, Dim, Dim]]:
        return list(map(_origin, axes, at[2:-1], unravel(at[-1], counts)))

    def product_at(at: Coordinates) -> list[Dim]:
        found = origins(at)
        tap = ravel([minimum(tap, size - 1) for (tap, _, _), size in zip(found, window, strict=True)], window)
        places = [minimum(maximum(place, 0), n - 1) for (_, place, _), n in zip(found, products.shape[2:], strict=True)]
        return [at[0], at[1] * taps + tap, *places]

    def landed(region: MapRegion) -> Scalar:
        (term,) = region.elements
        for (tap, place, rest), slide, size in zip(origins(region.at), axes, x.shape[2:], strict=True):
            slack = minimum(minimum(slide.taps - 1 - tap, -rest), minimum(place, size - 1 - place))
            term = region.builder.select(region.index(slack) >= 0, term, 0)
        return term

    shape = (x.shape[0], outputs, *space, product(counts))
    terms = make_map([make_view(products, shape, product_at)], shape, landed)
    return astype(reshape(terms, shape[:-1]) if shape[-1] == 1 else sum_over(terms, axis=-1), x.dtype)


def _origin(slide: Slide, position: Dim, turn: Dim) -> tuple[Dim, Dim, Dim]:
    """For one of an output position's terms: the tap, the input position, and by how much those miss it."""
    reach = position + slide.before
    if slide.dilation == 1:  # Only every `stride`th tap can land here.
        return mod(reach, slide.stride) + turn * slide.stride, floordiv(reach, slide.stride) - turn, 0
    start = reach - turn * slide.dilation
    return turn, floordiv(start, slide.stride), mod(start, slide.stride)

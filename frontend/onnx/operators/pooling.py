"""ONNX's pools."""

from __future__ import annotations

from typing import Any

from ....base.errors import FusileError
from ....ir.builder import Scalar
from ....ir.expr import product
from ....ir.index_map import ravel
from ...graph import pooling, reductions
from ...graph.creation import zeros
from ...graph.elementwise import astype, primitive, where
from ...graph.primitives import make_map, require
from ...graph.scatters import make_scatter, positions_from_start
from ...graph.value import TensorValue
from ...graph.views import rebind, reshape
from ...graph.windows import slides
from ..node import Node, operator
from .windows import auto_pad, window_options


def _options(node: Node) -> dict[str, Any]:
    window = node.get("kernel_shape")
    if len(window) != node[0].ndim - 2:
        raise FusileError(f"kernel_shape {window} must have a size for each spatial axis of {node[0].type}")
    ceil_mode = bool(node.get("ceil_mode", 0)) and auto_pad(node) == "NOTSET"  # The other modes fix the size.
    return {"window": window, "ceil_mode": ceil_mode, **window_options(node, node[0].shape[2:], window)}


@operator("MaxPool")
def max_pool(node: Node) -> list[TensorValue]:
    x, options = node[0], _options(node)
    best = pooling.max_pool(x, **options)
    if not node.wants(1):
        return [best]
    places = pooling.max_pool_indices(x, column_major=bool(node.get("storage_order", 0)), **options)
    starts = make_map([], best.shape, lambda r: r.index(ravel(r.at[:2], x.shape[:2]) * product(x.shape[2:])))
    return [best, where(places < 0, places, starts + places)]


@operator("AveragePool")
def average_pool(node: Node) -> TensorValue:
    options, count_padding = _options(node), bool(node.get("count_include_pad", 0))
    for each in pooling.pooled_axes(node[0], **options):
        # Without dilations PyTorch breaks the tie: the overhang does not count.
        if count_padding and options["ceil_mode"] and each.slide.dilation > 1:
            problem = (
                "count_include_pad with a dilated window that ceil_mode lets overhang is not supported, "
                "since ONNX and ONNX Runtime disagree on its divisor"
            )
            require(
                each.slide.source(each.count - 1, each.slide.taps - 1) + 1, "<=", each.size + each.slide.after, problem
            )
    return pooling.avg_pool(node[0], count_padding=count_padding, **options)


@operator("MaxUnpool")
def max_unpool(node: Node) -> TensorValue:
    x, window = node[0], _options(node)["window"]
    axes = slides(tuple(window), **window_options(node, x.shape[2:], window))
    space = [slide.source(size - 1, slide.taps) - slide.after for slide, size in zip(axes, x.shape[2:], strict=True)]
    result = zeros(node.sizes(2) if node.has(2) else [*x.shape[:2], *space], dtype=x.dtype)
    positions = positions_from_start(reshape(rebind(node[1], x.shape), [x.size]), result.size)
    return reshape(make_scatter(reshape(result, [result.size]), positions, reshape(x, [x.size]), 0), result.shape)


def _order(node: Node) -> float:
    if (order := node.get("p", 2)) <= 0:
        raise FusileError(f"p must be positive, not {order}")
    return order


@operator("LpPool")
def lp_pool(node: Node) -> TensorValue:
    x, order = node[0], _order(node)

    def root(total: Scalar, _: object) -> Scalar:
        return (total if order == 1 else primitive("sqrt")(total) if order == 2 else total ** (1 / order)).astype(
            x.dtype
        )

    axes = pooling.pooled_axes(x, **_options(node))
    return pooling.fold_windows(x, axes, "add", lambda element: abs(pooling.widen(element)) ** order, root)


@operator("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> TensorValue:
    reduce = reductions.max if node.type == "GlobalMaxPool" else reductions.mean
    return reduce(node[0], axis=range(2, node[0].ndim), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(node: Node) -> TensorValue:
    (wide, dtype), order = reductions.widened(node[0]), _order(node)
    return astype(reductions.sum(abs(wide) ** order, axis=range(2, wide.ndim), keepdims=True) ** (1 / order), dtype)

"""ONNX's normalisations over channels, batches and neighbours."""

from __future__ import annotations

from ....base.errors import FusileError
from ...graph import channel_norms, reductions
from ...graph.elementwise import astype, sqrt, where
from ...graph.nn import layer_norm
from ...graph.pooling import PooledAxis, fold_windows, widen
from ...graph.primitives import make_view, require
from ...graph.value import TensorValue
from ...graph.views import reshape
from ...graph.windows import slides
from ..node import Node, operator


@operator("BatchNormalization")
def batch_normalization(node: Node) -> list[TensorValue]:
    x, *parameters = node.inputs
    if x.ndim == 1 or not node.get("spatial", 1):  # Each element of a sample is a channel.
        x = reshape(x, [x.shape[0], reductions.count_of(x, range(1, x.ndim))])
        parameters = [reshape(each, [each.size]) for each in parameters]
    scale, bias, mean, variance = parameters
    epsilon = node.get("epsilon", 1e-5)
    gives_statistics = any(map(node.wants, range(1, node.output_count)))
    if not (node.get("training_mode", 0) if node.opset >= 14 else gives_statistics):
        return [reshape(channel_norms.batch_norm(x, mean, variance, scale, bias, eps=epsilon), node[0].shape)]
    (wide, dtype), axes, momentum = reductions.widened(x), [0, *range(2, x.ndim)], node.get("momentum", 0.9)
    result = channel_norms.scale_channels(layer_norm(wide, axis=axes, eps=epsilon), scale, bias)
    current = [reductions.mean(wide, axis=axes), reductions.var(wide, axis=axes)]
    running = [
        reductions.widened(old)[0] * momentum + new * (1 - momentum)
        for old, new in zip((mean, variance), current, strict=True)
    ]
    # Before opset 14 there are two more outputs, but ONNX never said what the last one holds.
    statistics = [reshape(astype(each, mean.dtype), node[3].shape) for each in (*running, current[0])]
    return [reshape(astype(result, dtype), node[0].shape), *statistics]


@operator("InstanceNormalization")
def instance_normalization(node: Node) -> TensorValue:
    return channel_norms.instance_norm(*node.inputs, eps=node.get("epsilon", 1e-5))


@operator("GroupNormalization")
def group_normalization(node: Node) -> TensorValue:
    x, *parameters = node.inputs
    groups, channels = node.get("num_groups"), channel_norms.channels_of(x)
    if node.opset < 21 and groups > 0:  # The parameters were per group then.
        for each in parameters:
            require(
                each.size, "==", groups, f"needs a scale and a bias for each of {groups} groups, not {{}}", each.size
            )
        vectors = [reshape(each, [groups]) for each in parameters]
        parameters = [make_view(each, [channels], lambda at: [at[0] * groups // channels]) for each in vectors]
    return channel_norms.group_norm(x, groups, *parameters, eps=node.get("epsilon", 1e-5))


@operator("LRN")
def local_response_normalization(node: Node) -> TensorValue:
    x, size = node[0], node.get("size")
    channels, (slide,) = channel_norms.channels_of(x), slides((size,), padding=[(max(size - 1, 0) // 2, size // 2)])
    squares = fold_windows(x, [PooledAxis(1, slide, channels, channels)], "add", lambda e: widen(e) * widen(e))
    base, beta = squares * (node.get("alpha", 1e-4) / size) + node.get("bias", 1.0), node.get("beta", 0.75)
    power = sqrt(base) * sqrt(sqrt(base)) if beta == 0.75 else base**beta  # The usual one, at a fifth of the price.
    return astype(astype(x, base.dtype) / power, x.dtype)


@operator("LpNormalization")
def lp_normalization(node: Node) -> TensorValue:
    (wide, dtype), order = reductions.widened(node[0]), node.get("p", 2)
    if order not in (1, 2):
        raise FusileError(f"p must be 1 or 2, not {order}")
    total = reductions.sum(abs(wide) if order == 1 else wide * wide, axis=node.get("axis", -1), keepdims=True)
    return astype(where(total == 0, 0, wide / (total if order == 1 else sqrt(total))), dtype)


@operator("MeanVarianceNormalization")
def mean_variance_normalization(node: Node) -> TensorValue:
    (wide, dtype), axes = reductions.widened(node[0]), node.get("axes", [0, 2, 3]) or None
    deviation = reductions.std(wide, axis=axes, keepdims=True) + node.get("epsilon", 1e-9)
    return astype((wide - reductions.mean(wide, axis=axes, keepdims=True)) / deviation, dtype)

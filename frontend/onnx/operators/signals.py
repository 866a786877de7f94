"""ONNX's Fourier transforms and its mel filters."""

from __future__ import annotations

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir import expr
from ....ir.expr import Dim, floordiv
from ...graph.creation import arange
from ...graph.elementwise import astype, floor, log10, maximum, where
from ...graph.fourier import Complex, fourier_transform
from ...graph.primitives import make_view, normalize_axis, require, require_sizes
from ...graph.reductions import widened
from ...graph.value import TensorValue
from ...graph.views import expand_dims, moveaxis, narrow, pad, rebind, reshape, stack
from ..node import Node, dtype_of, operator


def _parts(x: TensorValue) -> Complex:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise FusileError(f"a signal's last axis must have a fixed size of 1, or 2 if it is complex: {x.type}")
    return Complex(x[..., 0], x[..., 1] if x.shape[-1] == 2 else None)


def _at_length(x: TensorValue, length: Dim) -> TensorValue:
    """`[..., time, parts]`, cut or padded with zeros."""
    missing = expr.maximum(length - x.shape[-2], 0)
    return narrow(pad(x, [*[(0, 0)] * (x.ndim - 2), (0, missing), (0, 0)]), x.ndim - 2, 0, length)


def _forward(x: TensorValue, onesided: bool) -> TensorValue:
    if onesided and x.shape[-1] == 2:
        raise FusileError("a one-sided transform needs a real signal")
    length = x.shape[-2]
    return stack(fourier_transform(_parts(x), length // 2 + 1 if onesided else length, -1), axis=-1)


def _inverse(x: TensorValue, length: Dim, onesided: bool) -> TensorValue:
    if onesided:  # The missing half mirrors this one, so it would add as much again to the real parts.
        bins = expand_dims(arange(length // 2 + 1), 1)
        half = _at_length(x, length // 2 + 1)
        x = where((bins == 0) | (2 * bins == length), half, 2 * half)
    parts = fourier_transform(_parts(_at_length(x, length)), length, 1)
    return stack(parts[:1] if onesided else parts, axis=-1) / length


@operator("DFT")
def dft(node: Node) -> TensorValue:
    (wide, dtype), inverse, onesided = widened(node[0]), node.get("inverse", 0), bool(node.get("onesided", 0))
    axes = [node.get("axis", 1)] if node.opset < 20 else node.numbers(2) or [-2]
    if len(axes) != 1 or (axis := normalize_axis(axes[0], wide.ndim)) == wide.ndim - 1:
        raise FusileError(f"needs one axis other than the last, which holds real and imaginary parts, not {axes}")
    x, given = moveaxis(wide, axis, -2), wide.shape[axis]
    length = node.size(1) if node.has(1) else 2 * (given - 1) if inverse and onesided else given
    require(1, "<=", length, "a transform needs a length of at least 1, not {}", length)
    result = _inverse(x, length, onesided) if inverse else _forward(_at_length(x, length), onesided)
    return astype(moveaxis(result, -2, axis), dtype)


@operator("STFT")
def stft(node: Node) -> TensorValue:
    (signal, dtype), step = widened(node[0]), node.size(1)
    if signal.ndim == 2:  # As PyTorch exports a real signal, and ONNX Runtime takes it.
        signal = expand_dims(signal, 2)
    if signal.ndim != 3:
        raise FusileError(f"the signal must have shape [batch, time, 1 or 2], but it is {signal.type}")
    batch, time, parts = signal.shape
    length = node[2].size if node.has(2) else node.size(3) if node.has(3) else time
    if node.has(2) and node.has(3):
        require(node.size(3), "==", length, "frame_length is {}, but the window has {}", node.size(3), length)
    require(1, "<=", expr.minimum(step, length), "a frame's step and length must be positive: {} and {}", step, length)
    require(length, "<=", time, "a frame of {} samples is longer than the signal's {}", length, time)
    shape = [batch, floordiv(time - length, step) + 1, length, parts]
    frames = make_view(signal, shape, lambda at: [at[0], at[1] * step + at[2], at[3]])
    if node.has(2):
        frames *= expand_dims(rebind(node[2], [length]), 1)
    return astype(_forward(frames, bool(node.get("onesided", 1))), dtype)


@operator("MelWeightMatrix")
def mel_weight_matrix(node: Node) -> TensorValue:
    bands, length = node.size(0), node.size(1)
    require_sizes([bands, length])
    rate, *hertz = (reshape(astype(node[n], DType.float64), []) for n in (2, 3, 4))
    low, high = (2595 * log10(1 + each / 700) for each in hertz)
    mels = low + arange(bands + 2, dtype=DType.float64) * ((high - low) / (bands + 2))
    edges = floor((length + 1) * (700 * (10 ** (mels / 2595) - 1)) / rate)
    left, peak, right = (narrow(edges, 0, start, bands) for start in range(3))
    bins = expand_dims(arange(length // 2 + 1, dtype=DType.float64), 1)
    slopes = where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return astype(where(bins == peak, 1, maximum(slopes, 0)), dtype_of(node.get("output_datatype", 1)))

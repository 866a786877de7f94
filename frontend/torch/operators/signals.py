"""Making and splitting complex tensors, and Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....ir.expr import Dim
from ....ir.index_map import product
from ...graph.creation import arange
from ...graph.elementwise import astype, atan2, cos, sin, sqrt, where
from ...graph.fourier import Complex, fourier_transform
from ...graph.value import TensorValue
from ...graph.views import broadcast_arrays, moveaxis, pad, stack
from ..call import Call, operator
from ..complex_numbers import Parts, complex_operator


def _only_complex(*names: str) -> Any:
    """Operators that are supported, and whose converter takes complex numbers as they are."""
    return lambda convert: operator(*names)(complex_operator(*names)(convert))


@_only_complex("view_as_real", "view_as_real_copy")
def view_as_real(_: Call, x: Parts) -> TensorValue:
    return stack([x.real, x.imaginary], axis=-1)


@_only_complex("view_as_complex", "view_as_complex_copy")
def view_as_complex(_: Call, x: TensorValue) -> Parts:
    return Parts(x[..., 0], x[..., 1])


@_only_complex("complex")
def from_parts(_: Call, real: TensorValue, imaginary: TensorValue) -> Parts:
    return Parts(*broadcast_arrays(real, imaginary))


@_only_complex("polar")
def polar(_: Call, size: TensorValue, angle: TensorValue) -> Parts:
    return Parts(size * cos(angle), size * sin(angle))


@_only_complex("_conj", "_conj_physical")
def conjugate(_: Call, x: Any) -> Any:
    return Parts(x.real, -x.imaginary) if isinstance(x, Parts) else x


@_only_complex("angle")
def angle_of(call: Call, x: Any) -> TensorValue:
    return atan2(x.imaginary, x.real) if isinstance(x, Parts) else atan2(0, astype(x, call.dtype) + 0.0)


def _along(x: Parts, axis: int, sign: int, count: Dim | None = None) -> Parts:
    last = Complex(moveaxis(x.real, axis, -1), None if x.imaginary is None else moveaxis(x.imaginary, axis, -1))
    parts = fourier_transform(last, last.real.shape[-1] if count is None else count, sign)
    return Parts(*(moveaxis(part, -1, axis) for part in parts))


def _scaled(x: TensorValue, lengths: Sequence[Dim], normalization: int) -> TensorValue:
    """PyTorch numbers the divisors 1, the root of the size, and the size."""
    size = astype(product(lengths), x.dtype)
    return x / (sqrt(size) if normalization == 1 else size) if normalization else x


def _transform(x: Parts, axes: Sequence[int], normalization: int, sign: int, count: Dim | None = None) -> Parts:
    """`count` elements are kept along the last of the axes."""
    lengths = [x.real.shape[axis] for axis in axes]
    for number, axis in enumerate(reversed(axes)):
        x = _along(x, axis, sign, None if number else count)
    return Parts(_scaled(x.real, lengths, normalization), _scaled(x.imaginary, lengths, normalization))


@_only_complex("_fft_c2c")
def complex_to_complex(_: Call, x: Parts, axes: Sequence[int], normalization: int, forward: bool) -> Parts:
    return _transform(x, axes, normalization, -1 if forward else 1)


@_only_complex("_fft_r2c")
def real_to_complex(call: Call, x: TensorValue, axes: Sequence[int], normalization: int, _: bool) -> Parts:
    return _transform(Parts(x, None), axes, normalization, -1, call.shape[axes[-1]])


@_only_complex("_fft_c2r")
def complex_to_real(_: Call, x: Parts, axes: Sequence[int], normalization: int, length: Dim) -> TensorValue:
    """The missing half mirrors the given one, so it would add as much again to the real parts."""
    count = length // 2 + 1
    bins = arange(count)

    def whole(part: TensorValue) -> TensorValue:
        half = moveaxis(part, axes[-1], -1)[..., :count]
        doubled = where((bins == 0) | (2 * bins == length), half, 2 * half)
        return moveaxis(pad(doubled, [*[(0, 0)] * (part.ndim - 1), (0, length - count)]), -1, axes[-1])

    return _transform(Parts(whole(x.real), whole(x.imaginary)), axes, normalization, 1).real

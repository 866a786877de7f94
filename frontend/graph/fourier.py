"""The discrete Fourier transform, as matmuls on the real and the imaginary parts."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...base.dtypes import DType
from ...ir.expr import Dim, mod
from .elementwise import astype, cos, sin
from .primitives import make_map
from .value import TensorValue
from .views import matrix_transpose, reshape

# A transform of up to this length is one product with its matrix, which is small enough to fold.
_LONGEST_DIRECT = 32


class Complex(NamedTuple):
    real: TensorValue
    imaginary: TensorValue | None


def _roots(rows: Dim, columns: Dim, length: Dim, sign: int, dtype: DType) -> tuple[TensorValue, TensorValue]:
    """`exp(sign * 2 pi i * row * column / length)`. Whole turns are dropped while the product is still exact."""
    steps = make_map([], (rows, columns), lambda region: region.index(mod(region.at[0] * region.at[1], length)))
    angles = astype(steps, DType.float64) * (sign * 2 * math.pi) / length
    return astype(cos(angles), dtype), astype(sin(angles), dtype)


def _direct(x: Complex, count: Dim, sign: int) -> tuple[TensorValue, TensorValue]:
    length = x.real.shape[-1]
    cosines, sines = _roots(length, count, length, sign, x.real.dtype)
    if x.imaginary is None:
        return x.real @ cosines, x.real @ sines
    return x.real @ cosines - x.imaginary @ sines, x.real @ sines + x.imaginary @ cosines


def _radix(length: Dim) -> int | None:
    if not isinstance(length, int) or length <= _LONGEST_DIRECT:
        return None
    divisors = [n for n in range(2, math.isqrt(length) + 1) if length % n == 0]
    return max((n for n in divisors if n <= _LONGEST_DIRECT), default=min(divisors, default=None))


def fourier_transform(x: Complex, count: Dim, sign: int) -> tuple[TensorValue, TensorValue]:
    """The first `count` of `sum(x[n] * exp(sign * 2 pi i * k * n / length))`, along the last axis.

    A fixed length is split into its factors, after Cooley and Tukey. A prime or symbolic one takes quadratic time.
    """
    *batch, length = x.real.shape
    if (radix := _radix(length)) is None:
        return _direct(x, count, sign)
    rest = length // radix

    def in_columns(part: TensorValue) -> TensorValue:
        return matrix_transpose(reshape(part, [*batch, radix, rest]))

    columns = Complex(in_columns(x.real), None if x.imaginary is None else in_columns(x.imaginary))
    real, imaginary = _direct(columns, radix, sign)
    cosines, sines = _roots(rest, radix, length, sign, real.dtype)
    turned = Complex(*map(matrix_transpose, (real * cosines - imaginary * sines, real * sines + imaginary * cosines)))
    parts = [reshape(matrix_transpose(part), [*batch, length]) for part in fourier_transform(turned, rest, sign)]
    return parts[0][..., :count], parts[1][..., :count]

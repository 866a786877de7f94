"""Winograd's F(m, 3): `m` neighbouring outputs of a filter of three taps, from `m + 2` products.

    outputs = transform_sums((filter_transform @ taps) * transform_inputs(inputs))

It multiplies two polynomials by their values at 0, at pairs of points `±p`, and at infinity. Along both axes, it
makes an `m` by `m` tile from `(m + 2) ** 2` products, in place of `9 * m ** 2`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..base.arrays import Array, aligned_zeros

TAPS = 3
# Points near 1 keep all their powers near 1. These have a third of the error of the usual 1 and 2, and are short
# binary fractions, so the input's and the output's transforms have exact coefficients.
_POINTS = {2: (1.0,), 4: (11 / 16, 3 / 2)}
TILE_SIZES = tuple(_POINTS)
_FILTERS_IN_CACHE = 1 << 11

Fma = Callable[[Any, Any, Any], Any]


@dataclass(frozen=True)
class Winograd:
    size: int  # Of a tile of the output.

    @staticmethod
    def with_points(count: int) -> Winograd:
        """The method that takes so many products for a tile."""
        return Winograd(math.isqrt(count) - TAPS + 1)

    @property
    def span(self) -> int:
        """Of the tile of the input under it."""
        return self.size + TAPS - 1

    def transform_inputs(self, inputs: Sequence[Any], fma: Fma) -> list[Any]:
        """For each point, the inputs weighted by the coefficients of the polynomial that is 0 at the other points."""
        points = _POINTS[self.size]

        def vanishing_at(roots: Sequence[float], start: int) -> Any:
            coefficients = np.atleast_1d(np.poly([root * root for root in roots]))[::-1].tolist()
            return _dot(coefficients, inputs[start::2], fma)

        results = [vanishing_at(points, 0)]
        for point in points:
            odd, even = (vanishing_at([other for other in points if other != point], start) for start in (1, 2))
            results += [_dot([sign * point, 1], [odd, even], fma) for sign in (1, -1)]
        return [*results, vanishing_at(points, 1)]

    def transform_sums(self, sums: Sequence[Any], fma: Fma) -> list[Any]:
        """Output `k` is the sum of each point's `k`th power times its value. Infinity counts only in the last."""
        pairs = list(zip(sums[1:-1:2], sums[2:-1:2], strict=True))
        by_parity = [a + b for a, b in pairs], [a - b for a, b in pairs]
        results = []
        for power in range(self.size):
            factors = [power == 0, *(point**power for point in _POINTS[self.size]), power == self.size - 1]
            results.append(_dot(factors, [sums[0], *by_parity[power % 2], sums[-1]], fma))
        return results

    @property
    def filter_transform(self) -> Array:
        """It evaluates the filter at each point, and divides by the factor that the input's transform has there."""
        scales = np.array(self.transform_inputs(list(self._powers(self.span).T), lambda a, b, c: a * b + c)).diagonal()
        return self._powers(TAPS) / scales[:, None]

    def transform_filters(self, weights: Array) -> Array:
        """From `[o, c, 3, 3]` to `[span * span, c, o]`, in float64 and rounded once."""
        both_axes = np.kron(self.filter_transform, self.filter_transform)
        outputs, inputs = weights.shape[:2]
        result = aligned_zeros((self.span**2, inputs, outputs), weights.dtype)
        step = max(_FILTERS_IN_CACHE // outputs, 1)
        with np.errstate(all="ignore"):
            for first in range(0, inputs, step):
                taps = np.ascontiguousarray(weights[:, first : first + step].transpose(2, 3, 1, 0), np.float64)
                result[:, first : first + step] = np.tensordot(both_axes, taps.reshape(TAPS**2, -1, outputs), 1)
        return result

    def _powers(self, count: int) -> Array:
        """The matrix that evaluates a polynomial at each point. At infinity that gives its highest coefficient."""
        points = [0, *(sign * point for point in _POINTS[self.size] for sign in (1, -1))]
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])


def _dot(factors: Sequence[float], values: Sequence[Any], fma: Fma) -> Any:
    """Factors of 0 cost nothing, and neither does the first of 1."""
    terms = [(float(factor), value) for factor, value in zip(factors, values, strict=False) if factor]
    (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in others:
        total = total + value if factor == 1 else fma(value, factor, total)
    return total

"""The ready-made monoids."""

from __future__ import annotations

import math
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...frontend.lang import api as lang
from .monoid import Monoid


def _number(value: Any) -> lang.Scalar:
    if not isinstance(value, lang.Scalar):
        raise FusileError(f"this monoid takes one number for each element, but got {value!r}")
    return value


def _with_64_bit_integers(value: Any, position: Any) -> Any:
    dtype = _number(value).dtype
    return value if dtype.is_float else value.astype(DType.uint64 if dtype.is_unsigned else DType.int64)


def _as_float(value: Any) -> Any:
    return value if _number(value).dtype.is_float else value.astype(DType.float64)


SUM = Monoid(0, lambda a, b: a + b, enter=_with_64_bit_integers)
"""The sum. Integers and bools add up in 64 bits."""

PRODUCT = Monoid(1, lambda a, b: a * b, enter=_with_64_bit_integers)
"""The product. Integers and bools multiply in 64 bits."""

MAX = Monoid(-math.inf, lang.maximum)
"""The largest element, or NaN if there is one. Of no elements, it is the dtype's lowest value."""

MIN = Monoid(math.inf, lang.minimum)
"""The smallest element, or NaN if there is one. Of no elements, it is the dtype's highest value."""


def _keep_larger(a: Any, b: Any) -> Any:
    (x, x_at), (y, y_at) = a, b
    wins, ties = x > y, x == y
    if x.dtype.is_float:  # NaN beats every number, as in NumPy.
        wins, ties = wins | ((x != x) & (y == y)), ties | ((x != x) & (y != y))
    keep = wins | (ties & (x_at < y_at))
    return lang.select(keep, x, y), lang.select(keep, x_at, y_at)


ARGMAX = Monoid(
    (-math.inf, math.inf),
    _keep_larger,
    enter=lambda value, position: (_number(value), position),
    finish=lambda state: (state[0], lang.select(state[1] == DType.int64.highest, -1, state[1])),
)
"""`(largest, position)`. Ties take the lowest position, and NaN beats every number. No elements have position -1."""


def _merge_moments(a: Any, b: Any) -> Any:
    """A state is a count, a mean, and the sum of the squared distances from that mean."""
    (a_count, a_mean, a_squares), (b_count, b_mean, b_squares) = a, b
    count, distance = a_count + b_count, b_mean - a_mean
    share = b_count / lang.select(count > 0, count, 1)
    # The first form is the more accurate, but would turn an infinite mean into NaN.
    mean = lang.select(abs(distance) < math.inf, a_mean + distance * share, a_mean * (1 - share) + b_mean * share)
    # In this order, an empty side gives 0 even where the distance's square would overflow.
    return count, mean, a_squares + b_squares + distance * share * a_count * distance


WELFORD = Monoid(
    (0.0, 0.0, 0.0),
    _merge_moments,
    enter=lambda value, position: (1.0, _as_float(value), 0.0),
    finish=lambda state: (lang.select(state[0] > 0, state[1], math.nan), state[2] / state[0]),
)
"""`(mean, variance)` in one pass, accurate even far from zero. The variance divides by the count.

Of no elements, both are NaN. Integers are taken as float64.
"""


def _merge_exponentials(a: Any, b: Any) -> Any:
    (a_peak, a_total), (b_peak, b_total) = a, b
    # Equal peaks may be infinite, and then have no difference.
    scale = lang.exp(lang.select(a_peak == b_peak, 0, -abs(a_peak - b_peak)))
    total = lang.select(a_peak > b_peak, a_total + b_total * scale, a_total * scale + b_total)
    return lang.maximum(a_peak, b_peak), total


def _one_exponential(value: Any, position: Any) -> Any:
    peak = _as_float(value)
    return peak, (peak != -math.inf).astype(peak.dtype)


ONLINE_SOFTMAX = Monoid((-math.inf, 0.0), _merge_exponentials, enter=_one_exponential)
"""`(peak, total)` in one pass: the largest element, and the sum of `exp(element - peak)`.

The softmax is `exp(element - peak) / total`, and the log-sum-exp is `peak + log(total)`. An element of -inf counts for
nothing, so a row with no other elements gives `(-inf, 0)`. Integers are taken as float64.
"""

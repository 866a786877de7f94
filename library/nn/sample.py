"""Top-k and top-p sampling, with no sort.

Top-k finds its least logit by bisection. Top-p rejects: it draws a token, and if the likelier ones already make up
`top_p`, it draws again from those alone. That takes a logarithmic number of attempts at worst, and mostly one.

A draw is a race, in which each entrant arrives after a random time that is exponential, with its weight as the rate.
Unlike a search in a running total, it needs only reductions, and rounding hardly ever changes the winner. The columns
of the weights race first, and then the tokens in one column, so that few random numbers are needed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ...base import sampling
from ...base.dtypes import DType, integer_type
from ...base.sampling import COLUMNS, LEAST_EXPONENT
from ...base.splitmix import random_bits
from ...frontend.lang import api as lang
from ..algorithm.scaffold import for_each_row
from ..algorithm.vector_row import Values, VectorRow


@lang.op("nn.sample")
def sample(
    out: lang.Output, logits: lang.Input, key: lang.Input, temperature: lang.Input, top_k: lang.Input, top_p: lang.Input
) -> None:
    rows, vocabulary = logits.shape
    weights = lang.scratch(DType.float32, [rows, lang.ceildiv(vocabulary, COLUMNS) * COLUMNS])

    def choose(row: VectorRow) -> None:
        (number,), tokens = row.at, _Tokens(row, logits, weights)
        heat, count, share = temperature[number], top_k[number], top_p[number]
        peak, token = tokens.peak(), 0
        if (
            lang.require(0 <= heat < math.inf, sampling.in_row(sampling.BAD_TEMPERATURE), number)
            and lang.require(count >= 0, sampling.in_row(sampling.BAD_TOP_K), number)
            and lang.require(0 <= share <= 1, sampling.in_row(sampling.BAD_TOP_P), number)
            and lang.require(peak == peak, sampling.in_row(sampling.NOT_A_NUMBER), number)
            and lang.require(peak > -math.inf, sampling.in_row(sampling.NOTHING_TO_DRAW), number)
        ):
            if heat == 0:
                token = tokens.first_with(peak)
            else:
                tokens.weigh(peak, heat, tokens.least_of_top(count, peak) if 0 < count < vocabulary else -math.inf)
                token = tokens.draw(key[number], share)
        out[number] = token

    for_each_row([rows], vocabulary, choose, across=False)


@dataclass(frozen=True)
class _Tokens:
    """One row of logits, and the threads and lanes that work through it."""

    row: VectorRow
    logits: lang.Ref
    weights: lang.Ref

    @property
    def dtype(self) -> DType:
        return self.logits.dtype.accumulator

    @property
    def counter(self) -> DType:
        """Narrow integers fill a vector as the logits do."""
        return DType.int32 if lang.upper_bound(self.row.length) < 2**31 else DType.int64

    def logit(self, token: Any) -> Any:
        return self.logits[(*self.row.at, token)].astype(self.dtype)

    def weight(self, line: Any, column: Any) -> Any:
        return self.weights[(*self.row.at, line * COLUMNS + column)]

    def peak(self) -> Any:
        """The largest logit, or NaN. A `maximum` that propagates NaN by itself would be several times as slow."""

        def combine(a: Values, b: Values) -> Values:
            return lang.select(a[0] > b[0], a[0], b[0]), a[1] | b[1]

        def enter(token: Any) -> Values:
            logit = self.logit(token)
            return logit, lang.select(logit != logit, lang.cast(-1, DType.int32), 0)

        peak, has_nan = self.row.reduce([(-math.inf, self.dtype), (0, DType.int32)], enter, combine)
        return lang.select(has_nan != 0, math.nan, peak)

    def first_with(self, logit: Any) -> Any:
        last = self.counter.highest
        (token,) = self.row.reduce(
            [(last, self.counter)],
            lambda token: [lang.select(self.logit(token) == logit, lang.cast(token, self.counter), last)],
            lambda a, b: [min(a[0], b[0])],
        )
        return token.astype(DType.int64)

    def least_of_top(self, count: Any, peak: Any) -> Any:
        """A bound that the `count` largest logits reach, and no others unless they tie."""
        dtype = self.dtype
        low, high = _rank_of(lang.cast(-math.inf, dtype)), _rank_of(peak + 0.0) + 1
        while low + 1 < high:
            middle = (low & high) + ((low ^ high) >> 1)  # Their sum may overflow.
            reaching = self._count_from(_flipped(middle).bitcast(dtype))
            low, high = (
                lang.select(reaching >= count, middle, low),
                lang.select(reaching <= count, middle, high),
            )
        return _flipped(low).bitcast(dtype)

    def _count_from(self, bound: Any) -> Any:
        (count,) = self.row.reduce(
            [(0, self.counter)],
            lambda token: [(self.logit(token) >= bound).astype(self.counter)],
            lambda a, b: [a[0] + b[0]],
        )
        return count

    def weigh(self, peak: Any, temperature: Any, least: Any) -> None:
        sharpness = 2 / temperature

        def store(token: Any) -> None:
            logit = self.logit(token)
            below = (logit * 0.5 - peak * 0.5).astype(DType.float32)  # Halved, so that it cannot overflow.
            exponent = lang.select(logit == peak, 0, below * sharpness)  # The peak or the sharpness may be infinite.
            is_kept = (logit >= least) & (exponent >= LEAST_EXPONENT)
            self.weights[(*self.row.at, token)] = lang.select(is_kept, lang.exp(lang.select(is_kept, exponent, 0)), 0)

        def pad(extra: Any) -> None:
            self.weights[(*self.row.at, self.row.length + extra)] = 0

        self.row.each(store)
        replace(self.row, length=self.weights.shape[1] - self.row.length).each(pad)

    def draw(self, key: Any, top_p: Any) -> Any:
        lines = self.weights.shape[1] // COLUMNS
        token, attempt, floor, enough = 0, 0, lang.cast(0, self.weights.dtype), lang.cast(0, self.weights.dtype)
        while True:

            def above_floor(line: Any, column: Any, floor: Any = floor) -> Any:
                weight = self.weight(line, column)
                return lang.select(weight > floor, weight, 0)

            def of_column(column: Any) -> Any:
                total = 0
                for line in range(lines):
                    total += above_floor(line, column)
                return total

            stream = random_bits(key, lang.cast(attempt, DType.uint64))
            column, likelier = self._race(COLUMNS, of_column, stream, 0)
            if likelier == 0 or likelier < enough:
                break
            if attempt == 0:
                enough = likelier * top_p
            line, _ = self._race(lines, lambda line, column=column: above_floor(line, column), stream, COLUMNS)
            token, attempt, floor = line * COLUMNS + column, attempt + 1, self.weight(line, column)
            if top_p == 1:
                break
        return token

    def _race(self, count: Any, weight_of: Callable[[Any], Any], stream: Any, first: int) -> tuple[Any, Any]:
        """The winner among `count` entrants, and the sum of their weights."""
        dtype = self.weights.dtype

        def enter(entrant: Any) -> Values:
            weight, bits = weight_of(entrant), random_bits(stream, lang.cast(first + entrant, DType.uint64))
            # Short waits decide a race, and near 0 a float has room for all the bits.
            wait = -lang.log1p(((bits >> 33).astype(DType.int32).astype(dtype) + 0.5) * -(2.0**-31))
            return lang.select(weight > 0, weight / wait, -1), lang.cast(entrant, self.counter), weight

        def combine(a: Values, b: Values) -> Values:
            keeps = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
            return lang.select(keeps, a[0], b[0]), lang.select(keeps, a[1], b[1]), a[2] + b[2]

        entrants = replace(self.row, length=count, lanes=1 if lang.target().is_gpu else self.row.lanes)
        _, winner, total = entrants.reduce([(-1, dtype), (0, self.counter), (0, dtype)], enter, combine)
        return winner.astype(DType.int64), total


def _rank_of(number: Any) -> Any:
    """A signed integer that is in the order of the floats."""
    return _flipped(number.bitcast(integer_type(number.dtype.bits, signed=True)))


def _flipped(bits: Any) -> Any:
    return lang.select(bits < 0, bits ^ bits.dtype.highest, bits)

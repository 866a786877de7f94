"""The ways in which a softmax along the rows is spelled, and what each gives for a row that has none."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from xdsl.ir import SSAValue

from .formulas import Term, operands_of, row_reduced, row_spread


class Softmax(NamedTuple):
    scores: SSAValue
    guard: str | None  # As `graph.attention` has it.


def softmax_of(weights: SSAValue, through: Callable[[SSAValue], SSAValue]) -> Softmax | None:
    """What the weights are the softmax of. `through` passes over the steps that do not matter to the caller."""
    match operands_of("select", weights := through(weights)):
        case (SSAValue() as test, 0, SSAValue() as kept):
            inner = _normalised(through(kept))
            if inner is None:
                return None
            if operands_of("not_equal", test) == (kept, kept):
                return Softmax(inner.scores, "nan")
            test = row_spread(test)
            is_guarded = _is_all_masked(test, inner.scores) or _sees_none(test, inner.scores)
            return Softmax(inner.scores, None) if is_guarded else None
    return _normalised(weights)


def _normalised(weights: SSAValue) -> Softmax | None:
    """`powers / total`, or `powers * (1 / total)`, which may be guarded against a total of 0."""
    match operands_of("divide", weights):
        case (powers, totals) if _is_total(row_spread(totals), powers):
            return _exponentiated(powers, is_guarded=False)
    match operands_of("multiply", weights):
        case (powers, shares):
            share, tested = row_spread(shares), None
            match operands_of("select", share):
                case (test, 0, kept):
                    share, tested = kept, operands_of("equal", test)
            match operands_of("divide", share):
                case (1, total) if _is_total(total, powers) and tested in (None, (total, 0)):
                    return _exponentiated(powers, is_guarded=tested is not None)
    return None


def _is_total(total: Term | None, powers: Term) -> bool:
    return row_reduced("add", 0, total) is powers


def _exponentiated(powers: Term, is_guarded: bool) -> Softmax | None:
    """`exp(scores - peak)`. For a guard on the total to see a 0, a peak of -inf must give way to 0 too."""
    match operands_of("subtract", next(iter(operands_of("exp", powers)), None)):
        case (SSAValue() as scores, peaks):
            peak = row_spread(peaks)
            match operands_of("select", peak):
                case (test, 0, kept) if is_guarded and _is_all_masked(test, scores) and _is_peak(kept, scores):
                    return Softmax(scores, None)
            if _is_peak(peak, scores):
                return Softmax(scores, "none")
    return None


def _is_peak(peak: Term | None, scores: SSAValue) -> bool:
    return row_reduced("maximum", -math.inf, peak) is scores


def _is_all_masked(test: Term | None, scores: SSAValue) -> bool:
    compared = operands_of("equal", test)
    return compared[1:] == (-math.inf,) and _is_peak(compared[0], scores)


def _sees_none(test: Term | None, scores: SSAValue) -> bool:
    """`not any(not scores == -inf)`, which is how PyTorch decomposes that."""
    seen = row_reduced("or", False, _negated(test))
    return operands_of("equal", _negated(seen)) == (scores, -math.inf)


def _negated(value: Term | None) -> Term | None:
    match operands_of("xor", value):
        case (inner, int(flips)) if flips:
            return inner
    return None

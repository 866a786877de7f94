"""Value ranges, and proofs of inequalities. A failed proof means "not known", never "false"."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from math import inf

from .polynomial import Atom, Call, Dim, Expr, Symbol, Var, split_by

Interval = tuple[int | float, int | float]

_PROOF_DEPTH = 8


def interval(dim: Dim) -> Interval:
    """Inclusive numeric bounds, which may be infinite."""
    return _sum_interval(dim) if isinstance(dim, Expr) else (dim, dim)


@lru_cache(maxsize=1 << 14)
def _sum_interval(expr: Expr) -> Interval:
    total_low = total_high = 0
    for monomial, factor in expr.terms:
        low = high = factor
        for atom in monomial:
            corners = [a * b if a and b else 0 for a in (low, high) for b in _atom_interval(atom)]
            low, high = min(corners), max(corners)
        total_low, total_high = total_low + low, total_high + high
    return total_low, total_high


@lru_cache(maxsize=1 << 14)
def _atom_interval(atom: Atom) -> Interval:
    if isinstance(atom, Symbol):
        return 0, inf
    if isinstance(atom, Var):
        return -inf if atom.low is None else interval(atom.low)[0], inf if atom.high is None else interval(atom.high)[1]
    assert isinstance(atom, Call)
    lows, highs = zip(*map(interval, atom.arguments), strict=True)
    match atom.function:
        case "min":
            return min(lows), min(highs)
        case "max":
            return max(lows), max(highs)
        case "broadcast":
            return min(lows), max(highs)
        case "mod":
            return 0, max(highs[1] - 1, 0)
        case "floordiv":
            if isinstance(divisor := atom.arguments[1], int):
                return tuple(end if abs(end) == inf else end // divisor for end in (lows[0], highs[0]))  # type: ignore
            return min(lows[0], 0), max(highs[0], 0)


@lru_cache(maxsize=1 << 14)
def proves_le(left: Dim, right: Dim) -> bool:
    return _never_negative(right - left, _PROOF_DEPTH)


def proves_lt(left: Dim, right: Dim) -> bool:
    return proves_le(left, right - 1)


@lru_cache(maxsize=1 << 14)
def _never_negative(dim: Dim, depth: int) -> bool:
    low, high = interval(dim)
    if low >= 0:
        return True
    if high < 0 or depth == 0:
        return False
    assert isinstance(dim, Expr)
    innermost = max(dim.atoms, key=lambda atom: atom.depth)
    return any(all(_never_negative(goal, depth - 1) for goal in goals) for goals in _eliminations(dim, innermost))


def _eliminations(expr: Expr, atom: Atom) -> Iterator[list[Dim]]:
    """Lists of goals without `atom`. If all the goals in one list are never negative, neither is `expr`."""
    coefficient, rest = split_by(expr, atom)
    low, high = interval(coefficient)
    if low < 0 < high or isinstance(atom, Symbol):
        return
    rising = low >= 0

    def at(value: Dim) -> Dim:
        return coefficient * value + rest

    if isinstance(atom, Var):
        if (bound := atom.low if rising else atom.high) is not None:
            yield [at(bound)]
        return
    assert isinstance(atom, Call)
    if atom.function == "mod":
        if rising or interval(atom.arguments[1])[0] > 0 or _inside_loop(atom):
            yield [at(0 if rising else atom.arguments[1] - 1)]
    elif atom.function == "floordiv":
        numerator, divisor = atom.arguments
        if interval(divisor)[0] > 0 or _inside_loop(atom):
            # Scale by the divisor, since numerator - divisor < divisor * atom <= numerator.
            nearest = numerator - divisor + 1 if rising else numerator
            yield [coefficient * nearest + divisor * rest + divisor - 1]
        if abs(end := _atom_interval(atom)[0 if rising else 1]) != inf:
            yield [at(int(end))]
    elif atom.function == "broadcast" or (atom.function == "min") == rising:
        yield [at(argument) for argument in atom.arguments]
    else:
        yield from ([at(argument)] for argument in atom.arguments)


def _inside_loop(division: Call) -> bool:
    """A division of coordinates only runs for a tensor that has elements, so its divisor is not 0."""
    return any(isinstance(leaf, Var) for leaf in division.leaves)

"""Putting values or other expressions in place of symbols and variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from . import simplify
from .polynomial import Atom, Call, Dim, Expr, Symbol, Var, leaves, product

# What a symbolic size is assumed to be when judging speed. It never decides what is legal.
SIZE_HINT = 128

_SIMPLIFY: dict[str, Callable[..., Dim]] = {
    "floordiv": simplify.floordiv,
    "mod": simplify.mod,
    "min": simplify.minimum,
    "max": simplify.maximum,
    "broadcast": simplify.broadcast,
}

_NUMPY: dict[str, Callable[[Any, Any], Any]] = {
    "floordiv": lambda a, b: a // np.maximum(b, 1) * (b > 0),
    "mod": lambda a, b: a % np.maximum(b, 1),
    "min": np.minimum,
    "max": np.maximum,
    "broadcast": lambda a, b: np.where(a == 1, b, a),
}


def substitute(dim: Dim, replacements: Mapping[Any, Dim]) -> Dim:
    """Replace leaves, all at once, and simplify."""
    return _rebuild(dim, replacements, lambda call, arguments: _SIMPLIFY[call.function](*arguments))


def rename(dim: Dim, replacements: Mapping[Any, Dim]) -> Dim:
    """`substitute` for when nothing new can be proved, so that simplifying would be wasted time."""
    return _rebuild(dim, replacements, lambda call, arguments: Call(call.function, arguments).expr)


def _rebuild(dim: Dim, replacements: Mapping[Any, Dim], make_call: Callable[[Call, list[Dim]], Dim]) -> Dim:
    if not isinstance(dim, Expr) or dim.leaves.isdisjoint(replacements):
        return dim

    def replaced(atom: Atom) -> Dim:
        if atom.leaves.isdisjoint(replacements):
            return atom.expr
        if isinstance(atom, Call):
            return make_call(atom, [_rebuild(argument, replacements, make_call) for argument in atom.arguments])
        return replacements[atom]

    if (atom := dim.atom) is not None:
        return replaced(atom)
    total: Dim = 0
    for monomial, factor in dim.terms:
        total = total + product(map(replaced, monomial)) * factor
    return total


def evaluate(dim: Dim, values: Mapping[Any, Any]) -> Any:
    """The value for the given leaves, which may be NumPy arrays."""
    if not isinstance(dim, Expr):
        return dim
    total = 0
    for monomial, term in dim.terms:
        for atom in monomial:
            if isinstance(atom, Call):
                term = term * reduce(_NUMPY[atom.function], [evaluate(argument, values) for argument in atom.arguments])
            else:
                term = term * values[atom]
        total = total + term
    return total


def estimate(dim: Dim) -> int:
    """A typical value, for judging speed: counters are at their start, and all else is `SIZE_HINT`."""
    return _estimate(dim) if isinstance(dim, Expr) else dim


@lru_cache(maxsize=1 << 12)
def _estimate(dim: Expr) -> int:
    def typical(leaf: Symbol | Var) -> int:
        return estimate(leaf.low) if isinstance(leaf, Var) and leaf.low is not None else SIZE_HINT

    result = substitute(dim, {leaf: typical(leaf) for leaf in leaves(dim)})
    assert isinstance(result, int)
    return result

"""Putting values or other expressions in place of symbols and variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from . import simplify
from .polynomial import Atom, Call, Dim, Expr, Symbol, Var, constant_term, leaves, product, total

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
    return _rebuild(dim, replacements, simplifies=True)


def rename(dim: Dim, replacements: Mapping[Any, Dim]) -> Dim:
    """`substitute` for when nothing new can be proved, so that simplifying would be wasted time."""
    return _rebuild(dim, replacements, simplifies=False)


def _rebuild(dim: Dim, replacements: Mapping[Any, Dim], simplifies: bool) -> Dim:
    if not isinstance(dim, Expr) or not (used := [(x, replacements[x]) for x in dim.leaves if x in replacements]):
        return dim
    if len(used) == 1 and used[0][0] is dim.atom:
        return used[0][1]
    shift = constant_term(dim)  # A tile's indices differ only in this, so they share the work.
    return _rebuilt(dim - shift, frozenset(used), simplifies) + shift


@lru_cache(maxsize=1 << 13)
def _rebuilt(dim: Expr, pairs: frozenset[tuple[Any, Dim]], simplifies: bool) -> Dim:
    replacements = dict(pairs)

    def replaced(atom: Atom) -> Dim:
        if atom.leaves.isdisjoint(replacements):
            return atom.expr
        if not isinstance(atom, Call):
            return replacements[atom]
        arguments = [_rebuild(argument, replacements, simplifies) for argument in atom.arguments]
        return _SIMPLIFY[atom.function](*arguments) if simplifies else Call(atom.function, arguments).expr

    if dim.atom is not None:
        return replaced(dim.atom)
    return total([product(map(replaced, monomial)) * factor for monomial, factor in dim.terms])


def evaluate(dim: Dim, values: Mapping[Any, Any]) -> Any:
    """The value for the given leaves, which may be NumPy arrays."""
    if not isinstance(dim, Expr):
        return dim
    result = 0
    for monomial, term in dim.terms:
        for atom in monomial:
            if isinstance(atom, Call):
                term = term * reduce(_NUMPY[atom.function], [evaluate(argument, values) for argument in atom.arguments])
            else:
                term = term * values[atom]
        result = result + term
    return result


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

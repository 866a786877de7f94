"""Constructors for the non-polynomial functions, which simplify with what the ranges prove."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from .polynomial import Call, Dim, Expr, Function, Monomial, constant_term, from_terms, split_by, terms_of
from .ranges import proves_le, proves_lt

# Merging two divisions multiplies their divisors, and the result must stay well within 64 bits.
_LARGEST_MERGED_DIVISOR = 2**32


@lru_cache(maxsize=1 << 14)
def floordiv(numerator: Dim, divisor: Dim) -> Dim:
    """Python's `//` for a positive divisor. A divisor of 0 gives 0."""
    if isinstance(divisor, int) and (isinstance(numerator, int) or divisor <= 1):
        return 0 if divisor <= 0 else numerator if divisor == 1 else numerator // divisor
    quotient, rest = _long_division(numerator, divisor)
    if _is_remainder(rest, divisor):
        return quotient
    for call in _calls(rest, "floordiv"):
        coefficient, others = split_by(rest, call)
        inner, inner_divisor = call.arguments
        if coefficient == 1 and terms_of(inner_divisor * divisor)[0][1] < _LARGEST_MERGED_DIVISOR:
            return quotient + floordiv(inner + inner_divisor * others, inner_divisor * divisor)
    if isinstance(rest, Expr) and isinstance(call := rest.atom, Call) and call.function == "mod":
        count = exact_quotient(call.arguments[1], divisor)
        if count is not None:
            return quotient + mod(floordiv(call.arguments[0], divisor), count)
    for _, coarse, _, coarse_divisor in _coarsenings(rest, divisor):
        return quotient + floordiv(coarse, coarse_divisor)
    return quotient + Call("floordiv", (rest, divisor)).expr


@lru_cache(maxsize=1 << 14)
def mod(numerator: Dim, divisor: Dim) -> Dim:
    """Python's `%` for a positive divisor. A divisor of 0 gives 0."""
    if isinstance(divisor, int) and (isinstance(numerator, int) or divisor <= 1):
        return 0 if divisor <= 1 else numerator % divisor
    _, rest = _long_division(numerator, divisor)
    if _is_remainder(rest, divisor):
        return rest
    if isinstance(divisor, int) and _known_factor(rest) % divisor == 0:
        return 0
    for call in _calls(rest, "mod"):
        coefficient, others = split_by(rest, call)
        if exact_quotient(coefficient * call.arguments[1], divisor) is not None:
            return mod(coefficient * call.arguments[0] + others, divisor)
    for unit, coarse, fine, coarse_divisor in _coarsenings(rest, divisor):
        return unit * mod(coarse, coarse_divisor) + fine
    return Call("mod", (rest, divisor)).expr


def ceildiv(numerator: Dim, divisor: Dim) -> Dim:
    return floordiv(numerator + divisor - 1, divisor)


def round_up(value: Dim, multiple: Dim) -> Dim:
    return ceildiv(value, multiple) * multiple


def minimum(*dims: Dim) -> Dim:
    return _extremum("min", dims)


def maximum(*dims: Dim) -> Dim:
    return _extremum("max", dims)


def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, given that each is either that size or 1."""
    sizes = [dim for dim in _flatten("broadcast", dims) if dim != 1]
    fixed = [dim for dim in sizes if isinstance(dim, int)]
    if fixed or len(sizes) < 2:
        return (fixed or sizes or [1])[0]
    return Call("broadcast", sizes).expr


def exact_quotient(numerator: Dim, divisor: Dim) -> Dim | None:
    """The polynomial `q` with `q * divisor == numerator`, if one is found."""
    if divisor == 0:
        return None
    quotient, rest = _long_division(numerator, divisor)
    return quotient if rest == 0 else None


def recombine(dim: Dim) -> Dim:
    """Undo the splitting of an index into digits: `x // 8 * 8 + x % 8` is `x`."""
    while True:
        # Writing a mod as a difference makes it cancel against the matching quotient.
        rewritten = (_without_mod(dim, call) for call in _calls(dim, "mod"))
        simpler = next((other for other in rewritten if division_count(other) < division_count(dim)), None)
        if simpler is None:
            return dim
        dim = simpler


def rejoin(size: Dim) -> Dim:
    """Undo the cutting of a size in two: `min(n, 3) + max(n - 3, 0)` is `n`."""
    for call in _calls(size, "min"):
        if len(call.arguments) == 2:
            for whole, part in (call.arguments, call.arguments[::-1]):
                shorter = size - call.expr - maximum(whole - part, 0) + whole
                if len(terms_of(shorter)) < len(terms_of(size)):
                    return rejoin(shorter)
    return size


def _without_mod(dim: Dim, call: Call) -> Dim:
    coefficient, rest = split_by(dim, call)
    numerator, divisor = call.arguments
    return coefficient * (numerator - divisor * floordiv(numerator, divisor)) + rest


def division_count(dim: Dim) -> int:
    """How many floor divisions and mods it takes to write the expression out."""
    calls = (atom for monomial, _ in terms_of(dim) for atom in monomial if isinstance(atom, Call))
    return sum(1 + division_count(call.arguments[0]) for call in calls if call.function in ("floordiv", "mod"))


def _calls(dim: Dim, function: Function) -> list[Call]:
    atoms = dim.atoms if isinstance(dim, Expr) else ()
    return [atom for atom in atoms if isinstance(atom, Call) and atom.function == function]


def _is_remainder(dim: Dim, divisor: Dim) -> bool:
    return dim == 0 or (proves_le(0, dim) and proves_lt(dim, divisor))


def _monomial_quotient(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for atom in divisor:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def _long_division(numerator: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """`(quotient, rest)` with `numerator == quotient * divisor + rest`, taking out the obvious multiples."""
    divisor_terms = terms_of(divisor)
    lead, lead_factor = divisor_terms[0]
    quotient: Dim = 0
    rest = numerator
    for monomial, _ in terms_of(numerator):
        factor = dict(terms_of(rest)).get(monomial, 0)
        cofactor = _monomial_quotient(monomial, lead)
        if cofactor is None or (monomial and factor % lead_factor):
            continue
        step = from_terms({cofactor: factor // lead_factor})
        quotient, rest = quotient + step, rest - step * divisor
    if len(divisor_terms) > 1 and len(terms_of(rest)) >= len(terms_of(numerator)):
        return 0, numerator
    return quotient, rest


def _coarsenings(dim: Dim, divisor: Dim) -> Iterator[tuple[Dim, Dim, Dim, Dim]]:
    """`(unit, coarse, fine, divisor / unit)` with `dim == unit * coarse + fine` and `fine` below `unit`.

    This is what keeps the lanes of a vector together: `(8 * j + lane) // 32` is `j // 4`.
    """
    if len(terms_of(divisor)) != 1:
        return
    ((lead, lead_factor),) = terms_of(divisor)
    shared = {
        (tuple(atom for atom in dict.fromkeys(lead) if atom in monomial), math.gcd(factor, lead_factor))
        for monomial, factor in terms_of(dim)
        if monomial
    }
    for monomial, factor in sorted(shared, key=lambda term: (len(term[0]), term[1], term[0]), reverse=True):
        unit = from_terms({monomial: factor})
        if unit == 1 or unit == divisor:
            continue
        coarse, fine = _long_division(dim, unit)
        if _is_remainder(fine, unit):
            yield unit, coarse, fine, _long_division(divisor, unit)[0]


def _known_factor(dim: Dim) -> int:
    """A number that always divides `dim`."""
    common = 0
    for monomial, factor in terms_of(dim):
        for atom in monomial:
            if isinstance(atom, Call) and atom.function != "floordiv":
                factor *= math.gcd(*map(_known_factor, atom.arguments))
        common = math.gcd(common, factor)
    return common


def _flatten(function: Function, dims: tuple[Dim, ...]) -> list[Dim]:
    """`max(max(n - 1, 0) - 1, 0)` has the arguments `n - 2`, `-1` and `0`."""
    flat: list[Dim] = []
    for dim in dims:
        shift = 0 if function == "broadcast" else constant_term(dim)
        call = rest.atom if isinstance(rest := dim - shift if shift else dim, Expr) else None
        if isinstance(call, Call) and call.function == function:
            flat += [argument + shift for argument in call.arguments]
        else:
            flat.append(dim)
    return list(dict.fromkeys(flat))


@lru_cache(maxsize=1 << 14)
def _extremum(function: Function, dims: tuple[Dim, ...]) -> Dim:
    def beats(first: Dim, second: Dim) -> bool:
        return proves_le(first, second) if function == "min" else proves_le(second, first)

    kept: list[Dim] = []
    for dim in _flatten(function, dims):
        if not any(beats(other, dim) for other in kept):
            kept = [other for other in kept if not beats(dim, other)] + [dim]
    return kept[0] if len(kept) == 1 else Call(function, kept).expr

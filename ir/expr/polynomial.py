"""The canonical form of an expression: a sum of products of atoms."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, Literal, TypeAlias

from ...base.errors import FusileError, error_at_caller
from ...base.limits import MAX_EXPRESSION_CHARACTERS, MAX_EXPRESSION_DEPTH


class TooComplex(FusileError):
    def __init__(self) -> None:
        super().__init__(
            f"a symbolic size or index is nested more than {MAX_EXPRESSION_DEPTH} deep, or takes more than "
            f"{MAX_EXPRESSION_CHARACTERS:,} characters to write; pin the inputs' sizes with input_shapes or --shape"
        )


class Atom:
    """A factor that polynomial arithmetic does not look into. Atoms with equal keys are equal."""

    __slots__ = ("depth", "key", "leaves")
    key: str
    leaves: frozenset[Symbol | Var]
    depth: int  # Greater than that of any atom in its bounds or arguments, so a proof can eliminate it first.

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __repr__(self) -> str:
        return self.key

    @property
    def expr(self) -> Expr:
        return _alone(self)


class Symbol(Atom):
    """A named size, bound when the program runs. It is never negative."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name
        self.key = f"s{name!r}"
        self.depth = 0
        self.leaves = frozenset((self,))


class Var(Atom):
    """A coordinate or loop counter, with inclusive bounds where they are known."""

    __slots__ = ("high", "low", "name")

    def __init__(self, name: str, low: Dim | None = None, high: Dim | None = None) -> None:
        self.name, self.low, self.high = name, low, high
        self.key = f"${name}" if low is None and high is None else f"${name}<{_key(low)},{_key(high)}>"
        self.depth = 1 + max(_depth(low), _depth(high))
        self.leaves = frozenset((self,))


Function = Literal["floordiv", "mod", "min", "max", "broadcast"]


class Call(Atom):
    """A function that simplification could not remove."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Function, arguments: Iterable[Dim]) -> None:
        self.function: Function = function
        self.arguments = tuple(arguments if function in ("floordiv", "mod") else sorted(arguments, key=_order))
        self.key = f"{function}({','.join(map(_key, self.arguments))})"
        self.depth = 1 + max(map(_depth, self.arguments))
        self.leaves = leaves(*self.arguments)
        if self.depth > MAX_EXPRESSION_DEPTH or len(self.key) > MAX_EXPRESSION_CHARACTERS:
            raise TooComplex


Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class Expr:
    """An integer expression that is not a constant."""

    __slots__ = ("_hash", "_leaves", "atom", "key", "terms")
    __array_priority__ = 1

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self.key = "+".join(["*".join([str(factor), *[a.key for a in monomial]]) for monomial, factor in terms])
        self._leaves: frozenset[Symbol | Var] | None = None
        monomial, factor = terms[0]
        self.atom = atom = monomial[0] if len(terms) == len(monomial) == factor == 1 else None
        """The atom, if the expression is nothing more."""
        self._hash = hash(atom.name if isinstance(atom, Symbol) else self.key)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.terms,)  # A string's hash differs from process to process.

    @property
    def atoms(self) -> list[Atom]:
        return list({atom.key: atom for monomial, _ in self.terms for atom in monomial}.values())

    @property
    def leaves(self) -> frozenset[Symbol | Var]:
        if self._leaves is None:
            self._leaves = frozenset().union(*[atom.leaves for monomial, _ in self.terms for atom in monomial])
        return self._leaves

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self.key == other.key
        if isinstance(other, str):  # So that `x.shape == ("batch", 784)`.
            atom = self.atom
            return isinstance(atom, Symbol) and atom.name == other
        return NotImplemented

    def __repr__(self) -> str:
        from .text import format_dim

        return format_dim(self)

    def __add__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            return _sum(self, other)
        return _shifted(self, int(other)) if _is_dim(other) else self._not_a_size(other)

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Expr):
            return _product(self, other)
        return _scaled(self, int(other)) if _is_dim(other) else self._not_a_size(other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other if _is_dim(other) else self._not_a_size(other)

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other if _is_dim(other) else self._not_a_size(other)

    def __floordiv__(self, other: Dim) -> Dim:
        return _divide("floordiv", self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divide("floordiv", other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _divide("mod", self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return _divide("mod", other, self)

    def _unknown_until_run_time(self, *_: object) -> Any:
        raise error_at_caller(f"the size {self} is not known until the model runs, so Python cannot use its value")

    __int__ = __index__ = __float__ = __bool__ = _unknown_until_run_time

    def _not_a_size(self, other: object) -> Any:
        """Arithmetic whose result would be a float. With a tensor, the tensor's own operator takes over."""
        if not isinstance(other, Expr | numbers.Real):
            return NotImplemented
        raise error_at_caller(
            f"the size {self} is not known until the model runs; use // for another size, "
            f"or ops.astype({self}, dtype) for a tensor"
        )

    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = _not_a_size

    def _compare(self, other: object) -> Any:
        return self._unknown_until_run_time() if _is_dim(other) else NotImplemented

    __lt__ = __le__ = __gt__ = __ge__ = _compare


Dim: TypeAlias = int | Expr


def _is_dim(value: object) -> bool:
    return isinstance(value, (int, Expr, numbers.Integral))


# A compile does the same few thousand sums and products again and again.
@lru_cache(maxsize=1 << 12)
def _alone(atom: Atom) -> Expr:
    return Expr((((atom,), 1),))


@lru_cache(maxsize=1 << 14)
def _shifted(expr: Expr, number: int) -> Expr:
    if not number:
        return expr
    constant = constant_term(expr)
    terms, number = expr.terms[:-1] if constant else expr.terms, constant + number
    return Expr((*terms, ((), number)) if number else terms)


@lru_cache(maxsize=1 << 14)
def _scaled(expr: Expr, number: int) -> Dim:
    if number in (0, 1):
        return number and expr
    return Expr(tuple([(monomial, factor * number) for monomial, factor in expr.terms]))


@lru_cache(maxsize=1 << 14)
def _sum(first: Expr, second: Expr) -> Dim:
    return total((first, second))


@lru_cache(maxsize=1 << 14)
def _product(first: Expr, second: Expr) -> Dim:
    if len(first.key) * len(second.terms) + len(second.key) * len(first.terms) > MAX_EXPRESSION_CHARACTERS:
        raise TooComplex
    terms: dict[Monomial, int] = {}
    for right, right_factor in second.terms:
        for left, left_factor in first.terms:
            monomial = tuple(sorted(left + right)) if right else left
            terms[monomial] = terms.get(monomial, 0) + left_factor * right_factor
    return from_terms(terms)


def _divide(function: str, numerator: Dim, divisor: Dim) -> Dim:
    from . import simplify

    if not (_is_dim(numerator) and _is_dim(divisor)):
        return NotImplemented
    if not isinstance(divisor, Expr) and divisor <= 0:
        raise error_at_caller(f"a symbolic size can only be divided by a positive number, not {divisor}")
    return getattr(simplify, function)(*[dim if isinstance(dim, Expr) else int(dim) for dim in (numerator, divisor)])


def _key(dim: Dim | None) -> str:
    return dim.key if isinstance(dim, Expr) else str(dim)


def _order(dim: Dim) -> tuple[bool, str]:
    return not isinstance(dim, Expr), _key(dim)


def _depth(dim: Dim | None) -> int:
    return max(atom.depth for atom in dim.atoms) if isinstance(dim, Expr) else 0


def terms_of(dim: Dim) -> Terms:
    if isinstance(dim, Expr):
        return dim.terms
    return (((), int(dim)),) if dim else ()


def constant_term(dim: Dim) -> int:
    monomial, factor = dim.terms[-1] if isinstance(dim, Expr) else ((), dim)
    return 0 if monomial else factor


def _place_of_term(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    monomial = term[0]
    return (-1, monomial[0].key) if len(monomial) == 1 else (-len(monomial), *[atom.key for atom in monomial])


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = [term for term in terms.items() if term[1]]
    if not kept:
        return 0
    if len(kept) > 1:
        kept.sort(key=_place_of_term)
    elif not kept[0][0]:
        return kept[0][1]
    return Expr(tuple(kept))


def symbol(name: str) -> Expr:
    return Symbol(name).expr


def variable(name: str, extent: Dim) -> Dim:
    """A variable that runs over `range(extent)`."""
    return 0 if extent == 1 else Var(name, 0, extent - 1).expr


def total(dims: Iterable[Dim]) -> Dim:
    """The sum, without building the partial sums."""
    terms: dict[Monomial, int] = {}
    for dim in dims:
        for monomial, factor in terms_of(dim):
            terms[monomial] = terms.get(monomial, 0) + factor
    return from_terms(terms)


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def leaves(*dims: Dim) -> frozenset[Symbol | Var]:
    return frozenset().union(*[dim.leaves for dim in dims if isinstance(dim, Expr)])


def symbols_of(*dims: Dim) -> list[Symbol]:
    return sorted(leaf for leaf in leaves(*dims) if isinstance(leaf, Symbol))


def variables_of(*dims: Dim) -> list[Var]:
    return sorted(leaf for leaf in leaves(*dims) if isinstance(leaf, Var))


@lru_cache(maxsize=1 << 14)
def split_by(dim: Dim, atom: Atom) -> tuple[Dim, Dim]:
    """`(coefficient, rest)` such that `dim == coefficient * atom + rest`."""
    coefficient: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, factor in terms_of(dim):
        if atom in monomial:
            position = monomial.index(atom)
            coefficient[monomial[:position] + monomial[position + 1 :]] = factor
        else:
            rest[monomial] = factor
    return from_terms(coefficient), from_terms(rest)


def linear_in(dim: Dim, leaf: Symbol | Var) -> tuple[Dim, Dim] | None:
    """`(coefficient, rest)`, both free of `leaf`, if `dim` is linear in it."""
    coefficient, rest = split_by(dim, leaf)
    return None if leaf in leaves(coefficient, rest) else (coefficient, rest)

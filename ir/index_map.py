"""Maps from the coordinates of one tensor to those of another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from .expr import (
    Call,
    Dim,
    Expr,
    Var,
    division_count,
    exact_quotient,
    floordiv,
    leaves,
    mod,
    product,
    recombine,
    rename,
    substitute,
    variable,
)
from .expr.polynomial import split_by

Shape = tuple[Dim, ...]
Coordinates = tuple[Dim, ...]


@cache
def parameter(position: int) -> Var:
    """An index map's parameter. It has no range until a coordinate is put in its place."""
    return Var(f"d{position}")


def coordinates(shape: Sequence[Dim], prefix: str = "i") -> Coordinates:
    """Variables that run over a shape."""
    return tuple(variable(f"{prefix}{axis}", size) for axis, size in enumerate(shape))


def ravel(at: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The row-major position of a coordinate."""
    position: Dim = 0
    for coordinate, size in zip(at, shape, strict=True):
        position = position * size + coordinate
    return recombine(position)


def unravel(position: Dim, shape: Sequence[Dim]) -> Coordinates:
    """The coordinate at a row-major position."""
    digits: list[Dim] = []
    for axis in reversed(range(len(shape))):
        leading = all(size == 1 for size in shape[:axis])
        digits.append(0 if shape[axis] == 1 else position if leading else mod(position, shape[axis]))
        position = floordiv(position, shape[axis])
    return tuple(reversed(digits))


def reshaped(at: Coordinates, shape: Shape, source: Shape) -> Coordinates:
    """Where a reshape's element comes from.

    Leading axes that hold equally many elements on both sides are handled apart, which needs fewer divisions.
    """
    for ours in range(1, len(shape)):
        for theirs in range(1, len(source)):
            if product(shape[:ours]) == product(source[:theirs]) and product(shape[ours:]) == product(source[theirs:]):
                leading = unravel(ravel(at[:ours], shape[:ours]), source[:theirs])
                return leading + reshaped(at[ours:], shape[ours:], source[theirs:])
    return unravel(ravel(at, shape), source)


@dataclass(frozen=True)
class IndexMap:
    """`(d0, ..., d{rank - 1}) -> results`."""

    rank: int
    results: Coordinates

    @staticmethod
    def of(domain: Sequence[Dim], results: Sequence[Dim]) -> IndexMap:
        """The map that takes the variables `domain` to `results`."""
        names = {dim.atom: parameter(axis).expr for axis, dim in enumerate(domain) if isinstance(dim, Expr)}
        return IndexMap(len(domain), tuple(rename(result, names) for result in results))

    @staticmethod
    def over(shape: Sequence[Dim], function: Callable[[Coordinates], Sequence[Dim]]) -> IndexMap:
        """`function` as a map, simplified for coordinates within `shape`."""
        domain = coordinates(shape)
        return IndexMap.of(domain, [recombine(result) for result in function(domain)])

    def __call__(self, at: Sequence[Dim]) -> Coordinates:
        replacements = {parameter(axis): coordinate for axis, coordinate in enumerate(at)}
        return tuple(recombine(substitute(result, replacements)) for result in self.results)

    @property
    def divisions(self) -> int:
        return sum(map(division_count, self.results))

    def is_reshape(self, shape: Shape, source_shape: Shape) -> bool:
        """Whether a view through this map has all of its source's elements, in their row-major order."""
        domain = coordinates(shape)
        return product(shape) == product(source_shape) and ravel(self(domain), source_shape) == ravel(domain, shape)

    def inverse(self, shape: Shape, source_shape: Shape) -> IndexMap | None:
        """The map back from `source_shape` to `shape`, if this one is proved to pair their elements one to one.

        Transposes and reshapes compose to maps that only reorder the digits of a coordinate. Those are found.
        """
        domain = coordinates(shape)
        digits = _digits(ravel(self(domain), source_shape), domain, shape)
        if digits is None or not counts_to([(d.stride, d.extent) for d in digits], product(source_shape)):
            return None
        for axis, size in enumerate(shape):
            if not counts_to([(digit.unit, digit.extent) for digit in digits if digit.axis == axis], size):
                return None

        def back(at: Coordinates) -> list[Dim]:
            position = ravel(at, source_shape)
            result: list[Dim] = [0] * len(shape)
            for digit in digits:
                result[digit.axis] += mod(floordiv(position, digit.stride), digit.extent) * digit.unit
            return result

        return IndexMap.over(source_shape, back)


@dataclass(frozen=True)
class _Digit:
    """`coordinate[axis] // unit % extent`, which moves the source position by `stride`."""

    axis: int
    unit: Dim
    extent: Dim
    stride: Dim


def _digits(position: Dim, domain: Coordinates, shape: Shape) -> list[_Digit] | None:
    if (quotients := _quotients(position, domain)) is None:
        return None
    digits: list[_Digit] = []
    for axis, size in enumerate(shape):
        factors = {unit: factor for unit, factor in quotients[axis].items() if factor != 0 and unit != size}
        units = sorted(factors, key=lambda unit, known=factors: sum(exact_quotient(unit, x) is not None for x in known))
        carried: Dim = 0  # What the lower digits would add for one more of this one, if they did not wrap.
        for unit, next_unit in zip(units, [*units[1:], size], strict=False):
            if (extent := exact_quotient(next_unit, unit)) is None:
                return None
            digits.append(_Digit(axis, unit, extent, stride := factors[unit] + carried))
            carried = stride * extent
    return digits


def _quotients(position: Dim, domain: Coordinates) -> list[dict[Dim, Dim]] | None:
    """A position as a sum of `factor * (coordinate // unit)`: for each axis, the factor of each unit."""
    factors = [defaultdict[Dim, Dim](int) for _ in domain]
    variables = leaves(*domain)
    for atom in position.atoms if isinstance(position, Expr) else ():
        if atom.leaves.isdisjoint(variables):
            continue
        factor, position = split_by(position, atom)
        value, unit, extent = atom.expr, 1, None
        if isinstance(call := atom, Call) and call.function == "mod":
            value, extent = call.arguments
        if isinstance(value, Expr) and isinstance(call := value.atom, Call) and call.function == "floordiv":
            value, unit = call.arguments
        if value not in domain or not leaves(factor, unit, 1 if extent is None else extent).isdisjoint(variables):
            return None
        factors[domain.index(value)][unit] += factor
        if extent is not None:
            factors[domain.index(value)][unit * extent] -= factor * extent
    return [*factors] if position == 0 else None


def counts_to(places: list[tuple[Dim, Dim]], total: Dim) -> bool:
    """Whether these `(place value, radix)` digits, in some order, count through `range(total)`."""
    reached: Dim = 1
    while places:
        place = next((place for place in places if place[0] == reached), None)
        if place is None:
            return False
        places.remove(place)
        reached = reached * place[1]
    return reached == total

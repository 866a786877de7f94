"""Finding each symbol's value from the sizes that the inputs come with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..base.errors import FusileError
from .expr import Dim, Symbol, floordiv, linear_in, symbols_of
from .index_map import Shape


@dataclass(frozen=True)
class Solution:
    """An input's axis has the size `factor * symbol + rest`, and `rest` is already known."""

    symbol: Symbol
    input: int
    axis: int
    factor: int
    rest: Dim

    def value(self, size: Dim) -> Dim:
        return floordiv(size - self.rest, self.factor) if self.factor > 0 else floordiv(self.rest - size, -self.factor)


def solve_symbols(shapes: Sequence[Shape]) -> list[Solution]:
    """One solution for each symbol, in an order in which they can be computed. Plain names are tried first."""
    places = [(number, axis, dim) for number, shape in enumerate(shapes) for axis, dim in enumerate(shape)]
    places.sort(key=lambda place: isinstance(place[2], int) or not isinstance(place[2].atom, Symbol))
    solved: dict[Symbol, Solution] = {}
    for _ in places:
        for number, axis, dim in places:
            unknown = [symbol for symbol in symbols_of(dim) if symbol not in solved]
            if len(unknown) == 1 and (line := linear_in(dim, unknown[0])) and isinstance(line[0], int):
                solved[unknown[0]] = Solution(unknown[0], number, axis, line[0], line[1])
        missing = [symbol for symbol in symbols_of(*(dim for *_, dim in places)) if symbol not in solved]
        if not missing:
            break
    else:
        if places:
            raise FusileError(
                f"the inputs' shapes do not determine the size {missing[0].name!r}; give it an axis of its own"  # type: ignore
            )
    return list(solved.values())

"""Sizes that are bound in mid-program: what is checked about them, and how large they can be."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import SSAValue

from ..base.limits import MAX_TENSOR_BYTES
from . import graph
from .attributes import type_of
from .expr import Atom, Call, Dim, Expr, Symbol, floordiv, interval, maximum, minimum, product, proves_le, symbols_of
from .locations import inherit

UNEVEN_ROWS = "it stacks a value from each iteration, but one of its sizes changed from {} to {}"


def assertions_of(bind: graph.SizesOp) -> Iterator[graph.AssertOp]:
    """What must hold before anything else uses the symbols."""
    for symbol, limit in zip(bind.bound, bind.limits, strict=True):
        size, most = symbol.expr, MAX_TENSOR_BYTES if limit is None else limit
        for low, high, message, values in (
            (0, size, "a size cannot be negative, but the data gives {}", (size,)),
            (size, most, "the data gives the size {}, but it can be at most {}", (size, most)),
        ):
            yield inherit(graph.AssertOp.make(lhs=low, relation="<=", rhs=high, message=message, values=values), bind)


class UpperBounds:
    """The most that a size of a model can be, as an expression of its inputs' sizes. None is no bound."""

    def __init__(self, function: graph.FuncOp) -> None:
        given = symbols_of(*(size for argument in function.block.args for size in type_of(argument).shape))
        self._given, self._most = set(given), dict[Symbol, Dim | None]()
        self._visited: set[graph.Function] = set()
        self._visit(function)

    def __call__(self, dim: Dim) -> Dim | None:
        return self._extreme(dim, highest=True)

    def _visit(self, function: graph.Function) -> None:
        self._visited.add(function)
        for op in function.block.ops:
            if isinstance(op, graph.SizesOp):
                for symbol, limit in zip(op.bound, op.limits, strict=True):
                    self._most[symbol] = None if limit is None else self(limit)
            elif isinstance(op, graph.WhileOp):
                self._visit_loop(op)
            elif isinstance(op, graph.ControlOp):
                options = [self._sizes_from(op, op.results, self._returned_by(body)) for body in op.bodies]
                for symbol in op.bound:
                    found = [most for sizes in options if (most := self(sizes[symbol])) is not None]
                    self._most[symbol] = maximum(*found) if len(found) == len(options) else None

    def _returned_by(self, body: graph.BodyOp) -> Sequence[SSAValue]:
        if body not in self._visited:
            self._visit(body)
        return body.returned

    @staticmethod
    def _sizes_from(
        op: graph.ControlOp, results: Sequence[SSAValue], values: Sequence[SSAValue], first_axis: int = 0
    ) -> dict[Symbol, Dim]:
        return op.sizes_given([type_of(x).shape[first_axis:] for x in results], [type_of(x).shape for x in values])

    def _visit_loop(self, loop: graph.WhileOp) -> None:
        count, limit = loop.carried.data, loop.get("at_most")
        trips = self._most[loop.bound[0]] = None if limit is None else self(maximum(limit, 0))
        returned = self._returned_by(loop.bodies[0])
        first = self._sizes_from(loop, loop.results[:count], loop.operands[:count])
        for symbol, size in self._sizes_from(loop, loop.results[:count], returned[:count]).items():
            start, later, growth = self(first[symbol]), self(size), self(size - symbol.expr)
            if start is None or proves_le(size, symbol.expr):
                self._most[symbol] = start
            elif later is not None:
                self._most[symbol] = maximum(start, later)
            elif growth is not None and trips is not None:
                self._most[symbol] = start + maximum(growth, 0) * trips
        for symbol, size in self._sizes_from(loop, loop.results[count:], returned[count:], first_axis=1).items():
            self._most[symbol] = self(maximum(size, 0))

    def _extreme(self, dim: Dim, *, highest: bool) -> Dim | None:
        if not isinstance(dim, Expr) or self._given.issuperset(dim.leaves):
            return dim
        total: Dim = 0
        for atoms, factor in dim.terms:
            ends = [self._of_atom(atom, highest=highest == (factor > 0)) for atom in atoms]
            if len(atoms) > 1 and any(interval(atom.expr)[0] < 0 for atom in atoms):
                return None
            if None in ends:
                return None
            total = total + factor * product(maximum(end, 0) if len(atoms) > 1 else end for end in ends)  # type: ignore
        return total

    def _of_atom(self, atom: Atom, *, highest: bool) -> Dim | None:
        if self._given.issuperset(atom.leaves):
            return atom.expr
        if not isinstance(atom, Call):
            assert isinstance(atom, Symbol)
            return self._most.get(atom) if highest else 0
        ends = [self._extreme(argument, highest=highest) for argument in atom.arguments]
        if atom.function == "mod":
            return 0 if not highest else None if ends[1] is None else maximum(ends[1] - 1, 0)
        if atom.function == "floordiv":
            if ends[0] is not None and isinstance(divisor := atom.arguments[1], int):
                return floordiv(ends[0], divisor)
            return None if ends[0] is None else (maximum if highest else minimum)(ends[0], 0)
        known = [end for end in ends if end is not None]
        if atom.function == ("min" if highest else "max"):
            return (minimum if highest else maximum)(*known) if known else None
        return (maximum if highest else minimum)(*known) if len(known) == len(ends) else None

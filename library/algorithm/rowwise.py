"""Kernels that work through each row in phases: reduce, map, reduce again, emit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...base.errors import FusileError
from ...frontend.lang import api as lang
from .monoid import Monoid, Reduction
from .rehearsal import rehearse
from .scaffold import for_each_row
from .sources import Coordinate, Source, as_function, check_shape, extents_of, shape_of
from .values import dtype_of, parts_of, shaped_like
from .vector_row import VectorRow

# Rows that are shorter than this would leave most of a vector empty.
_SHORT_ROW = 8


class Row:
    """One row of a `rowwise` kernel. Each of `reduce`, `map`, `emit` and `each` is a phase, which visits the whole row.

    A phase's function is written for one element. As in `lang.foreach`, it takes the element's whole coordinate.
    """

    def __init__(self, row: VectorRow, shape: Sequence[Any], axis: int) -> None:
        self._row, self._shape, self._axis = row, shape, axis

    @property
    def at(self) -> Coordinate:
        """The row's coordinate on the other axes, so that `out[row.at] = value` stores one result for each row."""
        return self._row.at

    @property
    def length(self) -> lang.Index:
        """How many elements the row has."""
        return self._row.length

    def index(self, position: lang.Index) -> Coordinate:
        """The whole coordinate of the element at a position in the row."""
        return (*self.at[: self._axis], position, *self.at[self._axis :])

    def reduce(self, monoid: Monoid, source: Source) -> Any:
        """The monoid's result over the row of a tensor, or over the values that a function gives along it."""
        element = as_function(source, self._shape, "reduce")
        reduction = Reduction(monoid, lambda position: element(self.index(position)))
        return reduction.finish(reduction.fold(self._row, reduction.enter))

    def map(self, source: Source) -> Callable[[Coordinate], Any]:
        """Compute a number or a tuple once for each element. Later phases look it up through the returned function."""
        element = as_function(source, self._shape, "map")
        sample, _, is_repeatable = rehearse(lambda position: element(self.index(position)))
        if lang.target().is_gpu and is_repeatable:  # There, arithmetic is cheaper than memory.
            return element
        kept = [lang.scratch(dtype_of(part), [self.length]) for part in parts_of(sample, "the function to map")]

        def keep(index: Coordinate) -> None:
            for memory, part in zip(kept, parts_of(element(index), "the function to map"), strict=True):
                memory[index[self._axis]] = part

        self.each(keep)
        return lambda index: shaped_like(sample, [memory[index[self._axis]] for memory in kept])

    def emit(self, out: lang.Ref, source: Source) -> None:
        """Store a function's value at each element of this row of `out`."""
        if not isinstance(out, lang.Ref):
            raise FusileError(f"emit takes the tensor to store into first, but got {out!r}")
        check_shape(out, self._shape, "emit")
        element = as_function(source, self._shape, "emit")

        def store(index: Coordinate) -> None:
            value = element(index)
            if value is None:
                raise FusileError("the function given to emit must return the element")
            out[index] = value

        self.each(store)

    def each(self, function: Callable[[Coordinate], None]) -> None:
        """Call a function, which does its own stores, for each element. The calls must not depend on each other."""
        if not callable(function):
            raise FusileError(f"each takes a function of one coordinate tuple, but got {function!r}")
        row = self._row
        if lang.target().is_gpu and not rehearse(lambda position: function(self.index(position))).takes_vectors:
            row = row.without_vectors()
        row.each(lambda position: function(self.index(position)))


def rowwise(space: lang.Ref | Sequence[lang.Index], body: Callable[[Row], None], axis: int = -1) -> None:
    """In an op, call `body` with each `Row` along an axis of a tensor or a shape.

    The rows run in parallel, and must not depend on each other. Results are the same for every thread count.
    """
    shape = shape_of(space, "rowwise")
    if not callable(body):
        raise FusileError(f"rowwise takes a function of one Row second, but got {body!r}")
    if type(axis) is not int or not -len(shape) <= axis < len(shape):
        choices = f"use {-len(shape)} to {len(shape) - 1}" if shape else "it has no rows"
        raise FusileError(f"rowwise got the axis {axis!r} for a shape of rank {len(shape)}; {choices}")
    axis %= len(shape)
    sizes = extents_of(shape)
    before, length, after = sizes[:axis], sizes[axis], sizes[axis + 1 :]
    across = _has_many(after) or (lang.upper_bound(length) < _SHORT_ROW and _has_many(before))

    def visit(row: VectorRow) -> None:
        if body(Row(row, shape, axis)) is not None:
            raise FusileError("the function given to rowwise returns nothing; use row.emit, or out[row.at] = value")

    for_each_row((*before, *after), length, visit, across)


def _has_many(sizes: Sequence[Any]) -> bool:
    return any(lang.upper_bound(size) > 1 for size in sizes)

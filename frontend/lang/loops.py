"""What a `for` can run over in a kernel, and `foreach`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...base.errors import FusileError
from ...ir import kernel
from ...ir.builder import Index, Scalar
from ...ir.expr import Expr
from .mutation import forbid_mutation
from .refs import Ref
from .state import builder


@dataclass(frozen=True, eq=False)
class Range:
    """A loop that runs at run time. `independent` is the loop's op if its iterations may run at the same time."""

    start: Any
    stop: Any
    step: Any
    independent: type[kernel.LoopOp] | None
    unroll: int = 1
    item: Callable[[Any], Any] | None = None  # It starts each step, and gives the loop's name for its number.

    @staticmethod
    def of(bounds: Sequence[Any], independent: type[kernel.LoopOp] | None = None) -> Range:
        if not 1 <= len(bounds) <= 3:
            raise FusileError(f"a range takes 1 to 3 arguments, not {len(bounds)}")
        into = builder()
        start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        start, stop, step = (into.index(into.expression(bound)) for bound in (start, stop, step))
        if isinstance(step, int) and step == 0:
            raise FusileError("a range's step cannot be 0")
        return Range(start, stop, step, independent)

    @property
    def count(self) -> Index:
        """How many iterations there are. It may come out negative, which means none."""
        if isinstance(self.step, int):
            span = self.stop - self.start if self.step > 0 else self.start - self.stop
            return (span + abs(self.step) - 1) // abs(self.step)
        return -((self.start - self.stop) // self.step)

    def at(self, counter: Index) -> Index:
        return self.start + counter * self.step

    def holds(self, number: Any) -> Any:
        counter, rest = (number - self.start) // self.step, (number - self.start) % self.step
        return (rest == 0) & (counter >= 0) & (counter < self.count)

    def _as_python(self) -> range:
        """Outside a `for` statement, as in a comprehension, a range is plain Python."""
        is_special = self.independent is not None or self.item is not None
        if is_special or any(isinstance(x, Scalar) for x in (self.start, self.stop, self.step)):
            raise FusileError(
                "this range only works directly in a `for` statement, in code whose source Python can find"
            )
        return range(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._as_python())

    def __getitem__(self, key: Any) -> Any:
        return self._as_python()[key]

    def __len__(self) -> int:
        return len(self._as_python())

    def __reversed__(self) -> Any:
        return replace(self, start=self.at(self.count - 1), stop=self.start - self.step, step=-self.step)


def parallel_range(*bounds: Index) -> Any:
    """Like `range`, with each iteration a task for the thread pool. Iterations must not depend on each other."""
    return Range.of(bounds, kernel.ParallelOp)


def vector_range(*bounds: Index) -> Any:
    """Like `range`, with the iterations run as the lanes of vectors. They must not depend on each other."""
    return Range.of(bounds, kernel.SimdOp)


def unrolled_range(*bounds: Index, by: int) -> Any:
    """Like `range`, with a hint that the machine code should run `by` iterations for each test of the counter."""
    if type(by) is not int or not 1 <= by <= 64:
        raise FusileError(f"a loop can be unrolled by 1 to 64, not by {by!r}")
    return replace(Range.of(bounds), unroll=by)


def static_range(*bounds: int) -> Any:
    """Like `range`, but unrolled at compile time, so the counter is a Python int."""
    if any(isinstance(bound, Scalar | Expr) for bound in bounds):
        raise FusileError("static_range needs bounds that are known at compile time; use range")
    return list(range(*bounds))


def foreach(out: Ref | Sequence[Index], function: Callable[[tuple[Any, ...]], Any]) -> None:
    """Store `function(index)` at each coordinate of `out`, on all threads and in vectors.

    Given a shape in place of a tensor, it only calls the function, which stores what it likes.
    """
    from .calls import converted

    if not isinstance(out, Ref | tuple | list) or not callable(function):
        raise FusileError("foreach takes a tensor or a shape, and a function of one coordinate tuple")
    body = converted(function)

    def visit(*index: Index) -> None:
        value = body(index)
        if isinstance(out, Ref):
            if value is None:
                raise FusileError("the function given to foreach must return the element")
            out[index] = value

    with forbid_mutation([function]):
        builder().independent_loop(kernel.ForeachOp, out.shape if isinstance(out, Ref) else out, visit)

"""A reduction as a user defines it, and as the scaffold runs it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError, error_at_caller
from ...frontend.lang import api as lang
from .rehearsal import rehearse
from .values import CONSTANT, dtype_of, is_weak, parts_of, shaped_like
from .vector_row import VectorRow


class Monoid:
    """A way to reduce many elements to one result, through a *state*: a number, or a tuple of numbers.

    - `identity` is the state of no elements. An infinity stands for the lowest or highest value of any dtype.
    - `combine(a, b)` joins two states. Elements meet in no particular order, so it must be associative and commutative,
      apart from rounding.
    - `enter(value, position)` gives the state of one element, and so sets the state's dtypes. By default it is the
      value. 16-bit floats arrive as float32.
    - `finish(state)` gives the result. By default it is the state.

    The three functions are kernel code.
    """

    def __init__(
        self,
        identity: Any,
        combine: Callable[[Any, Any], Any],
        *,
        enter: Callable[[Any, Any], Any] = lambda value, position: value,
        finish: Callable[[Any], Any] = lambda state: state,
    ) -> None:
        numbers = identity if isinstance(identity, tuple | list) else [identity]
        if not numbers or not all(isinstance(number, CONSTANT) for number in numbers):
            raise error_at_caller(f"a Monoid's identity must be a Python number or a tuple of them, not {identity!r}")
        for name, function in (("combine", combine), ("enter", enter), ("finish", finish)):
            if not callable(function):
                raise error_at_caller(f"a Monoid's {name} must be a function, not {function!r}")
        self.identity, self.combine, self.enter, self.finish = identity, combine, enter, finish


class Reduction:
    """A monoid applied to `element(position)`. Its states are flat lists, with settled dtypes."""

    def __init__(self, monoid: Monoid, element: Callable[[Any], Any]) -> None:
        if not isinstance(monoid, Monoid):
            raise FusileError(f"reduce takes a Monoid first, such as library.SUM, but got {monoid!r}")
        self.monoid, self.element = monoid, element
        self.numbers = parts_of(monoid.identity, "identity")
        self.dtypes, self.takes_vectors, _ = rehearse(self._find_dtypes)
        self.identity = [*map(_as_identity, self.numbers, self.dtypes)]

    def fold(self, row: VectorRow, state_at: Callable[[Any], Sequence[Any]]) -> Sequence[Any]:
        row = row if self.takes_vectors else row.without_vectors()
        return row.reduce(self.identity, state_at, lambda a, b: self._combine(a, b, self.dtypes))

    def enter(self, position: Any) -> list[Any]:
        return [*map(lang.cast, self._enter(self._value(position), position), self.dtypes)]

    def finish(self, state: Sequence[Any]) -> Any:
        return self.monoid.finish(shaped_like(self.monoid.identity, state))

    def _value(self, position: Any) -> Any:
        value = self.element(position)
        parts = parts_of(value, "the function to reduce")
        return shaped_like(value, [lang.cast(part, dtype_of(part).accumulator) for part in parts])

    def _enter(self, value: Any, position: Any) -> list[Any]:
        return self._as_state(self.monoid.enter(value, lang.cast(position, DType.int64)), "enter")

    def _find_dtypes(self, position: Any) -> list[DType]:
        value = self._value(position)
        floats = [part.dtype for part in parts_of(value, "the function to reduce") if part.dtype.is_float]
        state = self._enter(value, position)
        dtypes = [
            _state_dtype(part, number, floats[0] if floats else DType.float64)
            for part, number in zip(state, self.numbers, strict=True)
        ]
        state = [*map(lang.cast, state, dtypes)]
        self._combine(state, state, dtypes)
        return dtypes

    def _combine(self, a: Sequence[Any], b: Sequence[Any], dtypes: Sequence[DType]) -> list[Any]:
        model = self.monoid.identity
        state = self._as_state(self.monoid.combine(shaped_like(model, a), shaped_like(model, b)), "combine")
        for part, dtype in zip(state, dtypes, strict=True):
            fits = is_weak(part) and (dtype.is_float or dtype_of(part) is DType.int64) and dtype is not DType.bool
            if dtype_of(part) is not dtype and not fits:
                raise FusileError(
                    f"the monoid's combine{_place_of(self.monoid.combine)} turns {dtype} into {dtype_of(part)}; "
                    "a state keeps the dtypes that enter gives it, so cast in one of the two"
                )
        return [*map(lang.cast, state, dtypes)]

    def _as_state(self, value: Any, name: str) -> list[Any]:
        origin = f"the monoid's {name}{_place_of(getattr(self.monoid, name))}"
        parts = parts_of(value, origin)
        if len(parts) != len(self.numbers):
            raise FusileError(f"{origin} gives a state of {len(parts)}, but its identity has {len(self.numbers)}")
        return parts


def _state_dtype(entered: Any, identity: Any, float_type: DType) -> DType:
    """A Python float takes the elements' precision, so that a count of 1.0 does not drag float32 into float64."""
    if not is_weak(entered):
        return dtype_of(entered).accumulator
    if not is_weak(identity):
        return dtype_of(identity).accumulator
    is_float = dtype_of(entered).is_float or (isinstance(identity, float) and math.isfinite(identity))
    return float_type if is_float else dtype_of(entered)


def _as_identity(number: Any, dtype: DType) -> tuple[Any, DType]:
    if math.isinf(number):
        return (dtype.highest if number > 0 else dtype.lowest), dtype
    if not dtype.is_float and not (dtype.lowest <= number <= dtype.highest and number == int(number)):
        raise FusileError(f"the monoid's identity {number} does not fit in {dtype}, which its state has")
    return dtype.coerce(number), dtype


def _place_of(function: Any) -> str:
    """An error shows the line that reduces, which may be far from the function that is at fault."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_filename == __file__:
        return ""
    return f" ({code.co_filename.rpartition('/')[2]}:{code.co_firstlineno})"

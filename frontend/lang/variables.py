"""A kernel function's Python variables, as run-time control flow saves, merges and carries them."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...ir.builder import Scalar
from .jumps import FLAG_PREFIX, RESULT
from .pointers import Pointer
from .source import is_users_class


class _Unbound:
    """The state of a name that has no value."""


UNBOUND = _Unbound()
State = dict[str, Any]


def cells_of(function: Any) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def read(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


class Variables:
    """The names that a statement assigns, reached through the closure of a function that mentions them."""

    def __init__(self, mention: Callable[[], Any]) -> None:
        self.cells = cells_of(mention)

    def __getitem__(self, name: str) -> Any:
        return read(self.cells[name])

    def save(self) -> State:
        return {name: read(cell) for name, cell in self.cells.items()}

    def restore(self, state: State) -> None:
        for name, value in state.items():
            if value is UNBOUND:
                with suppress(ValueError):
                    del self.cells[name].cell_contents
            else:
                self.cells[name].cell_contents = value


def is_number(value: Any) -> bool:
    return isinstance(value, Scalar | bool | int | float | np.generic)


def _parts(value: Any) -> Sequence[Any] | None:
    if isinstance(value, tuple | list):
        return value
    kind = type(value)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    if is_frozen and (kind is Pointer or is_users_class(kind)):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None


def numbers_in(value: Any) -> list[Any]:
    """The numbers in nested tuples, lists and frozen dataclasses."""
    if (parts := _parts(value)) is not None:
        return [number for item in parts for number in numbers_in(item)]
    return [value] if is_number(value) else []


def with_numbers(value: Any, numbers: Iterator[Any]) -> Any:
    """`value` with each of its numbers replaced."""
    if (parts := _parts(value)) is None:
        return next(numbers) if is_number(value) else value
    items = [with_numbers(item, numbers) for item in parts]
    if isinstance(value, tuple | list):
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    result = copy.copy(value)  # Its constructor has run already, and may change what it is given.
    for field, item in zip(dataclasses.fields(value), items, strict=True):
        object.__setattr__(result, field.name, item)
    return result


def same_structure(first: Any, second: Any) -> bool:
    """Whether two values differ at most in their numbers."""
    ours, theirs = _parts(first), _parts(second)
    if ours is not None and theirs is not None:
        alike = type(first) is type(second) or all(isinstance(each, tuple | list) for each in (first, second))
        return alike and len(ours) == len(theirs) and all(map(same_structure, ours, theirs))
    if is_number(first) or is_number(second):
        return is_number(first) and is_number(second)
    return first is second or (isinstance(first, str) and first == second)


def placeholder(like: Any) -> Any:
    """Stands for a value on a path that never reads it: zeros of the same types."""
    return with_numbers(like, map(_zero, numbers_in(like)))


def _zero(like: Any) -> Any:
    if not isinstance(like, Scalar):
        return type(like)(0)
    zero = np.zeros((), like.dtype.numpy)[()]
    return zero.item() if like.weak else zero


def has_jumped(state: State) -> bool:
    return any(name.startswith(FLAG_PREFIX) and value is True for name, value in state.items())


def display_name(name: str) -> str:
    return "the returned value" if name == RESULT else repr(name)

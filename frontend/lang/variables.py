"""A kernel function's Python variables, as run-time control flow saves, merges and carries them."""

from __future__ import annotations

import copy
import dataclasses
import types
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ...ir.builder import Scalar
from .jumps import FLAG_PREFIX, RESULT
from .lists import ChosenTensor
from .pointers import Pointer
from .source import is_users_class


class _Unbound:
    """The state of a name that has no value."""


UNBOUND = _Unbound()
State = dict[str, Any]
Path = tuple[Any, ...]  # The positions and attribute names that lead into a value.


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


def _is_record(value: Any) -> bool:
    kind = type(value)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    return is_frozen and (kind in (Pointer, ChosenTensor) or is_users_class(kind))


def _parts(value: Any) -> dict[Any, Any] | None:
    """What a tuple, a list or a frozen dataclass holds. The last may have attributes besides its fields."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if _is_record(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)} | getattr(
            value, "__dict__", {}
        )
    return None


def changed_records(first: Any, second: Any, path: Path = ()) -> set[Path]:
    """Where two values of the same structure hold different dataclass objects. Only those have their numbers joined."""
    if first is second:
        return set()
    ours, theirs = _parts(first) or {}, _parts(second) or {}
    inner = [changed_records(ours[key], theirs[key], (*path, key)) for key in ours]
    return ({path} if _is_record(first) else set[Path]()).union(*inner)


def _open_parts(value: Any, opened: Container[Path], path: Path) -> dict[Any, Any] | None:
    return None if _is_record(value) and path not in opened else _parts(value)


def numbers_in(value: Any, opened: Container[Path] = (), path: Path = ()) -> list[Any]:
    """The numbers in nested tuples and lists, and in the dataclasses at the `opened` paths."""
    if (parts := _open_parts(value, opened, path)) is None:
        return [value] if is_number(value) else []
    return [number for key in sorted(parts) for number in numbers_in(parts[key], opened, (*path, key))]


def with_numbers(value: Any, numbers: Iterator[Any], opened: Container[Path] = (), path: Path = ()) -> Any:
    """`value` with each of its numbers replaced."""
    if (parts := _open_parts(value, opened, path)) is None:
        return next(numbers) if is_number(value) else value
    return _rebuilt(value, {key: with_numbers(parts[key], numbers, opened, (*path, key)) for key in sorted(parts)})


def _rebuilt(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(*parts.values()) if hasattr(value, "_fields") else type(value)(parts.values())
    result = copy.copy(value)  # Its constructor has run already, and may change what it is given.
    for name, part in parts.items():
        object.__setattr__(result, name, part)
    return result


def same_structure(first: Any, second: Any) -> bool:
    """Whether two values differ at most in their numbers."""
    if first is second:
        return True
    ours, theirs = _parts(first), _parts(second)
    if ours is not None and theirs is not None:
        alike = type(first) is type(second) or all(isinstance(each, tuple | list) for each in (first, second))
        return alike and ours.keys() == theirs.keys() and all(same_structure(ours[key], theirs[key]) for key in ours)
    return (is_number(first) and is_number(second)) or (isinstance(first, str) and first == second)


def placeholder(like: Any) -> Any:
    """Stands for a value on a path that never reads it: zeros of the same types."""
    if (parts := _parts(like)) is None or (_is_record(like) and not _is_staged(like)):
        return _zero(like) if is_number(like) else like
    return _rebuilt(like, {key: placeholder(part) for key, part in parts.items()})


def _is_staged(value: Any) -> bool:
    return isinstance(value, Scalar) or any(map(_is_staged, (_parts(value) or {}).values()))


def _zero(like: Any) -> Any:
    if not isinstance(like, Scalar):
        return type(like)(0)
    zero = np.zeros((), like.dtype.numpy)[()]
    return zero.item() if like.weak else zero


def has_jumped(state: State) -> bool:
    return any(name.startswith(FLAG_PREFIX) and value is True for name, value in state.items())


def display_name(name: str) -> str:
    return "the returned value" if name == RESULT else repr(name)

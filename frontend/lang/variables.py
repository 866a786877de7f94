"""A kernel function's Python variables, as run-time control flow saves, merges and carries them."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from ...base.errors import FusileError, is_own_file
from ...ir.builder import Scalar
from .jumps import FLAG_PREFIX, RESULT


class _Unbound:
    """The state of a name that has no value."""


UNBOUND = _Unbound()
State = dict[str, Any]


def _cells(function: Any) -> dict[str, types.CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def _read(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


class Variables:
    """The names that a statement assigns, reached through the closure of a function that mentions them."""

    def __init__(self, mention: Callable[[], Any]) -> None:
        self._cells = _cells(mention)

    def __getitem__(self, name: str) -> Any:
        return _read(self._cells[name])

    def save(self) -> State:
        return {name: _read(cell) for name, cell in self._cells.items()}

    def restore(self, state: State) -> None:
        for name, value in state.items():
            if value is UNBOUND:
                with suppress(ValueError):
                    del self._cells[name].cell_contents
            else:
                self._cells[name].cell_contents = value


def is_number(value: Any) -> bool:
    return isinstance(value, Scalar | bool | int | float | np.generic)


def numbers_in(value: Any) -> list[Any]:
    """The numbers in nested tuples and lists."""
    if isinstance(value, tuple | list):
        return [number for item in value for number in numbers_in(item)]
    return [value] if is_number(value) else []


def with_numbers(value: Any, numbers: Iterator[Any]) -> Any:
    """`value` with each of its numbers replaced."""
    if not isinstance(value, tuple | list):
        return next(numbers) if is_number(value) else value
    items = [with_numbers(item, numbers) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def same_structure(first: Any, second: Any) -> bool:
    """Whether two values differ at most in their numbers."""
    if isinstance(first, tuple | list) and isinstance(second, tuple | list):
        return len(first) == len(second) and all(map(same_structure, first, second))
    if is_number(first) or is_number(second):
        return is_number(first) and is_number(second)
    return first is second or (isinstance(first, str) and first == second)


def placeholder(like: Any) -> Any:
    """Stands for a value on a path that never reads it. False gives way to any dtype."""
    return with_numbers(like, iter(lambda: False, None))


def has_jumped(state: State) -> bool:
    return any(name.startswith(FLAG_PREFIX) and value is True for name, value in state.items())


def display_name(name: str) -> str:
    return "the returned value" if name == RESULT else repr(name)


@contextmanager
def forbid_mutation(functions: Sequence[Any]) -> Iterator[None]:
    """A run-time region is traced once however often it runs, so changing a Python object in it would mislead."""
    watched = {
        name: value
        for function in functions
        for name, value in _reachable(function).items()
        if _contents(value) is not None
    }
    before = {name: _contents(value) for name, value in watched.items()}
    yield
    for name, value in watched.items():
        old, new = before[name] or [], _contents(value) or []
        if len(old) != len(new) or any(a is not b for a, b in zip(old, new, strict=True)):
            raise FusileError(
                f"{name!r} is a Python {type(value).__name__}, and cannot be changed inside a run-time branch or loop; "
                "assign a new value to the name, or use lang.local or lang.static_range"
            )


def _reachable(function: Any) -> State:
    code = function.__code__
    if is_own_file(code.co_filename):
        return {}
    in_globals = {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}
    return in_globals | {name: _read(cell) for name, cell in _cells(function).items()}


def _contents(value: Any, depth: int = 2) -> list[Any] | None:
    """The objects that a mutable object holds, or None for an object that is not watched."""
    if isinstance(value, dict):
        items = [*value, *value.values()]
    elif isinstance(value, list | set):
        items = list(value)
    elif hasattr(value, "__dict__") and not isinstance(value, type | types.ModuleType | types.FunctionType):
        if type(value).__module__.startswith(f"{__name__.partition('.')[0]}."):
            return None
        items = list(vars(value).values())
    else:
        return None
    return items + [inner for item in items if depth for inner in _contents(item, depth - 1) or ()]

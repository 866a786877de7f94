"""Catching changes to Python objects in a run-time region, which is traced once however often it runs."""

from __future__ import annotations

import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from ...base.errors import FusileError, is_own_file
from .source import is_users_class, is_users_code
from .variables import UNBOUND, cells_of, read

_DEPTH = 5
_LARGEST_ARRAY = 1 << 16
_REBOUND = "{!r} belongs to an outer scope, and cannot be assigned inside a run-time branch or loop; return the value"
_CHANGED = (
    "{!r} is a Python {}, and cannot be changed inside a run-time branch or loop; "
    "assign a new value to the name, or use lang.local or lang.static_range"
)


@contextmanager
def forbid_mutation(functions: Iterable[Any], assigned: Iterable[types.CellType] = ()) -> Iterator[None]:
    """Fail if the block changes what the functions can reach, other than the variables that the region carries."""
    watch = _Watch(assigned)
    for function in functions:
        watch.add("", "", function, _DEPTH)
    yield
    for look, before, message in watch.items:
        after = look()
        if len(before) != len(after) or not all(map(_is_same, before, after)):
            raise FusileError(message())


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in (bytes, int, float) and a == b)


class _Watch:
    def __init__(self, assigned: Iterable[types.CellType]) -> None:
        self.items: list[tuple[Callable[[], list[Any]], list[Any], Callable[[], str]]] = []
        self.assigned = set(map(id, assigned))
        self.depths: dict[int, int] = {}

    def add(self, name: str, kind: str, value: Any, depth: int) -> None:
        """Watch a value that is reached through the variable `name`, which is a `kind`."""
        if self.depths.get(id(value), 0) >= depth:
            return
        self.depths[id(value)] = depth
        if isinstance(value, types.FunctionType):
            self.add_function(value, depth)
        elif isinstance(value, types.MethodType):
            self.add(name, kind, value.__self__, depth)
        elif (contents := _contents(value)) is not None:
            self.items.append((lambda: _contents(value) or [], contents, partial(_CHANGED.format, name, kind)))
            for item in contents:
                self.add(name, kind, item, depth - 1)

    def add_function(self, function: types.FunctionType, depth: int) -> None:
        if is_own_file(function.__code__.co_filename) or not is_users_code(function):
            return
        scope = function.__globals__
        for name, cell in cells_of(function).items():
            self.add_variable(name, partial(read, cell), depth, fixed=id(cell) not in self.assigned)
        for name in _names_in(function.__code__):
            if name in scope:
                self.add_variable(name, partial(scope.get, name, UNBOUND), depth, fixed=True)

    def add_variable(self, name: str, look: Callable[[], Any], depth: int, *, fixed: bool) -> None:
        if fixed:
            self.items.append((lambda: [look()], [look()], partial(_REBOUND.format, name)))
        self.add(name, type(look()).__name__, look(), depth - 1)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _contents(value: Any) -> list[Any] | None:
    """The objects that an object holds, or None for one that is not watched."""
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | deque | bytearray):
        return list(value)
    if isinstance(value, np.ndarray):
        return [value.tobytes()] if value.size <= _LARGEST_ARRAY else None
    if not isinstance(value, types.SimpleNamespace) and not is_users_class(type(value)):
        return None
    fields = [field for base in type(value).__mro__ for field in vars(base).items()]
    slots = [getattr(value, name, None) for name, field in fields if isinstance(field, types.MemberDescriptorType)]
    return [*slots, *getattr(value, "__dict__", {}).values()]

"""What a kernel function's signature says: its tensors, their roles, and its compile-time parameters."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.dtypes import DType
from ...base.errors import FusileError, suggest
from ...ir.attributes import literal_text

_ANNOTATION = re.compile(
    r"(?:[\w.]*(list|List|Sequence|tuple)\[)?['\"]?(?:[\w.]+\.)?(Output|Input|InOut)['\"]?(, \.\.\.)?]?"
)


@dataclass(frozen=True)
class Argument:
    name: str
    role: str | None  # The name of a class in `refs`, or None if the annotation is something else.
    is_list: bool
    is_starred: bool


class Declaration:
    def __init__(self, function: Callable[..., None]) -> None:
        declared = inspect.signature(function).parameters.values()
        self.defaults = {each.name: each.default for each in declared if each.kind is each.KEYWORD_ONLY}
        self.arguments = [_argument(each) for each in declared if each.kind is not each.KEYWORD_ONLY]

    def bind_parameters(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every parameter's value, in the form that the IR holds."""
        if not isinstance(given, Mapping):
            raise FusileError(f"parameters must be a dict of names and values, not {given!r}")
        for name in given:
            if name not in self.defaults:
                raise FusileError(f"there is no parameter {name!r}{suggest(str(name), self.defaults)}")
        values = {name: given.get(name, default) for name, default in self.defaults.items()}
        for name, value in values.items():
            if value is inspect.Parameter.empty:
                raise FusileError(f"the parameter {name!r} is missing")
        return {name: _as_literal(value) for name, value in values.items()}


def _argument(declared: inspect.Parameter) -> Argument:
    annotation = declared.annotation
    is_class = isinstance(annotation, type) and not hasattr(annotation, "__origin__")
    match = _ANNOTATION.fullmatch(annotation.__name__ if is_class else str(annotation))
    role = match[2] if match and declared.kind is not declared.VAR_KEYWORD else None
    is_starred = declared.kind is declared.VAR_POSITIONAL
    return Argument(declared.name, role, is_starred or bool(match and match[1]), is_starred)


def _as_literal(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_as_literal, value))
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return DType.of(value)
    plain = value.item() if isinstance(value, np.generic) else value
    literal_text(plain)
    return plain


class Slots:
    """Some arguments with a length for each list among them, which gives every tensor a position and a name."""

    def __init__(
        self, arguments: Sequence[Argument], count: int, lengths: Sequence[int] = (), noun: str = "input"
    ) -> None:
        lists = [each for each in arguments if each.is_list]
        single = len(arguments) - len(lists)
        lengths = [max(count - single, 0)] if len(lists) == 1 else lengths
        names = ", ".join(each.name for each in arguments)
        if len(lengths) != len(lists):
            raise FusileError(f"takes {len(lists)} lists of tensors, so give it one entry for each of {names}")
        if single + sum(lengths) != count:
            raise FusileError(f"takes {'at least ' * bool(lists)}{single} {noun}s ({names}), but got {count}")
        self._arguments, self._lengths = arguments, dict(zip(lists, lengths, strict=True))
        self.lists = tuple(lengths) if len(lists) > 1 else ()
        self.owners = [each for each in arguments for _ in range(self._lengths.get(each, 1))]
        self.names = [
            f"{each.name}[{number}]" if each.is_list else each.name
            for each in arguments
            for number in range(self._lengths.get(each, 1))
        ]

    @staticmethod
    def of_call(arguments: Sequence[Argument], given: Sequence[Any]) -> tuple[Slots, list[Any]]:
        """The slots and the tensors of a call. An op's only list may also be given as separate tensors."""
        nested = [number for number, each in enumerate(arguments) if each.is_list and not each.is_starred]
        fixed = sum(not each.is_starred for each in arguments)
        fits = len(given) == fixed or len(given) > fixed < len(arguments)
        if not fits or not all(isinstance(given[number], list | tuple) for number in nested):
            return Slots(arguments, len(given)), list(given)
        flat = [x for number, entry in enumerate(given) for x in (entry if number in nested else [entry])]
        lengths = [len(given[number]) for number in nested] + [len(given) - fixed] * (fixed < len(arguments))
        return Slots(arguments, len(flat), lengths), flat

    def grouped(self, tensors: Sequence[Any]) -> list[Any]:
        """One entry for each position of the Python function."""
        rest = iter(tensors)
        entries: list[Any] = []
        for each in self._arguments:
            taken = [next(rest) for _ in range(self._lengths.get(each, 1))]
            entries += [taken] if each.is_list and not each.is_starred else taken
        return entries

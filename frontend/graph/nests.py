"""Values in nested tuples, lists and dicts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Nest:
    """The structure without its values. A `kind` of None stands for one value, and NoneType for none."""

    kind: type | None
    parts: tuple[Nest, ...] = ()
    keys: tuple[Any, ...] = ()

    def __str__(self) -> str:
        if self.kind is None or self.kind is type(None):
            return "a value" if self.kind is None else "None"
        if self.kind is dict:
            return f"{{{', '.join(f'{key!r}: {part}' for key, part in zip(self.keys, self.parts, strict=True))}}}"
        return f"({', '.join(map(str, self.parts))}{',' * (len(self.parts) == 1)})"

    def fits(self, other: Nest) -> bool:
        """A list will do for a tuple."""
        return str(self) == str(other)

    def filled(self, values: Iterable[Any]) -> Any:
        remaining = iter(values)
        if self.kind is None or self.kind is type(None):
            return next(remaining) if self.kind is None else None
        parts = [part.filled(remaining) for part in self.parts]
        if self.kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        return self.kind(*parts) if hasattr(self.kind, "_fields") else self.kind(parts)


def flatten(nested: Any) -> tuple[list[Any], Nest]:
    if not isinstance(nested, tuple | list | dict):
        return ([], Nest(type(None))) if nested is None else ([nested], Nest(None))
    keys = tuple(sorted(nested, key=repr)) if isinstance(nested, dict) else ()
    parts = [flatten(part) for part in ([nested[key] for key in keys] if isinstance(nested, dict) else nested)]
    kind = dict if isinstance(nested, dict) else type(nested)
    return [value for values, _ in parts for value in values], Nest(kind, tuple(nest for _, nest in parts), keys)

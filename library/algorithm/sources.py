"""Where elements come from: a tensor, or a function of a coordinate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...base.errors import FusileError
from ...frontend.lang import api as lang

Coordinate = tuple[Any, ...]
Source = lang.Ref | Callable[[Coordinate], Any]


def shape_of(space: lang.Ref | Sequence[lang.Index], user: str) -> tuple[Any, ...]:
    lang.target()  # Outside an op, this is the error to give.
    if isinstance(space, lang.Ref):
        return space.shape
    if not isinstance(space, tuple | list) or not all(map(_is_size, space)):
        raise FusileError(f"{user} takes a tensor or a shape, but got {space!r}")
    return tuple(size if isinstance(size, lang.Scalar) else int(size) for size in space)


def _is_size(size: Any) -> bool:
    if isinstance(size, lang.Scalar):
        return size.dtype.is_integer
    return isinstance(size, int | np.integer)


def extents_of(shape: Sequence[Any]) -> list[Any]:
    """As for `range`, a negative size such as `n - 1` of an empty axis means no elements."""
    return [lang.maximum(size, 0) for size in shape]


def check_shape(tensor: lang.Ref, shape: Sequence[Any], user: str) -> None:
    if tensor.ndim != len(shape) or not all((a == b) is True for a, b in zip(tensor.shape, shape, strict=True)):
        sizes = ", ".join(str(getattr(size, "expr", size)) for size in shape)
        raise FusileError(f"{user} runs over the shape [{sizes}], but the tensor is {tensor.type}")


def as_function(source: Source, shape: Sequence[Any], user: str) -> Callable[[Coordinate], Any]:
    if isinstance(source, lang.Ref):
        check_shape(source, shape, user)
        return lambda index: source[index]
    if not callable(source):
        raise FusileError(f"{user} takes a tensor or a function of one coordinate tuple, but got {source!r}")
    return source

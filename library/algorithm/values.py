"""A user's function gives one number or a tuple of them. These treat both alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...frontend.lang import api as lang

CONSTANT = bool | int | float | np.generic


def parts_of(value: Any, origin: str) -> list[Any]:
    parts = list(value) if isinstance(value, tuple | list) else [value]
    if not parts or not all(isinstance(part, lang.Scalar | CONSTANT) for part in parts):
        raise FusileError(f"{origin} must give a number or a tuple of numbers, but gave {value!r}")
    return parts


def shaped_like(model: Any, parts: Sequence[Any]) -> Any:
    """The inverse of `parts_of`. A named tuple keeps its names."""
    if not isinstance(model, tuple | list):
        return parts[0]
    return type(model)(*parts) if hasattr(model, "_fields") else tuple(parts)


def dtype_of(number: Any) -> DType:
    return number.dtype if isinstance(number, lang.Scalar) else DType.of(np.asarray(number).dtype)


def is_weak(number: Any) -> bool:
    """Whether it is a Python number, or came from one, and so takes the dtype that it meets."""
    return number.weak if isinstance(number, lang.Scalar) else not isinstance(number, np.generic)

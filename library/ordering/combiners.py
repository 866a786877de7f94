"""The ways in which a scan or a scatter can combine two numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang


def _logaddexp(a: Any, b: Any) -> Any:
    gap = lang.select(a == b, 0, -abs(a - b))  # Equal infinities have no difference.
    return lang.maximum(a, b) + lang.log1p(lang.exp(gap))


COMBINERS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "maximum": lang.maximum,
    "minimum": lang.minimum,
    "logaddexp": _logaddexp,
}


def identity_of(combiner: str, dtype: DType) -> Any:
    zero = -0.0 if dtype.is_float else 0  # 0.0 would turn -0.0 into 0.0.
    numbers = {"add": zero, "multiply": 1, "maximum": dtype.lowest, "minimum": dtype.highest, "logaddexp": -math.inf}
    return lang.cast(numbers[combiner], dtype)

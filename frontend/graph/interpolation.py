"""What resizing and sampling share: the weights that blend neighbouring elements."""

from __future__ import annotations

from collections.abc import Collection

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.builder import Scalar
from .elementwise import FLOAT, astype, elementwise, primitive, round, select
from .value import TensorValue

# How many elements on each side of a position have a weight.
SUPPORT = {"nearest": 0, "linear": 1, "cubic": 2}


def check_choice(name: str, given: object, choices: Collection[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise FusileError(f"{name} must be one of {', '.join(choices)}, not {given!r}")


def weight_at(distance: TensorValue, mode: str, cubic_slope: float = -0.75) -> TensorValue:
    """A triangle for "linear", and for "cubic" Keys's kernel, whose slope at a distance of 1 is a free parameter."""

    def cubic(d: Scalar) -> Scalar:
        near = ((cubic_slope + 2) * d - (cubic_slope + 3)) * d * d + 1
        return select(d >= 2, 0, select(d <= 1, near, cubic_slope * (d - 1) * (d - 2) * (d - 2)))

    if mode == "linear":
        return elementwise(lambda d: primitive("maximum")(1 - abs(d), 0), distance, kinds=FLOAT)
    return elementwise(lambda d: cubic(abs(d)), distance, kinds=FLOAT)


def as_floats(x: TensorValue) -> TensorValue:
    """In the type that blending is done in."""
    return astype(
        x, x.dtype.accumulator if x.dtype.is_float else DType.float32 if x.dtype.bits <= 16 else DType.float64
    )


def from_floats(x: TensorValue, dtype: DType) -> TensorValue:
    return astype(x if dtype.is_float else round(x), dtype)

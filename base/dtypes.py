"""Element types and their promotion rules."""

from __future__ import annotations

import builtins
import contextlib
import enum
from functools import cached_property
from typing import Any

import numpy as np

from .errors import FusileError

Number = builtins.bool | int | float


class DType(enum.Enum):
    """An element type. The value is ONNX's number for it, which the native interface uses too."""

    bool = 9
    int8 = 3
    int16 = 5
    int32 = 6
    int64 = 7
    uint8 = 2
    uint16 = 4
    uint32 = 12
    uint64 = 13
    float16 = 10
    bfloat16 = 16
    float32 = 1
    float64 = 11

    def __init__(self, _code: int) -> None:
        name = self._name_
        self.itemsize: int = 2 if name == "bfloat16" else np.dtype(name).itemsize
        self.bits: int = 1 if name == "bool" else 8 * self.itemsize
        self.is_float = "float" in name
        self.is_signed = name.startswith("int")
        self.is_unsigned = name.startswith("uint")
        self.is_integer = self.is_signed or self.is_unsigned

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is not DType.bfloat16:
            return np.dtype(self.name)
        import ml_dtypes  # It takes longer to import than all the rest of a warm start.

        return np.dtype(ml_dtypes.bfloat16)

    def __repr__(self) -> str:
        return f"DType.{self.name}"

    def __str__(self) -> str:
        return self.name

    @staticmethod
    def of(spelling: Any) -> DType:
        """The DType for a DType, a NumPy dtype or a name."""
        if isinstance(spelling, DType):
            return spelling
        try:
            if spelling is not None:
                return _BY_NUMPY[np.dtype(spelling).newbyteorder("=")]
        except (TypeError, KeyError):
            _BY_NUMPY[DType.bfloat16.numpy] = DType.bfloat16
            with contextlib.suppress(TypeError, KeyError):
                return _BY_NUMPY[np.dtype(spelling).newbyteorder("=")]
        raise FusileError(f"{spelling!r} is not a supported dtype; use one of {', '.join(map(str, DType))}")

    @property
    def accumulator(self) -> DType:
        """The type that arithmetic is done in: float32 for the 16-bit floats."""
        return DType.float32 if self.is_float and self.bits == 16 else self

    @property
    def signless(self) -> DType:
        """The type as scalar IR holds it: integers are signed there, and ops carry the sign."""
        return DType[self.name.removeprefix("u")]

    @property
    def lowest(self) -> Number:
        if self is DType.bool:
            return False
        return -np.inf if self.is_float else int(np.iinfo(self.numpy).min)

    @property
    def highest(self) -> Number:
        if self is DType.bool:
            return True
        return np.inf if self.is_float else int(np.iinfo(self.numpy).max)

    def coerce(self, number: Number) -> Number:
        """A Python number as this type holds it. Floats round; an integer must fit."""
        if self is DType.bool:
            return builtins.bool(number)
        if self.is_float:
            with np.errstate(over="ignore"):
                return float(np.float64(number).astype(self.numpy))
        if not self.lowest <= number <= self.highest:
            raise FusileError(f"{number} does not fit in {self}; cast the other operand to a wider type")
        return int(number)


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype is not DType.bfloat16}  # That one joins when it is met.


def integer_type(bits: int, *, signed: builtins.bool = True) -> DType:
    return DType[f"{'' if signed else 'u'}int{bits}"]


def promote(first: DType, second: DType) -> DType:
    """The array API standard's result type for two operands."""
    if first is second:
        return first
    if first.is_float and second.is_float:
        return DType.float32 if first.bits == second.bits else max(first, second, key=lambda dtype: dtype.bits)
    if first.is_integer and second.is_integer:
        if first.is_signed == second.is_signed:
            return max(first, second, key=lambda dtype: dtype.bits)
        signed, unsigned = (first, second) if first.is_signed else (second, first)
        if unsigned.bits < 64:
            return integer_type(max(signed.bits, 2 * unsigned.bits))
    raise FusileError(f"{first} and {second} have no common type; cast one operand with astype")

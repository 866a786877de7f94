"""Unsigned integers that are in the same order as the elements of any dtype."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType, integer_type
from ...frontend.lang import api as lang


def key_type(dtype: DType) -> DType:
    return integer_type(8 * dtype.itemsize, signed=False)


def key_of(element: Any) -> Any:
    """All NaNs get the largest key, and both zeros one key."""
    unsigned = key_type(element.dtype)
    if element.dtype is DType.bool or element.dtype.is_unsigned:
        return element.astype(unsigned)
    bits, sign = element.bitcast(unsigned), 1 << (unsigned.bits - 1)
    if element.dtype.is_signed:
        return bits ^ sign
    size = bits & (sign - 1)
    return lang.select(element != element, unsigned.highest, lang.select(bits == size, sign + size, sign - size))

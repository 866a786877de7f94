"""Offsets, which cut packed rows into sequences or groups."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import Dim, minimum
from .primitives import as_tensor, require
from .value import TensorValue


def as_offsets(offsets: Any, rows: Dim) -> TensorValue:
    """Their elements are checked by the kernel that reads them."""
    tensor = as_tensor(offsets)
    if tensor.ndim != 1 or tensor.dtype not in (DType.int32, DType.int64):
        raise FusileError(f"offsets must be a vector of int32 or int64, but it is {tensor.type}")
    require(minimum(rows, 1) + 1, "<=", tensor.size, "{} offsets are too few for {} rows", tensor.size, rows)
    return tensor

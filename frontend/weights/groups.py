"""Weights that another tool has quantized in groups, as GPTQ and AWQ do."""

from __future__ import annotations

import numpy as np

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.encodings import Encoding, grouped_blocks
from ...base.errors import FusileError

_CODES = {4: (0, 15), 8: (-128, 127)}


def blocks_of_groups(codes: Array, scales: Array, zero_points: Array, bits: int) -> tuple[Array, Encoding]:
    if not isinstance(bits, int | np.integer) or bits not in _CODES:
        raise FusileError(f"bits must be 4 or 8, not {bits!r}")
    has_rows = codes.ndim == scales.ndim > 0 and codes.shape[:-1] == scales.shape[:-1] and scales.shape[-1]
    if not has_rows or codes.shape[-1] % scales.shape[-1]:
        raise FusileError(f"scales {list(scales.shape)} do not cut the rows of codes {list(codes.shape)} into groups")
    if not DType.of(scales.dtype).is_float:
        raise FusileError(f"the scales must be floats, not {scales.dtype}")
    if not (abs(scales.astype(np.float64)) <= np.finfo(np.float32).max).all():
        raise FusileError("the scales must be finite in float32")
    _check_range("codes", codes, *_CODES[bits])
    _check_range("zero points", zero_points, -(2**15), 2**15 - 1)
    encoding = Encoding.named(f"int{bits}_g{codes.shape[-1] // scales.shape[-1]}")
    columns = (np.broadcast_to(each, scales.shape).reshape(-1, 1) for each in (scales, zero_points))
    blocks = grouped_blocks(bits, codes.reshape(-1, encoding.block_size), *columns)
    return blocks.reshape(*codes.shape[:-1], encoding.bytes_for(codes.shape[-1])), encoding


def _check_range(what: str, numbers: Array, low: int, high: int) -> None:
    if not DType.of(numbers.dtype).is_integer:
        raise FusileError(f"the {what} must be integers, not {numbers.dtype}")
    if numbers.size and not low <= int(numbers.min()) <= int(numbers.max()) <= high:
        raise FusileError(f"the {what} must be from {low} to {high}, but span {numbers.min()} to {numbers.max()}")

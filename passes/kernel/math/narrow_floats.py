"""Conversions to and from float16 and bfloat16 in integer code, where LLVM would call helpers that may not exist."""

from __future__ import annotations

from ....base.dtypes import DType
from ....base.target import Target
from ....ir.builder import Scalar
from .basics import number_bits, select

_NARROW = (DType.float16, DType.bfloat16)
_REBIAS = (127 - 15) << 23  # From float16's exponent field to float32's.


def is_native_cast(source: DType, result: DType, target: Target) -> bool:
    if {source, result} == {DType.float16, DType.float32}:
        return target.converts_float16
    if (source, result) == (DType.float32, DType.bfloat16):
        return target.is_gpu
    return source not in _NARROW and result not in _NARROW


def convert(x: Scalar, dtype: DType, target: Target) -> Scalar:
    """`x.astype(dtype)`, with one rounding, in casts that the target has."""
    if x.dtype is dtype or is_native_cast(x.dtype, dtype, target):
        return x.astype(dtype)
    if x.dtype in _NARROW:
        if x.dtype is DType.bfloat16:
            single = (x.bitcast(DType.uint16).astype(DType.uint32) << 16).bitcast(DType.float32)
        else:
            single = x.astype(DType.float32) if target.converts_float16 else _from_float16(x)
        return convert(single, dtype, target)
    if x.dtype is not DType.float32:
        return convert(x.astype(DType.float32) if x.dtype.bits <= 16 else _rounded_to_odd(x), dtype, target)
    return _to_bfloat16(x) if dtype is DType.bfloat16 else _to_float16(x)


def _rounded_to_odd(x: Scalar) -> Scalar:
    """A float32 that rounds to 16 bits as `x` itself would."""
    if x.dtype.is_integer and x.dtype.bits == 64:  # So that the step through float64 is exact.
        x = select(abs(x.astype(DType.float64)) < 2.0**53, x, ((x | ((x & 0x7FF) + 0x7FF)) >> 11) << 11)
    wide = x.astype(DType.float64)
    single = wide.astype(DType.float32)
    back = single.astype(DType.float64)
    truncated = single.bitcast(DType.uint32) - (abs(back) > abs(wide)).astype(DType.uint32)
    return (truncated | (back != wide).astype(DType.uint32)).bitcast(DType.float32)


def _drop_bits(bits: Scalar, count: int) -> Scalar:
    """Shift right, rounding to nearest and halves to even."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count


def _to_bfloat16(x: Scalar) -> Scalar:
    bits = x.bitcast(DType.uint32)
    return select(x != x, (bits >> 16) | 0x40, _drop_bits(bits, 16)).astype(DType.uint16).bitcast(DType.bfloat16)


def _to_float16(x: Scalar) -> Scalar:
    size = abs(x)
    # Adding 0.5 leaves a subnormal result, already rounded, in the low bits.
    subnormal = (size + 0.5).bitcast(DType.uint32) - number_bits(0.5, DType.float32)
    finite = select(size < 2.0**-14, subnormal, _drop_bits(size.bitcast(DType.uint32) - _REBIAS, 13))
    magnitude = select(x != x, 0x7E00, select(size >= 65520.0, 0x7C00, finite))
    return (magnitude | ((x.bitcast(DType.uint32) >> 16) & 0x8000)).astype(DType.uint16).bitcast(DType.float16)


def _from_float16(x: Scalar) -> Scalar:
    bits = x.bitcast(DType.uint16).astype(DType.uint32)
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.astype(DType.int32).astype(DType.float32) * 2.0**-24).bitcast(DType.uint32)
    normal = (magnitude << 13) + _REBIAS
    widened = select(magnitude < 0x400, subnormal, select(magnitude >= 0x7C00, normal + _REBIAS, normal))
    return (widened | ((bits & 0x8000) << 16)).bitcast(DType.float32)

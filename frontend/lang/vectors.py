"""Functions of explicit vectors that decide which instructions run."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir import kernel
from ...ir.builder import Scalar
from .functions import lanes, target
from .state import builder


def regroup(vector: Scalar, dtype: DType) -> Scalar:
    """A vector's bits as lanes of another width, lowest bits first: 16 lanes of uint8 give 4 of int32."""
    dtype = DType.of(dtype)
    _check_vector("regroup", vector)
    count, rest = divmod(vector.lanes * vector.dtype.bits, dtype.bits)
    if rest or count < 2 or DType.bool in (vector.dtype, dtype):
        raise FusileError(f"{vector.lanes} lanes of {vector.dtype} do not make a vector of {dtype}")
    lanes(count)
    if count == vector.lanes:
        return vector.bitcast(dtype)
    return builder().pure(kernel.RegroupOp, [vector.ssa], dtype, count)


def dot_pairs(a: Scalar, b: Scalar) -> Scalar:
    """Integer dot products of two int16 vectors: lane `i` is `a[2i] * b[2i] + a[2i + 1] * b[2i + 1]`, as an int32."""
    _check_vector("dot_pairs", a)
    _check_vector("dot_pairs", b)
    if not (a.dtype is b.dtype is DType.int16 and a.lanes == b.lanes):
        given = " and ".join(f"{each.lanes} lanes of {each.dtype}" for each in (a, b))
        raise FusileError(f"dot_pairs takes two int16 vectors of one length, but got {given}")
    into = builder()
    if _fills_x86_register(a):
        return into.pure(kernel.DotPairsOp, [a.ssa, b.ssa], DType.int32, a.lanes // 2)
    products = a.astype(DType.int32) * b.astype(DType.int32)
    return into.shuffle(products, range(0, a.lanes, 2)) + into.shuffle(products, range(1, a.lanes, 2))


def hold(vector: Scalar) -> Scalar:
    """The same vector, as it is. On x86 it keeps LLVM from reordering or narrowing the work around this point."""
    _check_vector("hold", vector)
    if not _fills_x86_register(vector):
        return vector
    return builder().pure(kernel.HoldOp, [vector.ssa], vector.dtype, vector.lanes)


def _fills_x86_register(vector: Scalar) -> bool:
    machine = target()
    widest = machine.vector_bytes if "avx512bw" in machine.features else min(machine.vector_bytes, 32)
    return machine.is_x86 and vector.dtype is not DType.bool and 16 <= vector.lanes * vector.dtype.itemsize <= widest


def _check_vector(function: str, value: Any) -> None:
    if not isinstance(value, Scalar) or value.lanes == 1:
        raise FusileError(f"{function} takes explicit vectors, such as x[i + lang.lanes(16)], but got {value!r}")

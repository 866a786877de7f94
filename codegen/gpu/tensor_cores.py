"""`ldmatrix`, `stmatrix` and `mma`. To LLVM, a pair of 16-bit floats is a word, and a pair of sums is two floats."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...base.dtypes import DType
from ...ir import kernel
from ...ir.attributes import scalar_of
from ..llvm import I32, VOID, Value, ir, native_type, value_type
from .shared_memory import SHARED_POINTER

if TYPE_CHECKING:
    from .threads import ThreadFunction


def load_matrices(function: ThreadFunction, op: kernel.LoadMatricesOp, *_: Value) -> list[Value]:
    emit, access = function.emit, function.access_of(op)
    row = emit.addrspacecast(access.address(access.offset), SHARED_POINTER)
    name = f"ldmatrix.sync.aligned.m8n8.x4{'.trans' if op.transposed else ''}.b16.p3"
    words = function.nvvm(name, ir.LiteralStructType([I32] * 4), row)
    return [emit.bitcast(emit.extract_value(words, number), value_type(access.dtype, 2)) for number in range(4)]


def store_matrices(function: ThreadFunction, op: kernel.StoreMatricesOp, *operands: Value) -> list[Value]:
    emit, access = function.emit, function.access_of(op)
    row = emit.addrspacecast(access.address(access.offset), SHARED_POINTER)
    name = f"stmatrix.sync.aligned.m8n8.x4{'.trans' if op.transposed else ''}.b16.p3"
    function.nvvm(name, VOID, row, *(emit.bitcast(pair, I32) for pair in operands[-4:]))
    return []


def mma(function: ThreadFunction, op: kernel.MmaOp, *pairs: Value) -> list[Value]:
    emit, (dtype, _) = function.emit, scalar_of(op.operands[0])
    suffix, word = ("bf16", I32) if dtype is DType.bfloat16 else ("f32.f32", native_type(dtype, 2))
    factors = [emit.bitcast(pair, word) for pair in pairs[:6]]
    sums = [emit.extract_element(pair, I32(lane)) for pair in pairs[6:] for lane in range(2)]
    floats = function.nvvm(
        f"mma.m16n8k16.row.col.{suffix}", ir.LiteralStructType([ir.FloatType()] * 4), *factors, *sums
    )
    results = list(pairs[6:])
    for number in range(4):
        which, lane = divmod(number, 2)
        results[which] = emit.insert_element(results[which], emit.extract_value(floats, number), I32(lane))
    return results

"""`wgmma` and `setmaxnreg`.

A matrix in registers is a local, from which each instruction loads and to which it stores. Once LLVM has turned that
into registers, no code is left of it. The fence and the wait take the matrices too, which keeps their other uses out
of the stretch in which the tensor cores have them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.ir import SSAValue

from ...base.dtypes import DType
from ...ir import kernel
from ...ir.attributes import type_of
from ..llvm import I32, I64, VOID, Value, ir

if TYPE_CHECKING:
    from .threads import ThreadFunction

_TYPES = {str(DType.float16): "f16", str(DType.bfloat16): "bf16"}
_SWIZZLES = {0: 0, 128: 1, 64: 2, 32: 3}


class _Register(NamedTuple):
    address: Value
    type: Any


def _registers(function: ThreadFunction, matrix: SSAValue) -> list[_Register]:
    """In the instruction's order: for each 8 columns, the upper pair and then the lower."""
    is_sums, pairs = type_of(matrix).dtype is DType.float32, kernel.columns_of(matrix) // 8
    word, per_pair = (ir.FloatType(), 2) if is_sums else (I32, 1)
    return [
        _Register(function.emit.at(function.values[matrix], (half * pairs + pair) * per_pair + lane, word), word)
        for pair in range(pairs)
        for half in range(2)
        for lane in range(per_pair)
    ]


def _updating(
    function: ThreadFunction, registers: Sequence[_Register], text: str, constraints: str = "", *others: Value
) -> None:
    """In `text`, the registers are the first operands, and the others follow twice as many."""
    emit = function.emit
    kinds = [*("=r" if each.type == I32 else "=f" for each in registers), *map(str, range(len(registers))), constraints]
    before = [emit.load(each.address, typ=each.type, align=4) for each in registers]
    result = ir.LiteralStructType([each.type for each in registers]) if registers else VOID
    after = function.asm(text, ",".join(filter(None, kinds)), *before, *others, result=result)
    for number, each in enumerate(registers):
        emit.store(emit.extract_value(after, number), each.address, align=4)


def _descriptor(function: ThreadFunction, op: kernel.DescriptorOp, address: Value) -> list[Value]:
    """Addresses and strides count 16 bytes. In a cluster, the address's high bits tell the block, and are left out."""
    emit = function.emit
    fixed = op.leading.data >> 4 << 16 | op.stride.data >> 4 << 32 | _SWIZZLES[op.swizzle.data] << 62
    start = emit.lshr(emit.and_(function.in_shared(address), I32(2**18 - 1)), I32(4))
    return [emit.or_(emit.zext(start, I64), I64(fixed))]


def _wgmma(function: ThreadFunction, op: kernel.WgmmaOp, _: Value, a: Value, b: Value, adds: Value) -> None:
    sums, name = _registers(function, op.sums), _TYPES[op.dtype.data]
    if op.part is None:
        left, kinds, orders = [a], "l", [op.a_across, op.b_across]
    else:
        words = _registers(function, op.a)[4 * op.part.data :][:4]
        left, kinds, orders = [function.emit.load(x.address, typ=I32, align=4) for x in words], "r,r,r,r", [op.b_across]

    def operands(first: int, count: int) -> str:
        listed = ", ".join(f"${first + number}" for number in range(count))
        return f"{{{listed}}}" if count > 1 else listed

    first = 2 * len(sums)
    factors = [operands(first, len(left)), operands(first + len(left), 1), operands(first + len(left) + 1, 1)]
    options = ["1", "1", *(str(int(flag is not None)) for flag in orders)]  # Neither factor is negated.
    opcode = f"wgmma.mma_async.sync.aligned.m64n{2 * len(sums)}k16.f32.{name}.{name}"
    text = f"{opcode} {', '.join([operands(0, len(sums)), *factors, *options])};"
    _updating(function, sums, text, f"{kinds},l,b", *left, b, adds)


def _with_matrices(function: ThreadFunction, matrices: Sequence[SSAValue], text: str) -> None:
    _updating(function, [each for matrix in dict.fromkeys(matrices) for each in _registers(function, matrix)], text)


def _fence(function: ThreadFunction, op: kernel.WgmmaFenceOp, *_: Value) -> None:
    _with_matrices(function, op.matrices, "wgmma.fence.sync.aligned;")


def _commit(function: ThreadFunction, _: kernel.CommitWgmmaOp) -> None:
    function.asm("wgmma.commit_group.sync.aligned;")


def _wait(function: ThreadFunction, op: kernel.WaitForWgmmaOp, *_: Value) -> None:
    _with_matrices(function, op.matrices, f"wgmma.wait_group.sync.aligned {op.pending.data};")


def _set_registers(function: ThreadFunction, op: kernel.SetRegistersOp) -> None:
    function.asm(f"setmaxnreg.{'dec' if op.more is None else 'inc'}.sync.aligned.u32 {op.count.data};")


WARPGROUP_RULES: dict[Any, Any] = {
    kernel.DescriptorOp: _descriptor,
    kernel.WgmmaOp: _wgmma,
    kernel.WgmmaFenceOp: _fence,
    kernel.CommitWgmmaOp: _commit,
    kernel.WaitForWgmmaOp: _wait,
    kernel.SetRegistersOp: _set_registers,
}

"""Intrinsics and inline assembly."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import kernel
from ..ir.attributes import scalar_of
from .llvm import POINTER, VOID, Emitter, Value, ir, native_type, value_type


def emit_escape(emit: Emitter, op: kernel.EscapeOp, operands: Sequence[Value]) -> list[Value]:
    pointers = op.get("pointers") or ()
    arguments = [
        emit.inttoptr(value, POINTER) if number in pointers else emit.bitcast(value, native_type(*scalar_of(operand)))
        for number, (operand, value) in enumerate(zip(op.operands, operands, strict=True))
    ]
    types = [native_type(*scalar_of(result)) for result in op.results]
    returned = VOID if not types else types[0] if len(types) == 1 else ir.LiteralStructType(types)
    if isinstance(op, kernel.AsmOp):
        marker = "" if op.effects is None else "sideeffect "
        callee = f"asm {marker}{_quoted(op.template.data)}, {_quoted(op.constraints.data)}"
    else:
        callee = f"@{_quoted(op.get('callee'))}"
    call = emit.call_spelled(callee, returned, arguments)
    parts = [call] if len(types) == 1 else [emit.extract_value(call, number) for number in range(len(types))]
    return [emit.bitcast(part, value_type(*scalar_of(result))) for part, result in zip(parts, op.results, strict=True)]


def _quoted(text: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in text.encode())
    return f'"{"".join(plain)}"'

"""Conversions between types."""

from __future__ import annotations

from ..native.values import Value, join
from .floats import ROUNDING
from .formats import decode, element_of, finish, round_to, unpack
from .integers import INTEGERS, clamp
from .op import Op
from .table import opcode

_INTEGERS = f"u8|s8|{INTEGERS}"
_FLOATS = "f16|f32|f64"
_TO_WHOLE = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_WHOLE = "|".join(_TO_WHOLE)


def _from_integer(op: Op, value: Value, element: str) -> Value:
    is_negative, magnitude = value < 0, abs(value).bits().to("u64")
    # The bits that a large number loses still count as being there, which is all that rounding asks of them.
    is_large = magnitude >= 1 << 61
    significand = is_large.select(magnitude >> 3 | (magnitude & 7).min(1), magnitude)
    bits = round_to(op, element, is_negative, significand, is_large.select(3, 0))
    return finish(op, decode(bits, element), element, False) if "sat" in op else bits


def _to_integer(value: Value, source: str, target: str) -> Value:
    is_wide = source == "f64" or target.endswith("64")
    return value.is_nan().select(1 << int(target[1:]) - 1 if is_wide else 0, value.to(target))


@opcode("cvt", f"sat? {_INTEGERS} {_INTEGERS}", f"{ROUNDING}|{_WHOLE} ftz? sat? {_INTEGERS} {_FLOATS}")
@opcode("cvt", f"{ROUNDING}|{_WHOLE}? ftz? sat? {_FLOATS} {_FLOATS}", "f32 bf16", "rn|rz relu? satfinite? f16|bf16 f32")
@opcode("cvt", f"{ROUNDING}|{_WHOLE}? ftz? bf16 bf16|{_FLOATS}|{_INTEGERS}", sm=90)
def convert(op: Op) -> Value:
    target, source = op.types
    if source[0] in "su":
        value = op.read(1, source)
        if target[0] not in "su":
            return _from_integer(op, value, target)
        return clamp(value, target) if "sat" in op else value.to(target)
    (value,) = unpack(op.read(1, source), source, "ftz" in op and source == "f32")
    if mode := op.which(_WHOLE):
        value = value.intrinsic(_TO_WHOLE[mode])
    if target[0] in "su":
        return _to_integer(value, source, target)
    return finish(op, value, target, "ftz" in op and target == "f32")


@opcode("cvt", "rna satfinite? tf32 f32")
@opcode("cvt", "rn|rz relu? satfinite? tf32 f32", sm=90)
def convert_to_tf32(op: Op) -> Value:
    return finish(op, op.read(1).view("f32"), "tf32", False).to("u32") << 13


@opcode("cvt", "rn|rz relu? satfinite? f16x2|bf16x2 f32")
@opcode("cvt", "rn satfinite relu? e4m3x2|e5m2x2 f32|f16x2", "rn relu? f16x2 e4m3x2|e5m2x2", sm=89)
def convert_pair(op: Op) -> Value:
    target, source = op.types
    pair = [op.read(2, source), op.read(1, source)] if source == "f32" else [op.read(1, source)]
    values = [value for bits in pair for value in unpack(bits, source, False)]
    return join([finish(op, value, element_of(target), False) for value in values])


@opcode("cvt", "pack sat u16|s16 s32", "pack sat u8|s8 s32 b32")
def pack(op: Op) -> Value:
    pair = join([clamp(op.read(2, "s32"), op.type), clamp(op.read(1, "s32"), op.type)])
    return pair if pair.width == 32 else join([pair, op.read(3, "u16")])

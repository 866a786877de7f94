"""Integer arithmetic."""

from __future__ import annotations

from ..core.state import CARRY
from ..native.values import Value, join
from .op import Op
from .table import opcode

INTEGERS = "u16|s16|u32|s32|u64|s64"
_WORDS = "u32|s32|u64|s64"


def doubled(value: Value) -> Value:
    return value.to(f"{value.type[0]}{2 * value.width}")


def clamp(value: Value, type_: str) -> Value:
    """The nearest value of another integer type."""
    width, is_signed = int(type_[1:]), type_[0] == "s"
    lowest, highest = -(1 << width - 1) if is_signed else 0, (1 << width - is_signed) - 1
    return value.to("s128").max(lowest).min(highest).to(type_)


def product(op: Op) -> Value:
    a, b = op.read(1), op.read(2)
    if op.name.endswith("24"):
        whole = doubled(a << 8 >> 8) * doubled(b << 8 >> 8)
        return (whole >> 16 if "hi" in op else whole).to(op.type)
    if "lo" in op:
        return a * b
    whole = doubled(a) * doubled(b)
    return whole if "wide" in op else (whole >> a.width).to(op.type)


def add(op: Op, a: Value, b: Value) -> Value:
    """a + b or a - b, with the saturation and the carries that the instruction asks for."""
    combine = Value.__sub__ if op.name.startswith("sub") else Value.__add__
    if "sat" in op:
        return clamp(combine(doubled(a), doubled(b)), a.type)
    if "cc" not in op and not op.name.endswith("c"):
        return combine(a, b)
    total = combine(doubled(a.bits()), doubled(b.bits()))
    if op.name.endswith("c"):
        total = combine(total, op.register(CARRY).load().to(total.type) & 1)
    if "cc" in op:
        op.register(CARRY).store((total >> a.width).to("u64") & 1)
    return total.to(a.type)


@opcode("add sub", INTEGERS, "sat s32", f"cc {_WORDS}")
@opcode("addc subc", f"cc? {_WORDS}")
def add_or_subtract(op: Op) -> Value:
    return add(op, op.read(1), op.read(2))


opcode("mul", f"lo|hi {INTEGERS}", "wide u16|s16|u32|s32")(product)
opcode("mul24", "lo|hi u32|s32")(product)


@opcode("mad", f"lo|hi {INTEGERS}", "wide u16|s16|u32|s32", "hi sat s32", f"lo|hi cc {_WORDS}")
@opcode("madc", f"lo|hi cc? {_WORDS}")
@opcode("mad24", "lo|hi u32|s32", "hi sat s32")
def multiply_add(op: Op) -> Value:
    term = product(op)
    return add(op, term, op.read(3, term.type))


@opcode("div rem", INTEGERS)
def divide(op: Op) -> Value:
    """PTX leaves division by zero to the machine. Here it gives all ones."""
    a, b = op.read(1), op.read(2)
    negates = b.equals(-1) if op.type[0] == "s" else op.constant(0, "u1")
    quotient = negates.select(-a, a / (b.equals(0) | negates).select(1, b))
    return b.equals(0).select(-1, quotient if op.name == "div" else a - quotient * b)


@opcode("abs neg", "s16|s32|s64")
def sign(op: Op) -> Value:
    return abs(op.read(1)) if op.name == "abs" else -op.read(1)


def _combine(op: Op, a: Value, b: Value) -> Value:
    result = {"add": Value.__add__, "min": Value.min, "max": Value.max}[op.name](a, b)
    return result.max(0) if "relu" in op else result


@opcode("min max", INTEGERS)
@opcode("min max", "relu s32", sm=90)
def extreme(op: Op) -> Value:
    return _combine(op, op.read(1), op.read(2))


@opcode("add", "u16x2|s16x2", sm=90)
@opcode("min max", "u16x2", "relu? s16x2", sm=90)
def on_halves(op: Op) -> Value:
    pairs = zip(op.read(1).split(op.type[:3]), op.read(2).split(op.type[:3]), strict=True)
    return join([_combine(op, a, b) for a, b in pairs])


@opcode("sad", INTEGERS)
def sum_of_absolute_difference(op: Op) -> Value:
    a, b = op.read(1), op.read(2)
    return op.read(3) + a.max(b) - a.min(b)


@opcode("dp4a", "u32|s32 u32|s32")
@opcode("dp2a", "lo|hi u32|s32 u32|s32")
def dot_product(op: Op) -> Value:
    left = op.read(1).split(op.types[0][0] + ("8" if op.name == "dp4a" else "16"))
    right = op.read(2).split(op.types[1][0] + "8")[2 if "hi" in op else 0 :]
    return sum((a.to("u32") * b.to("u32") for a, b in zip(left, right, strict=False)), op.read(3, "u32"))


@opcode("vabsdiff4", "u32|s32 u32|s32 u32|s32 add?")
def absolute_differences_of_bytes(op: Op) -> Value:
    left, right = (op.read(index).split(op.types[index][0] + "8") for index in (1, 2))
    differences, start = [abs(a.to("s32") - b.to("s32")) for a, b in zip(left, right, strict=True)], op.read(3)
    return sum(differences, start) if "add" in op else join([each.to("u8") for each in differences])

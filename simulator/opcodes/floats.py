"""Float arithmetic. The approximate instructions give the correctly rounded result, which is within their bounds."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from ..native.values import Value, join
from .formats import FORMATS, element_of, elements, finish, flush, unpack
from .op import Op
from .table import Meaning, opcode

ROUNDING = "rn|rz|rm|rp"
F16, BF16 = "f16|f16x2", "bf16|bf16x2"
_HOST_ROUNDING = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}  # As llvm.set.rounding numbers them.


def in_rounding_mode(op: Op, function: Callable[..., Value], arguments: tuple[Value, ...]) -> Value:
    mode = op.which("rz|rm|rp")
    if not mode:
        return function(op, *arguments)

    def pinned(value: Value) -> Value:
        """LLVM would move arithmetic across a change of mode, but not across a volatile access."""
        op.field("data").store(value, volatile=True)
        return op.field("data").load(value.type, volatile=True)

    op.code.do(f"call void @llvm.set.rounding(i32 {_HOST_ROUNDING[mode]})")
    result = pinned(function(op, *map(pinned, arguments)))
    op.code.do(f"call void @llvm.set.rounding(i32 {_HOST_ROUNDING['rn']})")
    return result


def elementwise(function: Callable[..., Value]) -> Meaning:
    """A meaning from a function of the instruction and of one element of each operand."""
    count = len(inspect.signature(function).parameters) - 1

    def meaning(op: Op) -> Value:
        operands = [unpack(op.read(index + 1), op.type, "ftz" in op) for index in range(count)]
        results = [in_rounding_mode(op, function, arguments) for arguments in zip(*operands, strict=True)]
        return join([finish(op, result, element_of(op.type), "ftz" in op) for result in results])

    return meaning


@opcode("add sub mul", f"{ROUNDING}? ftz? sat? f32", f"{ROUNDING}? f64", f"rn? ftz? sat? {F16}")
@opcode("add sub mul", f"rn? {BF16}", sm=90)
@opcode("add sub mul", f"{ROUNDING}? ftz? f32x2", sm=100)
@elementwise
def arithmetic(op: Op, a: Value, b: Value) -> Value:
    return a + b if op.name == "add" else a - b if op.name == "sub" else a * b


@opcode("fma mad", f"{ROUNDING} ftz? sat? f32", f"{ROUNDING} f64")
@opcode("fma", f"rn ftz? sat|relu? {F16}")
@opcode("fma", f"{ROUNDING} ftz? f32x2", sm=100)
@elementwise
def fused_multiply_add(op: Op, a: Value, b: Value, c: Value) -> Value:
    return a.intrinsic("fma", b, c)


@opcode("fma", f"rn relu? {BF16}")
@elementwise
def fused_multiply_add_to_odd(op: Op, a: Value, b: Value, c: Value) -> Value:
    """The sum may not fit an f64. Making an inexact one odd keeps it off the ties of the second rounding."""
    product = a * b
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    bits = total.bits()
    odd = ((error > 0) ^ (total > 0)).select(bits - 1, bits) | 1
    return (abs(error) > 0).select(odd.view("f64"), total)


@opcode("div", f"{ROUNDING}|approx|full ftz? f32", f"{ROUNDING} f64")
@elementwise
def divide(op: Op, a: Value, b: Value) -> Value:
    if "approx" in op:  # It multiplies by a reciprocal that has no subnormals.
        b = (abs(b) > 2.0**126).select(b * float("inf"), b)
    return a / b


@opcode("rcp", f"{ROUNDING}|approx ftz? f32", f"{ROUNDING} f64", "approx ftz f64")
@elementwise
def reciprocal(op: Op, a: Value) -> Value:
    return a.like(1) / a


@opcode("sqrt", f"{ROUNDING}|approx ftz? f32", f"{ROUNDING} f64")
@elementwise
def square_root(op: Op, a: Value) -> Value:
    return a.intrinsic("sqrt")


@opcode("rsqrt", "approx ftz? f32|f64")
@elementwise
def reciprocal_square_root(op: Op, a: Value) -> Value:
    return op.constant(1, "f64") / a.to("f64").intrinsic("sqrt")


@opcode("sin cos lg2 ex2", "approx ftz? f32")
@opcode("tanh", f"approx f32|{F16}")
@opcode("ex2", f"approx {F16}")
@opcode("tanh", f"approx {BF16}", sm=90)
@opcode("ex2", f"approx ftz {BF16}", sm=90)
@elementwise
def transcendental(op: Op, a: Value) -> Value:
    return a.to("f64").intrinsic({"lg2": "log2", "ex2": "exp2"}.get(op.name, op.name))


@opcode("min max", f"ftz? NaN? f32|{F16}", f"NaN? {BF16}", "f64")
@opcode("min max", f"ftz? NaN? xorsign abs f32|{F16}", f"NaN? xorsign abs {BF16}", sm=86)
@elementwise
def extreme(op: Op, a: Value, b: Value) -> Value:
    """-0 is less than 0, and a NaN loses unless the instruction says NaN."""
    signs = (a.bits() ^ b.bits()).view(a.type)
    if "abs" in op:
        a, b = abs(a), abs(b)
    tie = a.bits() | b.bits() if op.name == "min" else a.bits() & b.bits()
    result = a.equals(b).select(tie.view(a.type), a.min(b) if op.name == "min" else a.max(b))
    result = a.is_nan().select(a, result) if "NaN" in op else b.is_nan().select(a, result)
    return result.intrinsic("copysign", signs) if "xorsign" in op else result


@opcode("abs neg", f"ftz? f32|{F16}", f"f64|{BF16}")
def sign(op: Op) -> Value:
    parts = [flush(each, element_of(op.type)) if "ftz" in op else each for each in elements(op.read(1), op.type)]
    bit = 1 << parts[0].width - 1
    return join([each & ~bit if op.name == "abs" else each ^ bit for each in parts])


@opcode("copysign", "f32|f64")
def copy_sign(op: Op) -> Value:
    return op.read(2).view(op.type).intrinsic("copysign", op.read(1).view(op.type))


@opcode("testp", "finite|infinite|number|notanumber|normal|subnormal f32|f64")
def classify(op: Op) -> Value:
    width, fraction_bits, _, largest = FORMATS[op.type]
    magnitude = op.read(1) & (1 << width - 1) - 1
    is_subnormal = (magnitude > 0) & (magnitude < 1 << fraction_bits)
    tests = {
        "finite": magnitude <= largest,
        "infinite": magnitude.equals(largest + 1),
        "number": magnitude <= largest + 1,
        "notanumber": magnitude > largest + 1,
        "normal": (magnitude <= largest) & ~is_subnormal,  # PTX counts zero as normal.
        "subnormal": is_subnormal,
    }
    return tests[op.which("|".join(tests))]

"""One rule for each scalar op. All of them work on vectors too."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects import arith, math, vector
from xdsl.ir import Operation

from ..base.dtypes import DType
from ..ir import kernel
from ..ir import scalar_ops as own
from ..ir.attributes import scalar_of
from ..ir.builder.core import constant_of
from ..ir.scalar_table import spelling_of
from .llvm import I32, Emitter, Value, element_of, filled, ir, lanes_of, native_type, value_type, vector_of

Rule = Callable[..., Value]  # (emitter, op, *operands)

_RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def _instruction(name: str) -> Rule:
    return lambda emit, _, *operands: getattr(emit, name)(*operands)


def _intrinsic(name: str) -> Rule:
    return lambda emit, _, *operands: emit.intrinsic(name, operands)


def _constant(_: Emitter, op: arith.ConstantOp) -> Value:
    dtype, _lanes = scalar_of(op.result)
    number = constant_of(op.result)
    if dtype.accumulator is not dtype:
        number = np.array(number, dtype.numpy).view(np.int16).item()
    return ir.Constant(value_type(dtype), bool(number) if dtype is DType.bool else number)


def _compare(emit: Emitter, op: Operation, left: Value, right: Value) -> Value:
    predicate = spelling_of(op).predicate or ""
    if scalar_of(op.operands[0])[0].is_float:
        compare = emit.fcmp_ordered if predicate[0] == "o" else emit.fcmp_unordered
    else:
        compare = emit.icmp_unsigned if predicate[0] == "u" else emit.icmp_signed
    return compare(_RELATIONS[predicate[-2:]], left, right)


def _extreme(name: str, relation: str, merge: str) -> Rule:
    """x86's instruction gives its second operand for NaN and for two zeros, so both orders of it are merged.

    That is a chain half as long as LLVM's own, which is what a reduction waits for.
    """

    def rule(emit: Emitter, _: Operation, a: Value, b: Value) -> Value:
        has_constant = isinstance(a, ir.Constant) or isinstance(b, ir.Constant)
        if has_constant or lanes_of(a) == 1 or not emit.module.triple.startswith("x86_64"):
            return emit.intrinsic(name, [a, b])
        bits = vector_of(ir.IntType(32 if element_of(a.type) == ir.FloatType() else 64), lanes_of(a))
        orders = [emit.bitcast(emit.select(emit.fcmp_ordered(relation, x, y), x, y), bits) for x, y in ((a, b), (b, a))]
        merged = getattr(emit, merge)(*orders)
        if merge == "and_":  # Unlike `or`, it can turn NaN into a number.
            merged = emit.or_(merged, emit.sext(emit.fcmp_unordered("uno", a, b), bits))
        return emit.bitcast(merged, a.type)

    return rule


def _division(name: str) -> Rule:
    """The hardware traps on a divisor of 0, and on the lowest number over -1, so both are divided by 1."""

    def rule(emit: Emitter, _: Operation, numerator: Value, divisor: Value) -> Value:
        zero, one = filled(divisor.type, 0), filled(divisor.type, 1)
        by_zero = special = emit.icmp_signed("==", divisor, zero)
        if name[0] == "s":
            by_minus_one = emit.icmp_signed("==", divisor, filled(divisor.type, -1))
            special = emit.or_(by_zero, by_minus_one)
            numerator = emit.select(by_minus_one, emit.sub(zero, numerator), numerator)
        return emit.select(by_zero, zero, getattr(emit, name)(numerator, emit.select(special, one, divisor)))

    return rule


def _shift(name: str) -> Rule:
    def rule(emit: Emitter, op: Operation, value: Value, count: Value) -> Value:
        width, shift = element_of(value.type).width, getattr(emit, name)
        if constant_of(op.operands[1]) in range(width):
            return shift(value, count)
        if name == "ashr":
            return shift(value, emit.intrinsic("umin", [count, filled(count.type, width - 1)]))
        in_range = emit.icmp_unsigned("<", count, filled(count.type, width))
        # NVPTX takes `in_range ? value << count : 0` for its own clamping shift, which sees only 32 bits of the count.
        return shift(
            emit.select(in_range, value, filled(value.type, 0)), emit.and_(count, filled(count.type, width - 1))
        )

    return rule


def _cast(emit: Emitter, op: own.CastOp, value: Value) -> Value:
    source, target, lanes = op.source.data, op.target.data, lanes_of(value)
    result, half = value_type(target, lanes), vector_of(ir.HalfType(), lanes)
    if source is DType.float16:
        return emit.fpext(emit.bitcast(value, half), result)
    if target in (DType.float16, DType.bfloat16):
        return emit.bitcast(emit.fptrunc(value, native_type(target, lanes)), result)
    if target is DType.bool:
        return (emit.fcmp_unordered if source.is_float else emit.icmp_signed)("!=", value, filled(value.type, 0))
    if source.is_float and target.is_float:
        return (emit.fpext if target.bits > source.bits else emit.fptrunc)(value, result)
    if source.is_float:
        return _saturating_cast(emit, value, target, result)
    if target.is_float:
        return (emit.sitofp if source.is_signed else emit.uitofp)(value, result)
    return (emit.trunc if target.bits <= source.bits else emit.sext if source.is_signed else emit.zext)(value, result)


def _saturating_cast(emit: Emitter, value: Value, target: DType, result: Any) -> Value:
    """LLVM's own saturating casts are done one lane at a time on x86."""
    converted = (emit.fptosi if target.is_signed else emit.fptoui)(value, result)
    for relation, limit in (("<=", target.lowest), (">=", target.highest)):
        beyond = emit.fcmp_ordered(relation, value, filled(value.type, float(limit)))
        converted = emit.select(beyond, filled(result, limit), converted)
    return emit.select(emit.fcmp_unordered("!=", value, value), filled(result, 0), converted)


def _shuffle(emit: Emitter, op: vector.ShuffleOp, first: Value, second: Value) -> Value:
    numbers = list(op.mask.get_values())
    return emit.shuffle_vector(first, second, ir.VectorType(I32, len(numbers))(numbers))


def _bitcast(emit: Emitter, op: Operation, value: Value) -> Value:
    return emit.bitcast(value, value_type(*scalar_of(op.results[0])))


def _hold(emit: Emitter, _: Operation, value: Value) -> Value:
    held = emit.call_spelled('asm "", "=v,0"', value.type, [value])
    held.attributes.add("readnone")  # So that equal ones merge.
    return held


def _dot_pairs(emit: Emitter, op: kernel.DotPairsOp, left: Value, right: Value) -> Value:
    name = {8: "sse2.pmadd.wd", 16: "avx2.pmadd.wd", 32: "avx512.pmaddw.d.512"}[lanes_of(left)]
    return emit.external(f"llvm.x86.{name}", value_type(*scalar_of(op.result)), [left, right])


RULES: dict[type[Operation], Rule] = {
    arith.ConstantOp: _constant,
    arith.AddfOp: _instruction("fadd"),
    arith.SubfOp: _instruction("fsub"),
    arith.MulfOp: _instruction("fmul"),
    arith.DivfOp: _instruction("fdiv"),
    arith.NegfOp: _instruction("fneg"),
    arith.AddiOp: _instruction("add"),
    arith.SubiOp: _instruction("sub"),
    arith.MuliOp: _instruction("mul"),
    arith.AndIOp: _instruction("and_"),
    arith.OrIOp: _instruction("or_"),
    arith.XOrIOp: _instruction("xor"),
    arith.SelectOp: _instruction("select"),
    arith.MaximumfOp: _extreme("maximum", ">", "and_"),
    arith.MinimumfOp: _extreme("minimum", "<", "or_"),
    arith.MaxSIOp: _intrinsic("smax"),
    arith.MinSIOp: _intrinsic("smin"),
    arith.MaxUIOp: _intrinsic("umax"),
    arith.MinUIOp: _intrinsic("umin"),
    arith.CmpfOp: _compare,
    arith.CmpiOp: _compare,
    arith.BitcastOp: _bitcast,
    kernel.RegroupOp: _bitcast,
    kernel.HoldOp: _hold,
    kernel.DotPairsOp: _dot_pairs,
    math.AbsFOp: _intrinsic("fabs"),
    math.AbsIOp: lambda emit, _, value: emit.intrinsic("abs", [value, ir.IntType(1)(0)]),
    math.CopySignOp: _intrinsic("copysign"),
    math.FloorOp: _intrinsic("floor"),
    math.CeilOp: _intrinsic("ceil"),
    math.TruncOp: _intrinsic("trunc"),
    math.RoundEvenOp: _intrinsic("roundeven"),
    math.SqrtOp: _intrinsic("sqrt"),
    math.FmaOp: _intrinsic("fmuladd"),  # `llvm.fma` would call the C library on a CPU without the instruction.
    vector.BroadcastOp: lambda emit, op, value: emit.splat(value, scalar_of(op.results[0])[1]),
    vector.ExtractOp: lambda emit, op, value: emit.extract_element(value, I32(op.static_position.get_values()[0])),
    vector.ShuffleOp: _shuffle,
    own.DivSIOp: _division("sdiv"),
    own.DivUIOp: _division("udiv"),
    own.RemSIOp: _division("srem"),
    own.RemUIOp: _division("urem"),
    own.RemFOp: _instruction("frem"),
    own.ShLIOp: _shift("shl"),
    own.ShRSIOp: _shift("ashr"),
    own.ShRUIOp: _shift("lshr"),
    own.CastOp: _cast,
    own.CompareOp: _compare,
    own.BlendOp: _instruction("select"),
    own.AnyOp: lambda emit, _, mask: emit.intrinsic("vector.reduce.or", [mask], ir.IntType(1)),
}

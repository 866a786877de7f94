"""Float instructions, against exact fractions and NumPy."""

import itertools
import math
import operator
from fractions import Fraction
from functools import partial

import numpy as np

from .case import Case, scalar, uniform
from .integers import RELATIONS, clamp
from .numbers import FLOATS, dtype, element, flushed, rounded

MODES = ["rn", "rz", "rm", "rp"]
NARROW = ["f16", "f16x2", "bf16", "bf16x2"]


def root(a):
    """Near enough that it rounds as the square root does."""
    scaled = int(a * 4**1200)
    whole = math.isqrt(scaled)
    return Fraction(2 * whole + (whole * whole != scaled), 2**1201)


ARITHMETIC = {
    "add": (2, operator.add, operator.add),
    "sub": (2, operator.sub, operator.sub),
    "mul": (2, operator.mul, operator.mul),
    "fma": (
        3,
        lambda a, b, c: a * b + c,
        lambda a, b, c: (0 if np.isfinite([a, b]).all() and np.isinf(c) else a * b) + c,
    ),
    "div": (2, operator.truediv, operator.truediv),
    "rcp": (1, lambda a: 1 / a, lambda a: 1 / a),
    "sqrt": (1, root, np.sqrt),
}


def exactly(name, type_, mode, *operands):
    """Fractions have no infinities, NaNs or signed zeros, so NumPy supplies those."""
    _, exact, special = ARITHMETIC[name]
    try:
        result = exact(*map(Fraction, operands))
    except (ArithmeticError, ValueError):
        result = 0
    if result:
        return rounded(result, type_, mode)
    with np.errstate(all="ignore"):
        operands = list(map(np.float64, operands))
        if mode == "rm" and name in ("add", "sub", "fma"):  # A sum of zero is negative if it is rounded down.
            return -special(-operands[0], *operands[1:-1], -operands[-1])
        return special(*operands)


def with_modifiers(opcode, function, source, target):
    def modified(*operands):
        result = function(
            *(flushed(each, source) if ".ftz" in opcode and source in FLOATS else each for each in operands)
        )
        if ".sat." in opcode:
            result = min(result, 1.0) if result > 0 else 0.0
        if ".relu" in opcode and result <= 0:
            result = 0.0
        return flushed(result, target) if ".ftz" in opcode else result

    return modified


def floating(opcode, count, function, **options):
    type_ = opcode.rpartition(".")[2]
    scalar(
        opcode, type_, f"{type_} " * count, with_modifiers(opcode, function, element(type_), element(type_)), **options
    )


def arithmetic(opcode, **options):
    (name, mode, *_), type_ = opcode.split("."), opcode.rpartition(".")[2]
    name = "fma" if name == "mad" else name
    floating(opcode, ARITHMETIC[name][0], partial(exactly, name, type_, mode if mode in MODES else "rn"), **options)


def extreme(choose, keeps_nan, a, b):
    numbers = [each for each in (a, b) if not math.isnan(each)]
    return math.nan if len(numbers) < 1 + keeps_nan else choose(numbers, key=lambda x: (x, math.copysign(1, x)))


def relations(a, b):
    has_nan = math.isnan(a) or math.isnan(b)
    ordered = [not has_nan and holds(a, b) for holds in RELATIONS.values()]
    return [*ordered, *(has_nan or each for each in ordered), not has_nan, has_nan]


def quietly(function):
    return np.errstate(all="ignore")(lambda *operands: float(function(*map(np.float64, operands))))


for name, mode, type_ in itertools.product(ARITHMETIC, MODES, ["f32", "f64"]):
    arithmetic(f"{name}.{mode}.{type_}")
for name in ARITHMETIC:
    arithmetic(f"{name}.rn.ftz.f32")
for name, type_ in itertools.product(["add", "sub", "mul", "fma"], NARROW):
    arithmetic(f"{name}.rn.{type_}", capability=90 if type_[0] == "b" and name != "fma" else 80)
for opcode in (
    "add.f32",
    "mad.rn.f32",
    "add.rn.sat.f32",
    "fma.rn.sat.f32",
    "mul.rn.ftz.f16",
    "add.rn.sat.f16x2",
    "fma.rn.relu.f16",
    "fma.rn.relu.bf16x2",
):
    arithmetic(opcode)
for name in ("add", "mul", "fma"):
    arithmetic(f"{name}.rn.f32x2", capability=100)
# The product is a tie, and the addend is too small for an f64 to notice.
scalar(
    "fma.rn.bf16 of a tie",
    "bf16",
    "bf16 bf16 bf16",
    partial(exactly, "fma", "bf16", "rn"),
    "fma.rn.bf16 %y0, %x0, %x1, %x2;",
    values={0: uniform(1.5, 1.5), 1: uniform(1, 1.3), 2: uniform(-1e-30, 1e-30)},
)

for type_ in ["f32", "f64", *NARROW]:
    floating(f"abs.{type_}", 1, abs)
    floating(f"neg.{type_}", 1, operator.neg)
    for choose in (min, max):
        floating(f"{choose.__name__}.{type_}", 2, partial(extreme, choose, False))
        if type_ != "f64":
            floating(f"{choose.__name__}.NaN.{type_}", 2, partial(extreme, choose, True))
floating("neg.ftz.f32", 1, operator.neg)
floating("max.ftz.f32", 2, partial(extreme, max, False))
floating(
    "min.xorsign.abs.f32",
    2,
    lambda a, b: math.copysign(extreme(min, False, abs(a), abs(b)), math.copysign(1, a) * math.copysign(1, b)),
    capability=86,
)

NAMES = [*RELATIONS, *(f"{name}u" for name in RELATIONS), "num", "nan"]
for type_ in ("f32", "f64", "f16", "bf16"):
    body = "".join(f"setp.{name}.{type_} %y{index}, %x0, %x1;" for index, name in enumerate(NAMES))
    scalar(
        f"setp.{type_}",
        "pred " * len(NAMES),
        f"{type_} {type_}",
        relations,
        body,
        capability=90 if type_ == "bf16" else 80,
    )
Case("setp.f16x2", "setp.lt.f16x2 %y0|%y1, %x0, %x1;", ["pred"] * 2, ["f16x2"] * 2, lambda a, b: (a < b).T)
scalar("setp.eq.ftz.f32", "pred", "f32 f32", lambda a, b: flushed(a, "f32") == flushed(b, "f32"))
scalar("set.le.f16x2.f16x2", "f16x2", "f16x2 f16x2", lambda a, b: float(a <= b))
scalar("set.gt.u32.f16x2", "s16x2", "f16x2 f16x2", lambda a, b: -(a > b))
scalar("slct.b32.f32", "b32", "b32 b32 f32", lambda a, b, c: a if c >= 0 else b)
for type_ in ("f32", "f64"):
    floating(f"copysign.{type_}", 2, lambda a, b: math.copysign(b, a))
    scalar(f"testp.finite.{type_}", "pred", type_, math.isfinite)
    scalar(f"testp.infinite.{type_}", "pred", type_, math.isinf)
    scalar(f"testp.notanumber.{type_}", "pred", type_, math.isnan)
    scalar(f"testp.subnormal.{type_}", "pred", type_, lambda a, t=type_: a != 0 and flushed(a, t) == 0)

# The tolerances are the bounds that PTX gives for a GPU.
TINY = 2.0**-148
for opcode, function, options in [
    ("sin.approx.f32", np.sin, {"atol": 2**-20.5, "values": {0: uniform(-np.pi, np.pi)}}),
    ("cos.approx.f32", np.cos, {"atol": 2**-20.5, "values": {0: uniform(-np.pi, np.pi)}}),
    ("lg2.approx.f32", np.log2, {"atol": 2**-22, "rtol": 2**-22}),
    ("ex2.approx.f32", np.exp2, {"rtol": 2**-22, "atol": TINY}),
    ("ex2.approx.ftz.f32", np.exp2, {"rtol": 2**-22}),
    ("tanh.approx.f32", np.tanh, {"rtol": 2**-11}),
    ("rcp.approx.f32", np.reciprocal, {"rtol": 2**-23, "atol": TINY}),
    ("rcp.approx.ftz.f32", np.reciprocal, {"rtol": 2**-23}),
    ("sqrt.approx.f32", np.sqrt, {"rtol": 2**-22}),
    ("rsqrt.approx.f32", lambda a: 1 / np.sqrt(a), {"rtol": 2**-22}),
    ("rsqrt.approx.f64", lambda a: 1 / np.sqrt(a), {"rtol": 2**-22}),
    ("rcp.approx.ftz.f64", np.reciprocal, {"rtol": 2**-19}),
    ("ex2.approx.f16x2", np.exp2, {"rtol": 2**-9.9, "atol": 2**-24}),
    ("tanh.approx.f16", np.tanh, {"atol": 2**-10}),
    ("tanh.approx.bf16x2", np.tanh, {"atol": 2**-8, "capability": 90}),
    ("ex2.approx.ftz.bf16", np.exp2, {"rtol": 2**-7, "capability": 90}),
]:
    floating(opcode, 1, quietly(function), **options)
floating("div.full.f32", 2, quietly(np.divide), rtol=2**-22, atol=TINY)
floating("div.approx.f32", 2, quietly(np.divide), rtol=2**-22, atol=TINY, values={1: uniform(-100, 100)})

TO_WHOLE = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def to_integer(mode, target, source, a):
    if math.isnan(a):
        return 2 ** (int(target[1:]) - 1) if "64" in target + source else 0
    return clamp(int(np.clip(TO_WHOLE[mode](a), -(2.0**65), 2.0**65)), target)


def conversion(opcode, function=None, **options):
    mode, (*_, target, source) = opcode.split(".")[1], opcode.split(".")
    function = function or partial(rounded, type_=target, mode=mode if mode in MODES else "rn")
    scalar(opcode, target, source, with_modifiers(opcode, function, source, target), **options)


for mode in MODES:
    for types in ("f32.f64", "f16.f64", "f16.f32", "f32.s32", "f32.u64", "f64.s64", "f64.u64", "f16.s32"):
        conversion(f"cvt.{mode}.{types}")
    conversion(f"cvt.{mode}.bf16.f32", capability=80 if mode in ("rn", "rz") else 90)
for types in ("f32.u32", "f32.s64", "f32.s16", "f32.u8", "f64.s32", "f64.u32", "f16.u16", "f16.u64"):
    conversion(f"cvt.rn.{types}")
for opcode in (
    "f32.f16",
    "f64.f16",
    "f64.f32",
    "f32.bf16",
    "ftz.f64.f32",
    "sat.f32.f32",
    "rn.ftz.f32.f64",
    "rn.relu.f16.f32",
    "rn.sat.f32.s32",
):
    conversion(f"cvt.{opcode}")
for opcode in ("rn.bf16.f64", "rn.bf16.s64", "rn.bf16.f16", "f64.bf16"):
    conversion(f"cvt.{opcode}", capability=90)
for mode, whole in TO_WHOLE.items():
    for type_ in ("f16", "f32", "f64"):
        conversion(f"cvt.{mode}.{type_}.{type_}", whole)
    for target, source in [("s32", "f32"), ("u64", "f64")]:
        scalar(f"cvt.{mode}.{target}.{source}", target, source, partial(to_integer, mode, target, source))
for target, source in [
    ("u32", "f32"),
    ("s64", "f32"),
    ("u64", "f32"),
    ("s16", "f32"),
    ("u16", "f16"),
    ("s32", "f16"),
    ("s32", "f64"),
    ("u32", "f64"),
    ("s64", "f64"),
]:
    scalar(f"cvt.rzi.{target}.{source}", target, source, partial(to_integer, "rzi", target, source))
scalar("cvt.rzi.s32.bf16", "s32", "bf16", partial(to_integer, "rzi", "s32", "bf16"), capability=90)
scalar("cvt.rzi.s8.f32", "s16", "f32", partial(to_integer, "rzi", "s8", "f32"))
scalar(
    "cvt.rna.tf32.f32",
    "f32",
    "f32",
    partial(rounded, type_="f32", mode="rna", fraction_bits=10),
    values={0: uniform(-9, 9)},
)
scalar("cvt.rn.satfinite.f16.f32", "f16", "f32", lambda a: np.clip(a, -65504, 65504))
for type_ in ("f16x2", "bf16x2"):  # NumPy does the rounding.
    Case(
        f"cvt.rn.{type_}.f32",
        f"cvt.rn.{type_}.f32 %y0, %x0, %x1;",
        [type_],
        ["f32"] * 2,
        lambda a, b: [np.hstack([b, a])],
    )
for type_, largest in (("e4m3x2", 448), ("e5m2x2", 57344)):
    opcode = f"cvt.rn.satfinite.{type_}.f32"
    Case(
        opcode,
        f"{opcode} %y0, %x0, %x1;",
        [type_],
        ["f32"] * 2,
        lambda a, b, m=largest: [np.hstack([b, a]).clip(-m, m)],
        89,
    )
    every_value = {0: lambda rng, size, t=type_: np.arange(size).astype(np.uint8).view(dtype(t)).astype(np.float32)}
    scalar(f"cvt.rn.f16x2.{type_}", "f16x2", type_, float, capability=89, values=every_value)

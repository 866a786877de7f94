"""PTX's types, their awkward values, and exact rounding."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

FLOATS = {
    "f64": np.float64,
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


def element(type_):
    return type_.removesuffix("x2")


def count(type_):
    return 2 if type_.endswith("x2") else 1


def dtype(type_):
    name = element(type_)
    if name in FLOATS:
        return np.dtype(FLOATS[name])
    return np.dtype(np.uint8 if name == "pred" else f"{'int' if name[0] == 's' else 'uint'}{name[1:]}")


def width(type_):
    return 8 * dtype(type_).itemsize * count(type_)


def from_bits(bits, type_):
    """A row of elements for each word."""
    elements = bits.astype(f"uint{width(type_)}").view(dtype(type_)).reshape(len(bits), -1)
    with np.errstate(invalid="ignore"):
        return elements.astype(np.float64) if element(type_) in FLOATS else elements


def to_bits(values, type_):
    """Integers wrap."""
    if element(type_) in FLOATS:
        with np.errstate(over="ignore", invalid="ignore"):
            elements = np.array(values, np.float64).astype(dtype(type_))
    else:
        size = 8 * dtype(type_).itemsize
        elements = np.array([int(each) % 2**size for each in np.array(values, object).flat], f"uint{size}")
    return elements.reshape(-1).view(f"uint{width(type_)}").astype(np.uint64)


def edges(type_):
    """Thirteen values."""
    if element(type_) in FLOATS:
        info = ml_dtypes.finfo(dtype(type_))
        tiny, normal, eps, largest = map(float, (info.smallest_subnormal, info.smallest_normal, info.eps, info.max))
        return [
            0.0,
            -0.0,
            1.0,
            -1 - eps,
            eps / 2,
            2.5,
            -1.5,
            -tiny,
            normal * 0.75,
            largest,
            math.inf,
            -math.inf,
            math.nan,
        ]
    size = 8 * dtype(type_).itemsize
    return [
        0,
        1,
        2,
        7,
        size - 1,
        size,
        size + 1,
        255,
        -1,
        -2,
        2 ** (size - 1),
        2 ** (size - 1) - 1,
        2 ** (size - 1) + 1,
    ]


def random_values(rng, type_, size):
    if element(type_) in FLOATS:
        return list(rng.standard_normal(size) * 2.0 ** rng.choice([-20, -7, 0, 0, 0, 3, 7, 15, 31, 63], size))
    bits = 8 * dtype(type_).itemsize
    return [
        int(word) >> 64 - int(kept)
        for word, kept in zip(
            rng.integers(0, 2**64, size, np.uint64), rng.choice([5, bits // 2, bits, bits], size), strict=True
        )
    ]


def rounded(value, type_, mode="rn", fraction_bits=None):
    """A float or a Fraction, rounded to a type."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    info, exact = ml_dtypes.finfo(dtype(type_)), Fraction(value)
    power = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    power -= abs(exact) < Fraction(2) ** power
    step = Fraction(2) ** (max(power, info.minexp) - (fraction_bits or info.nmant))
    sign = 1 if exact > 0 else -1
    ways = {
        "rn": round,
        "rz": math.trunc,
        "rm": math.floor,
        "rp": math.ceil,
        "rna": lambda x: math.trunc(x + Fraction(sign, 2)),
    }
    magnitude = abs(ways[mode](exact / step) * step)
    if magnitude > float(info.max):
        magnitude = info.max if mode in ("rz", "rm" if sign > 0 else "rp") else math.inf
    return sign * float(magnitude)


def flushed(value, type_):
    return math.copysign(0, value) if abs(value) < float(ml_dtypes.finfo(dtype(type_)).smallest_normal) else value

"""Float formats: getting values out of their bits, and rounding them back in. Narrow floats are computed as f64."""

from __future__ import annotations

from typing import NamedTuple

from ..core.rounding import DOWN, NEAREST_AWAY, NEAREST_EVEN, UP, round_magnitude
from ..native.values import Value
from .op import Op


class Format(NamedTuple):
    width: int
    fraction_bits: int
    bias: int
    largest: int  # The bits of the largest finite number.


FORMATS = {
    "f64": Format(64, 52, 1023, 0x7FEFFFFFFFFFFFFF),
    "f32": Format(32, 23, 127, 0x7F7FFFFF),
    "tf32": Format(19, 10, 127, 0x3FBFF),
    "f16": Format(16, 10, 15, 0x7BFF),
    "bf16": Format(16, 7, 127, 0x7F7F),
    "e4m3": Format(8, 3, 7, 0x7E),
    "e5m2": Format(8, 2, 15, 0x7B),
}


def element_of(type_: str) -> str:
    return type_.removesuffix("x2")


def elements(bits: Value, type_: str) -> list[Value]:
    """The bits of each element of a type that may be a pair."""
    return bits.split(f"u{bits.width // 2}") if type_.endswith("x2") else [bits]


def flush(bits: Value, element: str) -> Value:
    """A subnormal number becomes a zero of its sign."""
    sign = 1 << bits.width - 1
    return (bits & ~sign < 1 << FORMATS[element].fraction_bits).select(bits & sign, bits)


def decode(bits: Value, element: str) -> Value:
    if element in ("f32", "f64"):
        return bits.view(element)
    if element == "bf16":
        return (bits.to("u32") << 16).view("f32").to("f64")
    width, fraction_bits, bias, largest = FORMATS[element]
    magnitude = bits.to("u64") & (1 << width - 1) - 1
    value = (magnitude << 52 - fraction_bits).view("f64") * 2.0 ** (1023 - bias)
    is_infinite = magnitude.equals(-1 if element == "e4m3" else largest + 1)
    value = (magnitude <= largest).select(value, is_infinite.select(value.like(float("inf")), float("nan")))
    return (bits >> width - 1).to("u1").select(-value, value)


def round_to(op: Op, element: str, is_negative: Value, significand: Value, exponent: Value) -> Value:
    """The bits of ±significand * 2**exponent, rounded as the instruction says."""
    width, fraction_bits, bias, largest = FORMATS[element]
    directions = {"rz": (DOWN, DOWN), "rm": (UP, DOWN), "rp": (DOWN, UP), "rna": (NEAREST_AWAY, NEAREST_AWAY)}
    direction = is_negative.select(*directions.get(op.which("|".join(directions)), (NEAREST_EVEN, NEAREST_EVEN)))
    magnitude = op.call(round_magnitude, significand, exponent, fraction_bits, bias, direction)
    overflow = largest if "satfinite" in op else direction.equals(DOWN).select(largest, largest + 1)
    return (magnitude.min(overflow) | is_negative.to("u64") << width - 1).to(f"u{width}")


def encode(op: Op, value: Value, element: str) -> Value:
    """Round a value to a format. Below f64, every NaN becomes the one that a GPU makes."""
    width, _, _, largest = FORMATS[element]
    if element == "f64":
        return value.to("f64").bits()
    if value.type == element:
        bits = value.bits()
    else:
        wide = value.to("f64").bits()
        field, fraction = wide >> 52 & 0x7FF, wide & (1 << 52) - 1
        is_negative = wide.to("s64") < 0
        bits = round_to(
            op, element, is_negative, field.equals(0).select(fraction, fraction | 1 << 52), field.max(1) - 1075
        )
        if "satfinite" not in op:
            bits = field.equals(0x7FF).select(bits & 1 << width - 1 | largest + 1, bits)
    return value.is_nan().select((1 << width - 1) - 1, bits)


def unpack(bits: Value, type_: str, flushes: bool) -> list[Value]:
    element = element_of(type_)
    return [decode(flush(each, element) if flushes else each, element) for each in elements(bits, type_)]


def finish(op: Op, value: Value, element: str, flushes: bool) -> Value:
    """The bits of a result, with the instruction's `sat` or `relu`."""
    if "sat" in op:
        value = (value > 0).select(value.min(1), 0)
    if "relu" in op:
        value = (value <= 0).select(0, value)
    bits = encode(op, value, element)
    return flush(bits, element) if flushes else bits

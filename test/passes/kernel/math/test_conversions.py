"""Casts between all dtypes, against exact arithmetic on Python's fractions."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from fusile import DType, Graph, InferenceSession, ops
from fusile.base.target import named_target
from fusile.codegen.machine import host_target
from support import graph_of, interpreted, load, outputs, random_array

TARGETS = [host_target(), *([named_target("x86-64")] if host_target().is_x86 else [])]
on_every_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)


def assert_same_bits(actual, expected, label=""):
    """Any NaN stands for any other."""
    assert actual.dtype == expected.dtype
    bits = f"u{actual.itemsize}"
    with np.errstate(invalid="ignore"):
        wrong = (actual.view(bits) != expected.view(bits)) & ~((actual != actual) & (expected != expected))
    assert not wrong.any(), f"{label}: at {np.flatnonzero(wrong)[:5]}, {actual[wrong][:5]} != {expected[wrong][:5]}"


def nearest_float(number, dtype):
    if number == 0 or not math.isfinite(number):
        return float(number)
    info, size = ml_dtypes.finfo(dtype.numpy), abs(Fraction(number))
    binade = size.numerator.bit_length() - size.denominator.bit_length()  # The denominator is a power of two.
    ulp = Fraction(2) ** (max(binade, info.minexp) - info.nmant)
    rounded = round(size / ulp) * ulp
    return math.copysign(math.inf if rounded > float(info.max) else rounded, number)


def exact_cast(number, dtype):
    if dtype is DType.bool:
        return number != 0
    if dtype.is_float:
        return nearest_float(number, dtype)
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(max(dtype.lowest, min(number, dtype.highest)))
    return (number - dtype.lowest) % 2**dtype.bits + dtype.lowest


def hard_values(dtype):
    """The ends of every type's range, and numbers that two roundings in a row get wrong."""
    if dtype is DType.bool:
        return np.array([False, True])
    ends = [2**bits for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63, 64)] + [65504, 65520]
    halves = [
        2**top + odd * 2 ** (top - kept) for top in (14, 30, 62, 63) for kept in (8, 11, 24, 53) for odd in (1, 3)
    ]
    whole = [sign * (int(size) + step) for size in ends + halves for step in (-1, 0, 1) for sign in (1, -1)]
    if dtype.is_integer:
        fitting = [number for number in whole if dtype.lowest <= number <= dtype.highest]
        return np.concatenate([np.array(fitting, dtype.numpy), random_array(50, dtype)])
    sizes = [0.0, 0.5, 0.999, 1.5, 2.5, 127.9, 255.5, 1e-8, 1e-40, 1e-310, 3.4e38, 1e300, math.inf, math.nan]
    with np.errstate(all="ignore"):
        values = np.array([*whole, *sizes, *(-size for size in sizes)], np.float64).astype(dtype.numpy)
        return np.concatenate([values, np.nextafter(values, np.zeros_like(values))])


def every_cast(*tensors):
    return [ops.astype(x, dtype) for x in tensors for dtype in DType]


def assert_every_cast(results, arrays):
    results = iter(results)
    for array in arrays:
        numbers = (array.astype(np.float64) if DType.of(array.dtype).is_float else array).tolist()
        for dtype in DType:
            expected = np.array([exact_cast(number, dtype) for number in numbers], dtype.numpy)
            assert_same_bits(next(results), expected, f"{array.dtype} to {dtype}")


@on_every_target
def test_every_cast(target):
    arrays = [hard_values(dtype) for dtype in DType]
    assert_every_cast(outputs(load(graph_of(every_cast, *arrays), target=target), *arrays), arrays)


def test_every_cast_in_the_interpreter():
    arrays = [hard_values(dtype) for dtype in DType]
    assert_every_cast(interpreted(graph_of(every_cast, *arrays), *arrays), arrays)


def test_every_cast_of_a_constant():
    arrays = [hard_values(dtype) for dtype in DType]
    assert_every_cast(
        outputs(InferenceSession().load(Graph("casts", lambda: every_cast(*map(ops.constant, arrays))))), arrays
    )


@on_every_target
@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16], ids=str)
def test_all_16_bit_floats_and_the_halves_between_them(dtype, target):
    every = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    infinity = int(np.array(np.inf, dtype.numpy).view(np.uint16))
    steps = every[: infinity + 1].astype(np.float64)
    steps[-1] = 2 * steps[-2] - steps[-3]
    below = np.arange(infinity, dtype=np.uint16)

    def around_halves(wide):
        half = ((steps[:-1] + steps[1:]) / 2).astype(wide)
        sizes = np.concatenate([steps[:-1].astype(wide), np.nextafter(half, 0), half, np.nextafter(half, np.inf)])
        # A NaN whose payload is only in the bits that are dropped, and one with every bit set.
        nans = np.array([np.array(np.inf, wide).view(f"i{half.itemsize}") + 1, -1], f"i{half.itemsize}").view(wide)
        return np.concatenate([sizes, -sizes, nans])

    def forward(narrow, single, double):
        return narrow.astype(DType.float32), narrow.astype(DType.float64), single.astype(dtype), double.astype(dtype)

    arrays = every, around_halves(np.float32), around_halves(np.float64)
    single, double, *narrowed = outputs(load(graph_of(forward, *arrays), target=target), *arrays)
    with np.errstate(invalid="ignore"):
        assert_same_bits(single, every.astype(np.float32))
        assert_same_bits(double, every.astype(np.float64))
    bits = np.concatenate([below, below, below + (below & 1), below + 1])
    for actual in narrowed:
        assert_same_bits(actual, np.concatenate([bits, bits | 0x8000, np.full(2, 0x7FFF, np.uint16)]).view(dtype.numpy))

"""The error bounds in docs/numerics.md. Run this file with `pytest -s` to see the measured errors."""

import functools
import math

import mpmath
import numpy as np
import pytest

from fusile import DType, Graph, InferenceSession, TensorType, ops
from fusile.base.target import named_target
from fusile.codegen.machine import host_target
from support import load, outputs, run

COUNT = 10_000
TARGETS = ["host", "x86-64"] if host_target().is_x86 else ["host"]


def wide_erf(x):
    """Taylor's series with only positive terms, which `test_the_references_agree_with_mpmath` checks."""
    x = np.clip(x, -7, 7)
    term = total = x
    for n in range(1, 170):
        term = term * (2 * x * x) / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) * 2 / np.sqrt(4 * np.arctan(x.dtype.type(1)))


# The reference, and the bound in ulp for both float32 and float64.
FUNCTIONS = {
    "sqrt": (np.sqrt, 0.501),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5),
    "exp": (np.exp, 1.5),
    "expm1": (np.expm1, 2.5),
    "log": (np.log, 1.5),
    "log1p": (np.log1p, 2),
    "log2": (np.log2, 2.5),
    "log10": (np.log10, 2.5),
    "sin": (np.sin, 2.5),
    "cos": (np.cos, 2.5),
    "tan": (np.tan, 4),
    "asin": (np.arcsin, 3.5),
    "acos": (np.arccos, 3.5),
    "atan": (np.arctan, 2.5),
    "sinh": (np.sinh, 3),
    "cosh": (np.cosh, 3),
    "tanh": (np.tanh, 3),
    "asinh": (np.arcsinh, 3),
    "acosh": (np.arccosh, 3),
    "atanh": (np.arctanh, 3),
    "erf": (wide_erf, 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 3),
    "softplus": (lambda x: np.logaddexp(x, 0), 3),
    "atan2": (np.arctan2, 3),
    "pow": (np.power, 2),
}
BINARY = ("atan2", "pow")


@functools.cache
def model_of(dtype, target):
    """Every function, each over inputs of its own."""
    sizes = [name for name in FUNCTIONS for _ in range(2 if name in BINARY else 1)]

    def forward(*inputs):
        return [getattr(ops, name)(*[x for x in inputs if x.shape == (name,)]) for name in FUNCTIONS]

    graph = Graph("math", forward, [TensorType(dtype, [size]) for size in sizes])
    return load(graph, verify=False) if target == "host" else load(graph, target=named_target(target)), sizes


def compute(name, target, *arguments):
    dtype, given = arguments[0].dtype, iter(arguments)
    model, sizes = model_of(DType.of(dtype), target)
    inputs = [next(given) if size == name else np.zeros(0, dtype) for size in sizes]
    return outputs(model, *inputs)[list(FUNCTIONS).index(name)]


def with_neighbours(values, dtype, reach=4):
    """Each value and the floats beside it, with both signs."""
    bits = np.abs(np.array(values, dtype)).view(f"u{dtype.itemsize}")
    near = (bits[:, None] + np.arange(-reach, reach + 1).astype(bits.dtype)).view(dtype).ravel()
    return np.concatenate([near, -near])


@functools.cache
def nearly_quarter_turns(dtype):
    """For each exponent, floats that are very close to a multiple of π/2, from a continued fraction's convergents."""
    info, found = np.finfo(dtype), []
    with mpmath.workprec(1400):
        two_over_pi = int(mpmath.ldexp(2 / mpmath.pi, 1350))
    for exponent in range(-info.nmant, info.maxexp - info.nmant):
        denominator = 1 << (1350 - exponent)
        numerator, before, mantissa = two_over_pi % denominator, 0, 1
        while mantissa < 2 << info.nmant:
            best = mantissa
            quotient, numerator, denominator = denominator // numerator, denominator % numerator, numerator
            before, mantissa = mantissa, quotient * mantissa + before
        found.append(math.ldexp(best, exponent))
    return found


def any_bits(rng, dtype):
    return rng.integers(0, 256, COUNT * dtype.itemsize, np.uint8).view(dtype)


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.3, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 2.5, 3]
    sizes += [1 / info.eps + 1, 2 / info.eps, 1e30, info.max, np.inf, np.nan]
    return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])


@functools.cache
def arguments(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    limits = np.log([float(info.max), float(info.tiny), float(info.smallest_subnormal)])
    edges = [*limits, *(limits + math.log(2)), *(limits - math.log(2)), math.sqrt(info.max), math.sqrt(0.5)]
    turns = np.concatenate([np.arange(1, 400), rng.integers(1, 2**21, 400)])
    scales = rng.choice([-1.0, 1.0], COUNT) * np.exp2(rng.uniform(-info.nmant - 2, 34, COUNT))
    parts = [
        any_bits(rng, dtype),
        *(rng.uniform(-end, end, COUNT) for end in (1, 2, 7, 40, -limits[2] * 1.01)),
        scales,
        1 + scales,
        scales - 1,
        info.tiny * rng.uniform(-2, 2, 1000),
        with_neighbours(edges, dtype, 200),
        with_neighbours([*special_values(dtype), *range(110), 709, 710, 746], dtype),
        with_neighbours(np.exp2(np.arange(info.minexp - info.nmant, info.maxexp, dtype=np.float64)), dtype, 1),
        with_neighbours([*(turns * math.pi / 4), *nearly_quarter_turns(dtype)], dtype, 1),
    ]
    return (np.concatenate([part.astype(dtype) for part in parts]),)


@functools.cache
def argument_pairs(dtype):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    logarithms = rng.uniform(-1.01, 1.01, COUNT) * math.log(info.smallest_subnormal)
    bases = [np.abs(any_bits(rng, dtype)), rng.uniform(0.5, 2, COUNT), 1 + np.exp2(rng.uniform(-info.nmant, 0, COUNT))]
    pairs = [
        np.meshgrid(special_values(dtype), special_values(dtype)),
        (any_bits(rng, dtype), any_bits(rng, dtype)),
        rng.uniform(-4, 4, (2, 3 * COUNT)),
        (rng.uniform(-30, 30, COUNT), rng.integers(-30, 30, COUNT)),
        *((base, logarithms / np.log(base.astype(dtype))) for base in bases),  # Powers all over the range.
    ]
    return tuple(np.concatenate([pair[side].ravel().astype(dtype) for pair in pairs]) for side in (0, 1))


@functools.cache
def case(name, dtype):
    """Arguments, and the results in a type with at least 11 more bits."""
    wide = np.float64 if dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"):
        # The C library's pow treats a signalling NaN unlike a quiet one, and multiplying makes it quiet.
        given = [x * 1 for x in (argument_pairs if name in BINARY else arguments)(dtype)]
        return given, FUNCTIONS[name][0](*[x.astype(wide) for x in given])


def ulp_errors(actual, exact):
    """Infinity counts as the first power of two beyond the range. A wrong NaN or sign is infinitely wrong."""
    info = np.finfo(actual.dtype)
    beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
    got, wanted = (np.clip(x.astype(exact.dtype), -beyond, beyond) for x in (actual, exact))
    binade = np.frexp(np.clip(np.abs(wanted), info.tiny, info.max))[1]
    errors = np.ldexp(np.abs(got - wanted), info.nmant + 1 - binade)
    must_match = np.isinf(exact) | (exact == 0)
    errors[np.isnan(errors) | (np.signbit(got) != np.signbit(wanted)) | (must_match & (got != wanted))] = np.inf
    return np.where(np.isnan(actual) & np.isnan(exact), 0, errors)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)
@pytest.mark.parametrize("target", TARGETS)
def test_the_error_is_within_its_bound(name, dtype, target):
    given, exact = case(name, dtype)
    actual = compute(name, target, *given)
    errors = ulp_errors(actual, exact)
    at = errors.argmax()
    where = ", ".join(repr(float(x[at])) for x in given)
    report = f"{target} {dtype} {name}({where}) is {actual[at]}, {errors[at]:.2f} ulp from {exact[at]}"
    print(report)
    assert errors[at] <= FUNCTIONS[name][1], report


@pytest.mark.parametrize("name", ["sin", "cos", "tan", "erf", "exp", "log"])
def test_the_references_agree_with_mpmath(name):
    hard = [*nearly_quarter_turns(np.dtype("float64"))[::10], math.ldexp(6381956970095103, 797)]
    points = np.array([*np.linspace(0.01, 6, 50), *(hard if name in ("sin", "cos", "tan") else [])])
    with mpmath.workprec(120):
        for x, reference in zip(points, FUNCTIONS[name][0](points.astype(np.longdouble)), strict=True):
            numerator, denominator = reference.as_integer_ratio()
            assert abs(mpmath.mpf(numerator) / denominator / getattr(mpmath, name)(x) - 1) < 2.0**-58


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exact_results_are_exact(dtype):
    exponents = np.arange(-149, 128).astype(dtype)
    powers = np.ldexp(dtype(1), exponents.astype(int))
    np.testing.assert_array_equal(compute("log2", "host", powers), exponents)
    np.testing.assert_array_equal(compute("pow", "host", np.full_like(exponents, 2), exponents), powers)
    bases, small = (x.ravel() for x in np.meshgrid(np.arange(-15, 16), np.arange(7)))
    np.testing.assert_array_equal(compute("pow", "host", bases.astype(dtype), small.astype(dtype)), bases**small)
    for name in ("exp", "cos", "cosh"):
        assert compute(name, "host", np.zeros(1, dtype)) == 1
    for name in ("tanh", "erf", "sigmoid"):
        assert compute(name, "host", np.array([np.inf], dtype)) == 1


def test_constant_exponents_meet_the_bound_of_pow():
    (x,), _ = case("exp", np.dtype("float32"))
    with np.errstate(all="ignore"):
        for exponent, actual in enumerate(run(lambda x: [x**2, x**3, x**4], x), 2):
            assert ulp_errors(actual, x.astype(np.float64) ** exponent).max() <= FUNCTIONS["pow"][1]


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16], ids=str)
def test_every_16_bit_argument_is_all_but_correctly_rounded(dtype):
    names = [name for name in FUNCTIONS if name not in BINARY]
    x = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    model = InferenceSession().load(
        Graph("math", lambda x: [getattr(ops, name)(x) for name in names], [TensorType(dtype, x.shape)])
    )
    mantissa_bits, lowest_binade = (10, -14) if dtype is DType.float16 else (7, -126)
    for name, actual in zip(names, outputs(model, x), strict=True):
        with np.errstate(all="ignore"):
            exact = FUNCTIONS[name][0](x.astype(np.float64))
            rounded, got = exact.astype(dtype.numpy).astype(np.float64), actual.astype(np.float64)
            ulp = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 1, lowest_binade) - mantissa_bits)
            good = (got == rounded) | (np.isnan(got) & np.isnan(exact)) | (np.abs(got - exact) <= 0.501 * ulp)
        assert good.all(), f"{name}({x[~good][0]}) is {actual[~good][0]}"

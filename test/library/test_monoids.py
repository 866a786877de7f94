"""The ready-made monoids and users' own, along rows and over whole tensors, against NumPy in float64."""

import math
import warnings
from typing import NamedTuple

import numpy as np
import pytest

from fusile import DType, TensorType, lang, library, ops
from support import assert_same, graph_of, load, outputs, random_array, run

INF, NAN = math.inf, math.nan
READY_MADE = ["SUM", "PRODUCT", "MAX", "MIN", "ARGMAX", "WELFORD", "ONLINE_SOFTMAX"]
RESULTS = ["sum", "product", "max", "min", "largest", "position", "mean", "variance", "peak", "total"]


def all_results(reduce):
    results = [reduce(getattr(library, name)) for name in READY_MADE]
    return [part for result in results for part in (result if isinstance(result, tuple) else [result])]


def results_type(x, *, axis):
    rows = [] if axis is None else [size for number, size in enumerate(x.shape) if number != axis]
    return TensorType(DType.float64, [len(RESULTS), *rows])


@lang.op("test_statistics", shape=results_type)
def statistics(out: lang.Output, x: lang.Input, *, axis):
    def store(at, results):
        for number, result in enumerate(results):
            out[(number, *at)] = result

    if axis is None:
        store((), all_results(lambda monoid: library.reduce(monoid, x)))
    else:
        library.rowwise(x, lambda row: store(row.at, all_results(lambda monoid: row.reduce(monoid, x))), axis)


def expected_statistics(x, axis):
    x = x.astype(np.float64)
    x = x.reshape(-1) if axis is None else np.moveaxis(x, axis, -1)
    with warnings.catch_warnings(action="ignore"):
        peak = x.max(-1, initial=-INF)
        position = x.argmax(-1) if x.shape[-1] else np.full(x.shape[:-1], -1)
        terms = np.where(x == -INF, 0, np.where(x == peak[..., None], 1, np.exp(x - peak[..., None])))
        moments = x.mean(-1), x.var(-1)
        return [x.sum(-1), x.prod(-1), peak, x.min(-1, initial=INF), peak, position, *moments, peak, terms.sum(-1)]


def check(model, x, axis, rtol=2e-5, names=RESULTS):
    (actual,) = outputs(model, x)
    for name, got, expected in zip(RESULTS, actual, expected_statistics(x, axis), strict=True):
        if name in names:
            np.testing.assert_allclose(got, expected, rtol=rtol, err_msg=f"{name} of {x.shape}")


@pytest.fixture(scope="module", params=[1, 0, None], ids=["along", "across", "whole"])
def compiled(request):
    x = np.zeros((1, 1), np.float32)
    return load(graph_of(lambda x: statistics(x, axis=request.param), x, shapes=[["m", "n"]])), request.param


def test_any_sizes_from_one_model(compiled):
    model, axis = compiled
    for shape in [(0, 0), (0, 5), (5, 0), (1, 1), (1, 16), (17, 1), (3, 15), (33, 47), (2, 4099)]:
        check(model, 1 + random_array(shape) / 32, axis)
    check(model, abs(random_array((3, 70_001))), axis, names=set(RESULTS) - {"product"})


def test_ties_infinities_and_nan(compiled):
    model, axis = compiled
    rows = np.tile(np.arange(100, dtype=np.float32) % 7 / 8 + 0.5, (8, 1))
    rows[1, :70] = rows[2, 30:] = rows[3] = -INF
    rows[4, [50, 21]] = NAN
    rows[5, [99, 40]] = INF
    rows[6, [3, 60]] = INF, -INF
    rows[7] = 1
    for x in [rows] if axis == 1 else [rows.T] if axis == 0 else rows[:, None]:
        check(model, x, axis)


def test_moments_and_exponentials_far_from_zero(compiled):
    model, axis = compiled
    check(model, 1000 + random_array((300, 300)), axis, rtol=2e-4, names=["mean", "variance", "total"])
    check(model, np.full((5, 5), 1e30, np.float32), axis, names=["mean", "total"])
    assert (outputs(model, np.full((5, 5), 1e30, np.float32))[0][RESULTS.index("variance")] == 0).all()


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16, DType.int8, DType.uint8, DType.bool], ids=str)
def test_narrow_dtypes_accumulate_in_wide_ones(dtype):
    x = abs(random_array((2, 5000), dtype)) if dtype.is_float else random_array((2, 5000), dtype)
    x[1] = dtype.lowest if not dtype.is_float else 1
    check(load(graph_of(lambda x: statistics(x, axis=1), x)), x, 1, names=set(RESULTS) - {"product"})


@lang.op("test_moments", shape=lambda x: TensorType(x.dtype, [3]))
def moments(out: lang.Output, x: lang.Input):
    out[0] = library.reduce(library.SUM, x)
    out[1], out[2] = library.reduce(library.WELFORD, x)


def test_a_long_reduction_is_accurate_and_the_same_for_every_thread_count():
    x = 3 + random_array(3_000_001)
    first, *others = (run(moments, x, shapes=[["n"]], threads=threads) for threads in (1, 2, 5))
    wide = x.astype(np.float64)
    np.testing.assert_allclose(first, [wide.sum(), wide.mean(), wide.var()], rtol=1e-6)
    for other in others:
        assert_same(other, first)


def test_a_whole_reduction_feeds_a_later_loop_and_fuses_with_its_neighbours():
    @lang.op("test_unit_length", shape=lambda x: x)
    def unit_length(out: lang.Output, x: lang.Input):
        length = lang.sqrt(library.reduce(library.SUM, lambda index: x[index] * x[index], x.shape))
        lang.foreach(out, lambda index: x[index] / length)

    x = random_array((7, 9, 1001))
    model = load(graph_of(lambda x: ops.tanh(unit_length(x + 1)), x, shapes=[["a", 9, "c"]]))
    assert {kernel.ops for kernel in model.kernels} == {("add", "test_unit_length", "tanh")}
    shifted = x.astype(np.float64) + 1
    np.testing.assert_allclose(*outputs(model, x), np.tanh(shifted / np.linalg.norm(shifted)), rtol=1e-5)


class Leaders(NamedTuple):
    first: float
    second: float


def merge_leaders(a, b):
    if a.first >= b.first:
        return a.first, max(a.second, b.first)
    return b.first, max(b.second, a.first)


RUNNER_UP = library.Monoid(Leaders(-INF, -INF), merge_leaders, enter=lambda x, _: (x, -INF), finish=lambda s: s.second)
WEIGHTED_MEAN = library.Monoid(
    (0, 0),
    lambda a, b: (a[0] + b[0], a[1] + b[1]),
    enter=lambda pair, _: (pair[0] * pair[1], pair[1]),
    finish=lambda state: state[0] / state[1],
)
LAST_POSITIVE = library.Monoid(-1, max, enter=lambda x, position: position if x > 0 else -1)
COUNT = library.Monoid(0, lambda a, b: a + b, enter=lambda x, position: 1)


@pytest.mark.parametrize("axis", [0, 1])
def test_users_monoids(axis):
    @lang.op("test_own", shape=lambda x, weights: TensorType(x.dtype, [4, x.shape[1 - axis]]))
    def own(out: lang.Output, x: lang.Input, weights: lang.Input):
        def body(row):
            (number,) = row.at
            out[0, number] = row.reduce(RUNNER_UP, x)
            out[1, number] = row.reduce(WEIGHTED_MEAN, lambda index: (x[index], weights[index]))
            out[2, number] = row.reduce(LAST_POSITIVE, x)
            out[3, number] = row.reduce(COUNT, x)

        library.rowwise(x, body, axis)

    x, weights = random_array((19, 37)), abs(random_array((19, 37), seed=1))
    expected = [
        np.sort(x, axis).take(-2, axis),
        np.average(x.astype(np.float64), axis, weights),
        np.where(x > 0, np.indices(x.shape)[axis], -1).max(axis),
        np.full(x.shape[1 - axis], x.shape[axis]),
    ]
    np.testing.assert_allclose(run(own, x, weights, shapes=[["m", "n"]] * 2), expected, atol=1e-6)


def test_a_whole_reduction_over_a_size_from_data():
    @lang.op("test_sawtooth", shape=lambda counts: counts)
    def sawtooth(out: lang.Output, counts: lang.Input):
        for i in range(counts.size):
            out[i] = library.reduce(library.SUM, lambda index: index[0] % 1000, [counts[i]])

    counts = np.array([-3, 0, 1, 16_384, 16_385, 2**24, 2**24 + 1, 40_000_001])
    expected = [count // 1000 * sum(range(1000)) + sum(range(count % 1000)) for count in np.maximum(counts, 0)]
    assert run(sawtooth, counts).tolist() == expected

"""The promises in docs/numerics.md that are about whole graphs."""

import math

import numpy as np
import pytest

from fusile import DType, ops
from support import assert_same, graph_of, load, outputs, random_array, run

INF, NAN = math.inf, math.nan


def test_rewrites_keep_special_values():
    def forward(x):
        return (
            x + 0,
            x - 0,
            x * 0,
            x * 1,
            x - x,
            x / x,
            0 - x,
            x / 3,
            x + 1e8 - 1e8,
            (x == x).astype("float32"),
            x * x + -0.0,
        )

    x = np.array([0.0, -0.0, INF, -INF, NAN, 5, -1e-45], np.float32)
    with np.errstate(all="ignore"):
        for actual, expected in zip(run(forward, x), forward(x), strict=True):
            assert_same(actual, expected)
            assert_same(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def test_every_narrowing_cast_happens():
    def forward(x):
        half = x.astype(np.float16)
        narrow = [half, half * half + half, x.astype(DType.bfloat16.numpy), x.astype(np.int32).astype(np.int8)]
        return [each.astype(np.float32) for each in narrow]

    x = random_array(100) * 80
    for actual, expected in zip(run(forward, x), forward(x), strict=True):
        assert_same(actual, expected)


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16], ids=str)
def test_16_bit_floats_accumulate_in_float32(dtype):
    x = np.ones((2, 8192), dtype.numpy)  # A 16-bit total would stop at 2048, or at 256.
    results = run(
        lambda x: (x.sum(1), x @ x[0], (x * 1024).mean(1), ops.softmax(x)[:, 0], ops.rms_norm(x * 1024)[:, 0]), x
    )
    for actual, expected in zip(results, [8192, 8192, 1024, 1 / 8192, 1], strict=True):
        assert_same(actual, np.full(2, expected, dtype.numpy))


@pytest.mark.parametrize("symbolic", [False, True])
def test_long_sums_are_accurate_and_the_same_for_any_thread_count(symbolic):
    x = np.random.default_rng(0).random((2_000_003, 2), np.float32) + 1
    graph = graph_of(lambda x: (x.sum(), x.sum(0), x[:, 0] @ x[:, 1]), x, shapes=[["n", 2]] if symbolic else None)
    wide = x.astype(np.float64)
    alone, shared = (outputs(load(graph, threads=threads), x) for threads in (1, 3))
    for one, other, exact in zip(alone, shared, [wide.sum(), wide.sum(0), wide[:, 0] @ wide[:, 1]], strict=True):
        assert_same(one, other)
        assert_same(one, exact.astype(np.float32), rtol=1e-5)


def test_variance_survives_a_large_mean():
    x = random_array((3, 500)) + 1e4
    wide = x.astype(np.float64)
    variance, normed = run(lambda x: (x.var(1), ops.layer_norm(x, eps=0)), x)
    assert_same(variance, wide.var(1).astype(np.float32), rtol=1e-4)
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    assert_same(normed, expected.astype(np.float32), atol=3e-3)  # The mean itself is rounded to 1e-3.


def test_softmax_survives_large_values_and_masks():
    x = np.full((4, 300), -INF, np.float32)
    x[0, -2:], x[1], x[2, :3] = 1e30, -1e30, [0, -18, -18]
    wide = x.astype(np.float64)
    with np.errstate(invalid="ignore"):  # A row with nothing but -inf is NaN.
        shifted = wide - wide.max(1, keepdims=True)
        expected = shifted - np.logaddexp.reduce(shifted, 1, keepdims=True)
    probabilities, logarithms = run(lambda x: (ops.softmax(x), ops.log_softmax(x)), x)
    assert_same(probabilities, np.exp(expected).astype(np.float32), rtol=1e-6)
    assert_same(logarithms, expected.astype(np.float32), rtol=1e-6)


def test_nan_propagates_and_ties_take_the_lowest_index():
    def forward(x):
        along = [getattr(x, name)(axis) for name in ("max", "min", "argmax", "argmin") for axis in (0, 1)]
        return *along, x.clip(0, None), x.argmax()

    x = np.random.default_rng(0).integers(-2, 3, (70, 70)).astype(np.float32)
    x[np.arange(0, 70, 3), np.arange(0, 70, 3)] = x[3, 69] = NAN
    x[1], x[:, 1], x[2] = -INF, -INF, INF
    *results, rectified = run(lambda x: (*forward(x), ops.relu(x)), x)
    for actual, expected in zip([*results, rectified], [*forward(x), np.maximum(x, 0)], strict=True):
        assert_same(actual, expected)


def test_an_empty_reduction_gives_its_identity():
    def forward(x, i):
        return x.sum(), x.prod(), x.max(), x.min(), x.mean(), x.all(), x.any(), i.max(), i.min(), x @ x

    results = run(forward, np.zeros(0, np.float32), np.zeros(0, np.int8), shapes=[["n"], [0]])
    np.testing.assert_equal([x.item() for x in results], [0.0, 1, -INF, INF, NAN, True, False, -128, 127, 0.0])


def test_activations_keep_their_limits():
    x = np.array([-3e38, -200, 200, 3e38, INF, NAN], np.float32)
    names = ["silu", "gelu", "mish", "softplus", "hard_swish"]
    for actual in run(lambda x: [*(getattr(ops, name)(x) for name in names), ops.gelu(x, "tanh")], x):
        assert_same(actual, np.maximum(x, 0))
    a, b = np.array([INF, -INF, INF, 1e4, NAN]), np.array([INF, -INF, -INF, 1e4, 0])
    assert_same(run(ops.logaddexp, a, b), np.array([INF, -INF, INF, 1e4 + math.log(2), NAN]), rtol=1e-15)


def test_inputs_and_constants_are_never_overwritten():
    x, weights = random_array(50), random_array(50, seed=1)
    model, kept = load(graph_of(lambda x: (x, x[:], ops.constant(weights), x + weights), x)), x.copy()
    for _ in range(2):
        for actual, expected in zip(outputs(model, x), [kept, kept, weights, kept + weights], strict=True):
            assert_same(actual, expected)
            actual[:] = 0
    assert_same(x, kept)

"""Pools, channel norms, resizing and quantization in the DSL, against NumPy in float64."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fusile import DType, FusileError, TensorType, ops
from support import assert_same, graph_of, interpreted, kernel_count, load, outputs, random_array, run


def evaluated(function, *arrays):
    return interpreted(graph_of(function, *arrays), *arrays)[0]


def windows_of(x, window, padding, fill):
    padded = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * len(window)], constant_values=fill)
    return sliding_window_view(padded, window, range(2, x.ndim))


def test_max_pool_keeps_nan_and_integers_and_takes_an_empty_batch():
    x, whole = -np.abs(random_array((2, 3, 5, 19))), random_array((2, 3, 5, 19), DType.int8)
    x[0, 1, 0, 18] = np.nan

    def pools(*tensors):
        return [ops.max_pool(each, (3, 2), strides=1, padding=padding) for each in tensors for padding in (1, 3)]

    model = load(graph_of(pools, x, whole, shapes=[["n", 3, 5, "w"]] * 2))
    fills = [(x, -np.inf), (whole, -128)]  # With a padding of 3, some windows hold nothing else.
    expected = [windows_of(each, (3, 2), padding, fill).max((-2, -1)) for each, fill in fills for padding in (1, 3)]
    for actual, wanted in zip(outputs(model, x, whole), expected, strict=True):
        assert_same(actual, wanted)
    assert outputs(model, x[:0], whole[:0])[0].shape == (0, 3, 5, 20)
    with pytest.raises(FusileError, match="cannot pool axis 3, whose size is 0"):
        model.execute(x[..., :0], whole[..., :0])


@pytest.mark.parametrize("window", [(2, 2), (6, 7), (1, 40)])
def test_avg_pool_sums_16_bit_floats_in_float32(window):
    x = (60000 - 1000 * np.abs(random_array((1, 2, 7, 41)))).astype(np.float16)
    actual = evaluated(lambda x: ops.avg_pool(x, window, strides=1), x)
    assert_same(actual, windows_of(np.float64(x), window, 0, 0).mean((-2, -1)).astype(np.float16), rtol=1e-3)


def test_a_small_pool_a_batch_norm_and_an_enlargement_are_one_kernel():
    ones = np.ones(8, np.float32)

    def forward(x):
        return ops.relu(ops.batch_norm(ops.max_pool(ops.resize(x, scale=2), 3, strides=2, padding=1), ones, ones))

    assert kernel_count(forward, TensorType(DType.float32, ["n", 8, "h", "w"])) == 1


def test_norms_are_accurate_when_the_mean_dwarfs_the_spread():
    x, scale, bias = 3000 + random_array((2, 6, 50)), random_array((6,), seed=1), random_array((6,), seed=2)
    mean, variance = x.mean((0, 2)), x.var((0, 2))

    def norms(x):
        per_sample = [ops.group_norm(x, 3, scale, bias), ops.instance_norm(x, scale, bias)]
        return [ops.batch_norm(x, mean, variance, scale, bias), *per_sample]

    def standardized(rows):
        return ((rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + 1e-5)).reshape(x.shape)

    exact = np.float64(x)
    expected = [(exact - mean[:, None]) / np.sqrt(variance[:, None] + 1e-5)]
    expected += [standardized(exact.reshape(2, 3, -1)), standardized(exact)]
    for actual, wanted in zip(run(norms, x, shapes=[["n", 6, "t"]]), expected, strict=True):
        assert_same(actual, np.float32(wanted * scale[:, None] + bias[:, None]), atol=1e-3)


@pytest.mark.parametrize(
    ("options", "positions"),
    [
        ({"scale": 0.7}, (np.arange(7) + 0.5) / 0.7 - 0.5),
        ({"size": 23}, (np.arange(23) + 0.5) * 10 / 23 - 0.5),
        ({"size": 4, "coordinates": "align_corners"}, np.linspace(0, 9, 4)),
        ({"size": 12, "scale": 1.25, "coordinates": "asymmetric"}, np.arange(12) / 1.25),
    ],
)
def test_resize_samples_at_the_documented_positions(options, positions):
    x = random_array((1, 1, 10), DType.float64)
    linear = evaluated(lambda x: ops.resize(x, mode="linear", **options), x)
    assert_same(linear[0, 0], np.interp(positions, np.arange(10), x[0, 0]), atol=1e-12)
    nearest = np.floor(positions + (options.get("coordinates") != "asymmetric") / 2 + 1e-9).astype(int)
    assert_same(evaluated(lambda x: ops.resize(x, **options), x), x[..., nearest])


def test_quantize_rounds_halves_to_even_and_saturates():
    x = np.float32([-np.inf, -200, -0.75, 0.25, 0.75, 1.25, 200, np.inf])
    assert_same(evaluated(lambda x: ops.quantize(x, 0.5, 1), x), np.int8([-128, -128, -1, 1, 3, 3, 127, 127]))
    wide = evaluated(lambda x: ops.quantize(x, 1.0, 2**30 + 1, dtype=DType.int32), x[:4])
    assert_same(wide, np.int32([-(2**31), 2**30 - 199, 2**30, 2**30 + 1]))


def test_dequantize_in_blocks_with_a_short_last_one():
    q, scales = random_array((2, 7), DType.uint8), random_array((2, 3), DType.float16)
    expected = ((np.float64(q) - 200) * scales.repeat(3, 1)[:, :7]).astype(np.float16)
    zeros = np.full((2, 3), 200, np.uint8)
    assert_same(evaluated(lambda q: ops.dequantize(q, scales, zeros, block_size=3), q), expected)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ops.max_pool(x[0], 2), "needs a tensor of shape [batch, channels, *space]"),
        (lambda x: ops.max_pool(x, (2, 2)), "window must be one value, or one for each of the 1 spatial axes"),
        (lambda x: ops.avg_pool(x > 0, 2), "needs float operands"),
        (lambda x: ops.batch_norm(x, x[0, 0], x[0, 0]), "variance must have one element for each channel"),
        (lambda x: ops.group_norm(x, 0), "groups must be integers of at least 1"),
        (lambda x: ops.resize(x), "needs a size or a scale"),
        (lambda x: ops.resize(x, scale=float("nan")), "a scale must be a positive number"),
        (lambda x: ops.resize(x, 3, coordinates="corner"), "coordinates must be one of"),
        (lambda x: ops.quantize(x, x[0, 0]), "give the axis that it runs along"),
        (lambda x: ops.quantize(x, x, block_size=2), "scale must have shape [2, 3, 3]"),
        (lambda x: ops.quantize(x, 1.0, dtype=DType.int64), "at most 32 bits"),
        (lambda x: ops.dequantize(x, 1.0), "needs integer operands"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(FusileError, match=re.escape(message)):
        graph_of(mistake, random_array((2, 3, 5)))

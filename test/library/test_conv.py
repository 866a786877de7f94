"""Convolution against NumPy in float64, on every path."""

import dataclasses

import numpy as np
import pytest

from convolutions import WideRegisters, check, reference
from fusile import DType, FusileError, ops
from fusile.codegen.machine import host_target
from support import assert_same, graph_of, interpreted, load, outputs, random_array, run

# The filters, and the options.
LAYERS = {
    "blocks and two slices": ((48, 64, 3, 3), {"padding": 1}),
    "few channels": ((20, 3, 5, 7), {"strides": 2, "padding": [(3, 1), 2]}),
    "depthwise": ((32, 1, 3, 3), {"groups": 32, "dilations": (2, 1), "strides": (1, 2), "padding": 2}),
    "odd groups in 1-D": ((18, 17, 2), {"groups": 3, "dilations": 3, "padding": [(0, 4)]}),
}
MORE_LAYERS = {
    "pointwise": ((130, 24, 1, 1), {"strides": 2}),
    "aligned groups": ((64, 16, 2, 1), {"groups": 2}),
    "two filters a channel": ((10, 1, 2, 3), {"groups": 5, "padding": 1}),
    "a long depthwise window": ((3, 1, 600), {"groups": 3, "padding": 300}),
    "prime channels": ((5, 131, 1, 2), {}),
    "one filter in 3-D": ((1, 9, 2, 3, 2), {"padding": [1, (0, 2), 0], "strides": (2, 1, 3)}),
    "only padding under some windows": ((7, 8, 1, 1), {"padding": 2}),
}
ALL_LAYERS = [
    *(pytest.param(*layer, id=name) for name, layer in LAYERS.items()),
    *(pytest.param(*layer, id=name, marks=pytest.mark.long) for name, layer in MORE_LAYERS.items()),
]


def input_for(filters, options, batch, size):
    return random_array((batch, filters[1] * options.get("groups", 1), *range(size, size + len(filters) - 2)))


@pytest.mark.parametrize(("filters", "options"), ALL_LAYERS)
def test_constant_filters_on_any_size(filters, options):
    weights, x = random_array(filters, seed=1), input_for(filters, options, 1, 6)
    shape = ["n", x.shape[1], *"dhw"[: x.ndim - 2]]
    graph = graph_of(lambda x: ops.conv(x, weights, **options), x, shapes=[shape])
    check(*interpreted(graph, x), x, weights, **options)
    model = load(graph)
    for batch, size in [(1, 6), (0, 6), (3, 11)]:
        x = input_for(filters, options, batch, size)
        check(*outputs(model, x), x, weights, **options)


@pytest.mark.long
@pytest.mark.parametrize(("filters", "options"), ALL_LAYERS)
def test_filters_that_are_inputs(filters, options):
    weights, x = random_array(filters, seed=1), input_for(filters, options, 2, 7)
    check(run(lambda x, w: ops.conv(x, w, **options), x, weights), x, weights, **options)


def test_filters_of_any_size_from_one_model():
    x, weights = random_array((1, 2, 9)), random_array((2, 2, 3))
    model = load(graph_of(ops.conv, x, weights, shapes=[["n", "c", "w"], ["o", "c", "k"]]))
    for outputs_, channels, taps in [(2, 2, 3), (19, 70, 9), (3, 0, 1), (0, 3, 2)]:
        x, weights = random_array((2, channels, 9)), random_array((outputs_, channels, taps), seed=1)
        check(*outputs(model, x, weights), x, weights)
    with pytest.raises(FusileError, match=r"a window that spans 10 .* does not fit an axis of size 9"):
        model.execute(random_array((1, 2, 9)), random_array((2, 2, 10)))


@pytest.mark.long
@pytest.mark.cpu_only
@pytest.mark.parametrize(("filters", "options"), ALL_LAYERS)
def test_other_tile_sizes(filters, options):
    weights, x, host = random_array(filters, seed=1), input_for(filters, options, 2, 13), host_target()
    for target in (dataclasses.replace(host, l1_bytes=2048, l2_bytes=16384), WideRegisters(**vars(host))):
        result = run(lambda x: ops.conv(x, weights, **options), x, target=target, checked=True)
        check(result, x, weights, **options)


@pytest.mark.parametrize(
    ("dtype", "precision"),
    [
        (DType.bfloat16, 2**-8),
        pytest.param(DType.float16, 2**-11, marks=pytest.mark.long),
        pytest.param(DType.float64, 1e-14, marks=pytest.mark.long),
    ],
)
def test_other_floats_round_once(dtype, precision):
    x, weights = random_array((2, 16, 9, 9), dtype), random_array((24, 16, 3, 3), dtype, seed=1)
    result = run(lambda x: ops.conv(x, weights, padding=1), x)
    assert result.dtype == dtype.numpy
    expected = reference(x, weights, padding=1)
    np.testing.assert_allclose(result.astype(np.float64), expected, rtol=precision, atol=min(precision * 10, 1e-4))


@pytest.mark.parametrize("dtype", [DType.int32, pytest.param(DType.uint8, marks=pytest.mark.long)])
def test_integers_wrap(dtype):
    x, weights = random_array((1, 8, 9), dtype), random_array((6, 8, 3), dtype, seed=1)
    assert_same(run(lambda x: ops.conv(x, weights, padding=1), x), reference(x, weights, padding=1, dtype=dtype.numpy))


@pytest.mark.cpu_only
def test_the_thread_count_changes_no_bit():
    x, weights = random_array((1, 80, 14, 14)), random_array((80, 80, 3, 3), seed=1)
    assert_same(*(run(lambda x: ops.conv(x, weights), x, threads=threads) for threads in (1, 3)))


@pytest.mark.parametrize(
    ("x", "filters", "options", "message"),
    [
        ((4, 4), (4, 4), {}, "need two axes and then the same spatial axes"),
        ((1, 4, 5), (2, 3, 1), {}, "the input has 4 channels, but the filters take 3"),
        ((1, 4, 5), (3, 2, 1), {"groups": np.int64(2)}, "first axis of size 3 does not make 2 groups"),
        ((1, 4, 5), (2, 4, 1), {"groups": 0}, "groups must be a positive integer"),
        ((1, 4, 5), (2, 4, 3), {"dilations": 3}, "a window that spans 7 does not fit an axis of size 5"),
        ((1, 4, 5), (2, 4, 0), {}, "at least one element"),
        ((1, 4, 5), (2, 4, 1), {"strides": 0}, "strides must be integers of at least 1"),
        ((1, 4, 5), (2, 4, 1), {"strides": np.array(1.5)}, "strides must be integers"),
        ((1, 4, 5), (2, 4, 1), {"strides": (1, 1)}, "one for each of the 1 spatial axes"),
        ((1, 4, 5), (2, 4, 1), {"padding": -1}, "cannot be negative"),
        ((1, 4, 5), (2, 4, 1), {"padding": "same"}, "padding is a size or a"),
        ((1, 4, 5), (2, 4, 1), {"bias": np.ones(3, np.float32)}, "the bias has 3 elements for 2 channels"),
    ],
)
def test_mistakes(x, filters, options, message):
    with pytest.raises(FusileError, match=f"test_conv.py:.*conv: .*{message}"):
        graph_of(lambda x, w: ops.conv(x, w, **options), random_array(x), random_array(filters))


@pytest.mark.parametrize(
    ("dtype", "shape"), [(DType.float32, [2, 16, 4, 5]), (DType.float16, ["n", 16, "h", "w"])], ids=["plain", "widened"]
)
def test_padding_that_the_window_steps_over_takes_no_memory(dtype, shape):
    x, weights, far = random_array((2, 16, 4, 5), dtype), random_array((9, 16, 1, 3), dtype, seed=1), 10**6
    result = run(lambda x: ops.conv(x, weights, padding=far, strides=(far, 1), dilations=(1, far)), x, shapes=[shape])
    check(result, x, weights, 1e-3 if dtype is DType.float16 else 1e-6, padding=5, strides=(5, 1), dilations=(1, 5))


def test_taps_that_always_fall_in_the_padding():
    x, weights = random_array((2, 16, 1, 9)), random_array((16, 1, 3, 3), seed=1)
    options = {"padding": [(3, 1), (3, 1)], "strides": 3, "groups": 16}
    check(run(lambda x: ops.conv(x, weights, **options), x), x, weights, **options)

"""Winograd's method against NumPy in float64, and where it must not be used."""

import dataclasses

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from convolutions import WideRegisters, check, reference
from fusile import DType, ops
from fusile.base.target import named_target
from fusile.codegen.machine import host_target
from fusile.engine.providers import Provider
from fusile.engine.sources import import_source
from fusile.ir import graph
from fusile.ir.attributes import type_of
from fusile.ir.module import new_context
from fusile.ir.winograd import TILE_SIZES, Winograd
from fusile.passes import default_pipeline
from fusile.passes.graph.use_winograd import UseWinograd
from support import assert_same, graph_of, load, outputs, random_array, run

pytestmark = pytest.mark.cpu_only
TOLERANCE = 4e-6  # For random filters and inputs, as in docs/numerics.md.


def worst_case(channels):
    """A product is rounded once for each channel that is added to it, and at most 16 times by the transforms."""
    return 1e-5 * (channels + 16)


def points_of(source, target=None):
    """How many products a tile takes after the pass, or None for a plain convolution."""
    module = import_source(source).module
    UseWinograd().apply(new_context(Provider(target or host_target(), {})), module)
    (conv,) = [op for op in module.walk() if isinstance(op, graph.ConvOp)]
    return conv.winograd and type_of(conv.winograd).shape[0]


@pytest.fixture(params=TILE_SIZES)
def any_tile(request, monkeypatch):
    """Makes the pass take each size of tile, whether or not it pays."""
    monkeypatch.setattr("fusile.passes.graph.use_winograd._fastest", lambda *_: Winograd(request.param))


def allowed_error(x, weights, padding, tolerance=TOLERANCE):
    pads = [np.broadcast_to(each, 2) + 2 for each in ([padding] * 2 if isinstance(padding, int) else padding)]
    largest = sliding_window_view(np.pad(abs(x), [(0, 0), (0, 0), *pads]), (7, 7), axis=(2, 3)).max((4, 5))
    return tolerance * np.einsum("nchw,oc->nohw", largest.astype(np.float64), abs(weights).sum((2, 3)))


def check_tolerance(actual, x, weights, padding):
    expected = reference(x, weights, padding=padding)
    assert actual.shape == expected.shape
    assert (abs(actual - expected) <= allowed_error(x, weights, padding)).all()


@pytest.mark.parametrize("size", TILE_SIZES)
def test_the_transforms_make_a_convolution(size):
    method, fma = Winograd(size), lambda a, b, c: a * b + c
    taps, inputs = random_array(3, DType.float64), random_array(method.span, DType.float64, seed=1)
    products = (method.filter_transform @ taps) * method.transform_inputs(list(inputs), fma)
    np.testing.assert_allclose(method.transform_sums(list(products), fma), np.correlate(inputs, taps), rtol=1e-12)


@pytest.mark.parametrize(
    ("channels", "padding"),
    [
        ((70, 131), [(2, 0), 1]),
        pytest.param((128, 256), 1, marks=pytest.mark.long),
        pytest.param((5, 3), 0, marks=pytest.mark.long),
        pytest.param((48, 80), [4, (0, 3)], marks=pytest.mark.long),
    ],
)
def test_any_size_from_one_model(any_tile, channels, padding):
    weights = random_array((*channels, 3, 3), seed=1)
    shape = ["n", channels[1], "h", "w"]
    model = load(graph_of(lambda x: ops.conv(x, weights, padding=padding), weights, shapes=[shape]))
    for batch, height, width in [(1, 3, 3), (0, 5, 5), (3, 9, 14), (1, 25, 23)]:
        x = random_array((batch, channels[1], height, width))
        for values in (x, abs(x) + 3, x**9):
            check_tolerance(*outputs(model, values), values, weights, padding)


def test_a_static_image_that_one_tile_covers(any_tile):
    x, weights = random_array((8, 130, 2, 4)), random_array((16, 130, 3, 3), seed=1)
    check_tolerance(run(lambda x: ops.conv(x, weights, padding=1), x), x, weights, 1)


def test_equal_channels_with_one_tap_stay_within_the_worst_case(any_tile):
    channels, rng = 32, np.random.default_rng(0)
    image = rng.choice([-1, 1], (40, 40)) * rng.uniform(1, 1.02, (40, 40))
    x = np.tile(image, (1, channels, 1, 1)).astype(np.float32)
    weights = np.tile(np.diag(rng.uniform(1, 2, 9)).reshape(9, 1, 3, 3), (1, channels, 1, 1)).astype(np.float32)
    error = abs(run(lambda x: ops.conv(x, weights), x) - reference(x, weights))
    assert (error <= allowed_error(x, weights, 0, worst_case(channels))).all()


@pytest.mark.parametrize("size", TILE_SIZES)
def test_the_worst_case_follows_from_the_transforms(size):
    method, fma = Winograd(size), lambda a, b, c: a * b + c
    inputs, sums = (
        np.array(f(list(np.eye(method.span)), fma)) for f in (method.transform_inputs, method.transform_sums)
    )
    growth = (abs(sums) @ (abs(method.filter_transform) * abs(inputs).sum(1, keepdims=True))).max() ** 2
    assert growth * 2.0**-24 <= worst_case(1) - worst_case(0)


def test_a_batch_norm_that_is_folded_later_reaches_the_transformed_filters():
    x, weights, scale = random_array((1, 32, 24, 24)), random_array((32, 32, 3, 3), seed=1), random_array((32, 1, 1))
    source = graph_of(lambda x: ops.conv(x, weights) * scale + scale, x)
    assert points_of(source) == 36
    model = load(source, pipeline=default_pipeline().insert_before("fold-batch-norm", UseWinograd()))
    error = abs(outputs(model, x)[0] - (reference(x, weights) * scale + scale))
    assert (error <= allowed_error(x, weights, 0) * abs(scale)).all()


def test_non_finite_values_reach_only_their_windows(any_tile):
    x, weights = random_array((2, 8, 11, 11)), random_array((20, 8, 3, 3), seed=1) / 16
    x[0, 1, 0, 0], x[0, 2, 4, 7], x[0, 3, 5, 8], x[0, 7, 10, 3] = np.nan, np.inf, -np.inf, np.inf
    x[1, 0, 4:6, 4:6] = 3e38  # Their transform overflows, but their sums do not.
    weights[3, 0, 0, 0], weights[4, 1, 1, 2] = np.inf, np.nan
    result = run(lambda x: ops.conv(x, weights, padding=1), x)
    with np.errstate(all="ignore"):
        expected = reference(x, weights, padding=1)
        finite = np.isfinite(expected)
        allowed = allowed_error(*(np.nan_to_num(each, posinf=0, neginf=0) for each in (x, weights)), 1)
    np.testing.assert_array_equal(result[~finite], expected[~finite])
    assert (abs(result[finite] - expected[finite]) <= allowed[finite]).all()


def test_an_epilogue_fuses_and_the_thread_count_changes_no_bit():
    x, weights, bias = random_array((1, 96, 17, 18)), random_array((96, 96, 3, 3), seed=1), random_array(96, seed=2)
    source = graph_of(lambda x: ops.relu(ops.conv(x, weights, bias, padding=1) + x), x)
    assert points_of(source) == 36
    one, many = (load(source, threads=threads) for threads in (1, 7))
    assert {"conv", "add", "relu"} <= set(one.kernels[-1].ops)
    assert_same(*outputs(one, x), *outputs(many, x))
    expected = np.maximum(reference(x, weights, padding=1) + bias[:, None, None] + x, 0)
    assert (abs(outputs(one, x)[0] - expected) <= allowed_error(x, weights, 1)).all()


def test_without_the_pass_a_large_input_does_not_disturb_its_neighbours():
    x, weights = random_array((1, 32, 24, 24)) ** 9, random_array((32, 32, 3, 3), seed=1) ** 9
    source = graph_of(lambda x: ops.conv(x, weights), x)
    assert points_of(source) == 36
    check(*outputs(load(source, pipeline=default_pipeline().without("use-winograd")), x), x, weights)


@pytest.mark.long
@pytest.mark.parametrize("channels", [(70, 131), (16, 16)])
def test_other_registers_stay_in_bounds(any_tile, channels):
    x, weights, host = random_array((2, channels[1], 13, 10)), random_array((*channels, 3, 3), seed=1), host_target()
    for target in (dataclasses.replace(host, features=host.features - {"avx512f"}), WideRegisters(**vars(host))):
        check_tolerance(run(lambda x: ops.conv(x, weights, padding=1), x, target=target, checked=True), x, weights, 1)


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4"])
@pytest.mark.parametrize(
    ("shape", "points"), [(["n", 64, 56, 56], 36), ([1, 256, 7, 7], 16), ([1, 256, 2, 2], None), ([1, 3, 99, 99], None)]
)
def test_the_tile_suits_the_layer(target, shape, points):
    weights = np.ones((max(shape[1], 64), shape[1], 3, 3), np.float32)
    source = graph_of(lambda x: ops.conv(x, weights, padding=1), weights, shapes=[shape])
    assert points_of(source, named_target(target)) == points


def test_where_it_is_not_used(any_tile):
    x, weights = random_array((1, 16, 12, 12)), random_array((16, 16, 3, 3))
    assert points_of(graph_of(lambda x: ops.conv(x, weights), x))
    assert not points_of(graph_of(lambda x: ops.conv(x, weights), x), named_target("sm_80"))
    assert not points_of(graph_of(ops.conv, x, weights))
    for filters, options in [
        (weights, {"strides": (1, 2)}),
        (weights, {"dilations": (2, 1)}),
        (weights[:, :8], {"groups": 2}),
        (weights[..., :2], {}),
        (weights[:0], {}),
    ]:
        assert not points_of(graph_of(lambda x, w=filters, options=options: ops.conv(x, w, **options), x))
    for dtype in (np.float64, np.float16, np.int32):
        assert not points_of(graph_of(lambda x, dtype=dtype: ops.conv(x, weights.astype(dtype)), x.astype(dtype)))

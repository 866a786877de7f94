"""Row-wise kernels over every axis, against NumPy in float64."""

import numpy as np
import pytest

from fusile import DType, TensorType, lang, library, ops
from support import assert_same, graph_of, load, outputs, random_array, run


@lang.op("test_softmax", shape=lambda x, axis: x)
def softmax(out: lang.Output, x: lang.Input, *, axis):
    def body(row):
        peak = row.reduce(library.MAX, x)
        exponential = row.map(lambda index: lang.exp(x[index] - peak))
        total = row.reduce(library.SUM, exponential)
        row.emit(out, lambda index: exponential(index) / total)

    library.rowwise(x, body, axis)


@lang.op("test_layer_norm", shape=lambda x, axis: x)
def layer_norm(out: lang.Output, x: lang.Input, *, axis):
    def body(row):
        mean, variance = row.reduce(library.WELFORD, x)
        row.emit(out, lambda index: (x[index] - mean) / lang.sqrt(variance + 0.01))

    library.rowwise(x, body, axis)


def numpy_softmax(x, axis):
    exponentials = np.exp(x.astype(np.float64))
    return exponentials / exponentials.sum(axis, keepdims=True)


def numpy_layer_norm(x, axis):
    x = x.astype(np.float64)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 0.01) if x.size else x


@pytest.mark.parametrize("axis", [0, -2, 2])
def test_any_sizes_from_one_model(axis):
    def both(x):
        return softmax(x, axis=axis), layer_norm(x, axis=axis)

    model = load(graph_of(both, random_array((1, 1, 1)), shapes=[["a", "b", "c"]]))
    for shape in [(0, 2, 3), (2, 0, 3), (2, 3, 0), (1, 1, 1), (3, 1, 16), (5, 19, 1), (21, 33, 67)]:
        x = random_array(shape)
        for actual, reference in zip(outputs(model, x), (numpy_softmax, numpy_layer_norm), strict=True):
            assert actual.shape == shape
            np.testing.assert_allclose(actual, reference(x, axis), rtol=1e-5, atol=2e-6)


def test_static_sizes():
    cases = [((0,), 0), ((1,), 0), ((100,), 0), ((50, 3), 1), ((4, 1), 1), ((4, 0), 1), ((40, 1), 0)]
    arrays = [random_array(shape) for shape, _ in cases]
    results = run(lambda *xs: [softmax(x, axis=axis) for x, (_, axis) in zip(xs, cases, strict=True)], *arrays)
    for actual, x, (_, axis) in zip(results, arrays, cases, strict=True):
        assert_same(actual, numpy_softmax(x, axis).astype(np.float32), rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "reference", "axis"),
    [(softmax, numpy_softmax, 1), (layer_norm, numpy_layer_norm, 0)],
    ids=["along", "across"],
)
def test_neighbours_fuse(op, reference, axis):
    x, bias = random_array((37, 70)), random_array(70, seed=1)
    model = load(graph_of(lambda x: ops.tanh(op(x * 2 + bias, axis=axis)) + 1, x, shapes=[["rows", 70]]))
    assert len(model.kernels) == 1
    np.testing.assert_allclose(*outputs(model, x), np.tanh(reference(x * 2 + bias, axis)) + 1, atol=1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_map_runs_once_for_each_element_and_keeps_tuples(axis):
    @lang.op("test_counted", shape=lambda x: (x, TensorType(DType.int32, x.shape)))
    def counted(out: lang.Output, calls: lang.Output, x: lang.Input):
        def split(index):
            calls[index] += 1
            return abs(x[index]), x[index] < 0

        def body(row):
            row.emit(calls, lambda index: 0)
            parts = row.map(split)
            negatives = row.reduce(library.SUM, lambda index: parts(index)[1])
            row.emit(out, lambda index: parts(row.index(row.length - 1 - index[axis]))[0] + negatives)

        library.rowwise(x, body, axis)

    x = random_array((21, 35))
    actual, calls = run(counted, x, shapes=[["m", "n"]])
    np.testing.assert_allclose(actual, np.flip(abs(x), axis) + (x < 0).sum(axis, keepdims=True), rtol=1e-6)
    assert (calls == 1).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_phase_may_hold_loops_memory_and_other_phases(axis):
    @lang.op("test_nested", shape=lambda x: (x, TensorType(x.dtype, [2, x.shape[1 - axis]])))
    def nested(ranks: lang.Output, totals: lang.Output, x: lang.Input):
        def through_memory(index):
            held = lang.local(x.dtype, [1])
            held[0] = x[index]
            while held[0] > 1:
                held[0] /= 2
            return held[0]

        def body(row):
            def rank(index):
                return row.reduce(library.SUM, lambda other: x[other] < x[index])

            row.emit(ranks, rank)
            totals[0, row.at[0]] = row.reduce(library.SUM, lambda index: rank(index) * x[index])
            totals[1, row.at[0]] = row.reduce(library.SUM, through_memory)

        library.rowwise(x, body, axis)

    x = 4 * abs(random_array((19, 35)))
    ranks, totals = run(nested, x)
    order, halved = x.argsort(axis).argsort(axis), x / 2.0 ** np.maximum(np.ceil(np.log2(x.astype(np.float64))), 0)
    assert (ranks == order).all()
    np.testing.assert_allclose(totals, [(order * x).sum(axis), halved.sum(axis)], rtol=1e-6)


def test_a_size_below_zero_means_no_elements():
    @lang.op("test_variation", shape=lambda x: TensorType(x.dtype, [2]))
    def variation(out: lang.Output, x: lang.Input):
        def step(index):
            return abs(x[index[0] + 1] - x[index])

        def body(row):
            out[0] = row.reduce(library.SUM, row.map(step))

        library.rowwise([x.size - 1], body)
        out[1] = library.reduce(library.SUM, step, [x.size - 1])

    model = load(graph_of(variation, random_array(1), shapes=[["n"]]), checked=True)
    for size in (0, 1, 50):
        x = random_array(size)
        np.testing.assert_allclose(*outputs(model, x), [abs(np.diff(x.astype(np.float64))).sum()] * 2, rtol=1e-6)

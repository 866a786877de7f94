"""Scans, scatters, selection and recurrent layers. The interpreter sweeps attributes, and a few models are compiled."""

import numpy as np
import onnxruntime
import pytest

from fusile import DType, FusileError
from support import assert_same, interpreted, load, outputs, random_array


def interprets_like_runtime(model, *feeds):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    for feed in feeds:
        for actual, expected in zip(interpreted(model, *feed.values()), session.run(None, feed), strict=True):
            assert_same(actual, expected, 2e-5, 2e-5)


def digits(shape, seed=0):
    return np.random.default_rng(seed).integers(-1, 2, shape).astype(np.float32)


def test_scans_and_top_k(model_of):
    body = """
        a = CumSum(x, $0)
        b = CumSum<exclusive = 1>(x, $-1)
        c = CumSum<exclusive = 1, reverse = 1>(x, $0)
        d, e = TopK(x, $[2])
        f, g = TopK<axis = 0, largest = 0>(x, $[1])
    """
    interprets_like_runtime(model_of("float[m, n] x", body), {"x": digits((1, 2))}, {"x": digits((4, 7))})
    interprets_like_runtime(model_of("float[m, n] x", "a, b = TopK<k = 3>(x)", opset=9), {"x": digits((2, 5))})


def test_log_cumulative_sum_exp(model_of):
    inf, nan = np.inf, np.nan
    x = np.float32([[-inf, -inf, 1000, 1000, -1000], [0, inf, inf, -inf, 1], [1, 2, nan, inf, 3]])
    (actual,) = outputs(load(model_of("float[3, 5] x", "y = LogCumSumExp<axis = 1>(x)", opset=29)), x)
    with np.errstate(invalid="ignore"):
        assert_same(actual, np.logaddexp.accumulate(x, 1), rtol=1e-6)


def test_scatters(model_of):
    body = """
        a = ScatterElements<axis = 1, reduction = "add">(x, i, u)
        b = ScatterElements<axis = -1, reduction = "min">(x, i, u)
        c = ScatterND<reduction = "mul">(x, j, v)
    """
    model = model_of("float[m, n] x, int32[p, q] i, float[r, s] u, int64[k, 1] j, float[l, n] v", body)
    feed = {"x": random_array((3, 4)), "i": np.int32([[0, -1, 3], [1, 1, 1]]), "u": random_array((2, 3))}
    interprets_like_runtime(model, feed | {"j": np.int64([[2], [-1], [0]]), "v": random_array((3, 4), seed=1)})


@pytest.mark.parametrize("dtype", [DType.int8, DType.int64, DType.uint64], ids=str)
def test_an_integer_mean_does_not_wrap(model_of, dtype):
    x, updates = random_array(2, dtype), random_array(9, dtype, 1)
    body = 'y = ScatterElements<reduction = "mean">(x, $[0, 0, 0, 0, 0, 0, 0, 0, 0], u)'
    (actual,) = interpreted(model_of(f"{dtype}[2] x, {dtype}[9] u", body, opset=29), x, updates)
    assert actual.tolist() == [(int(x[0]) + sum(updates.tolist())) // 10, x[1]]


def test_a_cache_refuses_a_write_past_its_end(model_of):
    model = model_of("float[2, 4, 3] cache, float[2, n, 3] new, int64[2] at", "y = TensorScatter(cache, new, at)", 24)
    cache, new = random_array((2, 4, 3)), random_array((2, 2, 3), seed=1)
    expected = cache.copy()
    expected[0, 2:], expected[1, :2] = new
    assert_same(interpreted(model, cache, new, np.int64([2, 0]))[0], expected)
    for bad in (3, -2):
        with pytest.raises(FusileError, match=r"TensorScatter .* out of range"):
            interpreted(model, cache, new, np.int64([bad, 0]))


def test_reverse_sequence(model_of):
    body = "a = ReverseSequence(x, n)\nb = ReverseSequence<time_axis = 1, batch_axis = 0>(x, n)"
    model = model_of("float[t, b, 2] x, int64[c] n", body)
    interprets_like_runtime(model, {"x": random_array((3, 3, 2)), "n": np.int64([3, 0, 2])})


def test_selection(model_of):
    body = """
        a = NonZero(x)
        b = Compress<axis = -2>(x, keep)
        c = Compress(x, keep)
        d, e, f, g = Unique<sorted = 0>(x)
        h, i, j, k = Unique<axis = 1>(x)
        l, m, n, o = Unique<axis = -2, sorted = 0>(x)
    """
    feeds = [{"x": digits(shape), "keep": np.array([True, False, True])} for shape in [(1, 30, 2), (2, 3, 1)]]
    interprets_like_runtime(model_of("float[p, q, r] x, bool[s] keep", body), *feeds)


def test_unique_takes_all_nans_as_one(model_of):
    x = np.float32([np.nan, 2, np.nan, 1])
    values, _, inverse, counts = interpreted(model_of("float[n] x", "a, b, c, d = Unique(x)"), x)
    assert_same(values, np.float32([1, 2, np.nan]))
    assert (inverse.tolist(), counts.tolist()) == ([2, 1, 2, 0], [1, 1, 2])


def detections(batches, classes, count, most=20):
    rng = np.random.default_rng(count)
    boxes, scores = rng.random((batches, count, 4), np.float32), rng.random((batches, classes, count), np.float32)
    return {"boxes": boxes, "scores": scores.round(1), "most": np.int64([most])}


DETECTIONS = "float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most"


def test_non_max_suppression(model_of):
    body = """
        a = NonMaxSuppression(boxes, scores, most)
        b = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, $[0.3], $[0.5])
        c = NonMaxSuppression(boxes, scores, most, $[0.3], $[2.0])
        d = NonMaxSuppression(boxes, scores)
    """
    interprets_like_runtime(model_of(DETECTIONS, body), detections(2, 3, 40, most=8), detections(1, 2, 9, most=2))


@pytest.mark.long
def test_compiled_suppression_and_unique_rows(model_of, matches_runtime):
    body = "a = NonMaxSuppression(boxes, scores, most, $[0.3], $[0.5])\nb, c, d, e = Unique<axis = 2>(scores)"
    matches_runtime(model_of(DETECTIONS, body), detections(2, 3, 90), detections(1, 1, 40, 3), detections(1, 1, 1, 0))


def test_determinant(model_of):
    model = model_of("double[b, n, n] x", "y = Det(x)")
    for x in (random_array((3, 6, 6), DType.float64), digits((40, 3, 3)).astype(np.float64), np.ones((2, 0, 0))):
        assert_same(interpreted(model, x)[0], np.linalg.det(x), 1e-12, 1e-12)


def recurrent_model(model_of, kind, attributes, rest="b, n, h"):
    count, gates = 2 if "bidirectional" in attributes else 1, {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    shapes = {"w": (gates * 5, 3), "r": (gates * 5, 5), "b": (gates * 10,), "p": (15,)}
    weights = {name: random_array((count, *shape), seed=len(shape) + ord(name)) / 2 for name, shape in shapes.items()}
    body = f"y, last{', cell' * (kind == 'LSTM')} = {kind}<hidden_size = 5, {attributes}>(x, w, r, {rest})"
    return model_of(f"float[t, s, 3] x, int32[s] n, float[{count}, s, 5] h", body, **weights), count


def sequences(count, time, lengths):
    x, start = random_array((time, len(lengths), 3)), random_array((count, len(lengths), 5), seed=1)
    return {"x": x, "n": np.int32(lengths), "h": start}


@pytest.mark.parametrize(
    ("kind", "attributes", "rest"),
    [
        ("RNN", 'direction = "reverse", clip = 0.7', '"", n'),
        ("RNN", 'direction = "bidirectional", activations = ["Relu", "Softsign"]', "b, n, h"),
        ("GRU", 'direction = "bidirectional", clip = 0.7', "b, n, h"),
        ("GRU", "linear_before_reset = 1", 'b, "", h'),
        ("GRU", 'activations = ["HardSigmoid", "Elu"], activation_alpha = [0.3, 0.9], activation_beta = [0.4]', "b"),
        ("LSTM", 'direction = "bidirectional", clip = 0.7', "b, n, h, h, p"),
        ("LSTM", 'direction = "reverse", input_forget = 1', 'b, n, "", h, p'),
        (
            "LSTM",
            'activations = ["Sigmoid", "ScaledTanh", "Affine"], activation_alpha = [2.0, 0.5], '
            "activation_beta = [0.3, 0.1]",
            "b",
        ),
    ],
)
def test_recurrent_layers(model_of, kind, attributes, rest):
    model, count = recurrent_model(model_of, kind, attributes, rest)
    interprets_like_runtime(model, sequences(count, 1, [1]), sequences(count, 4, [4, 1, 0, 3]))


def test_batch_first_is_time_first_transposed(model_of):
    (plain, _), (turned, _) = (
        recurrent_model(model_of, "GRU", f'direction = "bidirectional", layout = {layout}') for layout in (0, 1)
    )
    x, lengths, start = sequences(2, 2, [2, 1]).values()
    every, last = interpreted(plain, x, lengths, start)
    results = interpreted(turned, x.swapaxes(0, 1), lengths, start.swapaxes(0, 1))
    assert_same(results[0], np.moveaxis(every, 2, 0))
    assert_same(results[1], last.swapaxes(0, 1))


@pytest.mark.long
@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_compiled_recurrent_layers(model_of, matches_runtime, kind):
    model, count = recurrent_model(model_of, kind, 'direction = "bidirectional"')
    matches_runtime(model, sequences(count, 1, [1]), sequences(count, 9, [9, 1, 3]))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ('direction = "up"', "the direction must be one of"),
        ('activations = ["Tanh"]', "needs 2 activations, but has 1"),
        ('activations = ["Tanh", "Gelu"]', "the activation 'Gelu' is not one of"),
    ],
)
def test_recurrent_mistakes(model_of, attributes, message):
    with pytest.raises(FusileError, match=message):
        load(recurrent_model(model_of, "GRU", attributes)[0])

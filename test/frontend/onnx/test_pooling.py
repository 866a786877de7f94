"""Pools and normalisations against ONNX Runtime."""

import re

import numpy as np
import pytest

from fusile import DType, FusileError
from support import assert_same, interpreted, random_array


def each(*calls):
    return "\n".join(f"y{number} = {call}" for number, call in enumerate(calls))


def random_window(rng, rank, longest, dilated=True):
    """ONNX Runtime takes only padding that is shorter than the window."""
    window = rng.integers(1, longest + 1, rank)
    attributes = {"kernel_shape": window.tolist(), "strides": rng.integers(1, 4, rank).tolist()}
    if rng.random() < 0.25:  # It makes the padding negative where a stride skips the last elements.
        attributes["strides"] = np.minimum(attributes["strides"], window).tolist()
        attributes["auto_pad"] = f'"{rng.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])}"'
    else:
        attributes |= {"pads": rng.integers(0, np.tile(window, 2)).tolist(), "ceil_mode": rng.integers(2)}
        attributes["dilations"] = rng.integers(1, 2 + dilated, rank).tolist()
    return ", ".join(f"{name}={value}" for name, value in attributes.items())


@pytest.mark.parametrize(("space", "longest"), [((90,), 40), ((15, 14), 7), ((7, 8, 9), 3)])
def test_windows_of_every_kind(model_of, matches_runtime, space, longest):
    rng, rank, lines = np.random.default_rng(len(space)), len(space), []
    for n in range(6):
        lines += [
            f"max{n}, at{n} = MaxPool<{random_window(rng, rank, longest)}, storage_order={n % 2}>(x)",
            f"mean{n} = AveragePool<{random_window(rng, rank, longest)}>(x)",
            f"padded{n} = AveragePool<{random_window(rng, rank, longest, dilated=False)}, count_include_pad=1>(x)",
            f"norm{n} = LpPool<{random_window(rng, rank, longest)}, p={1 + n % 3}>(x)",
        ]
    x = -np.abs(random_array((2, 2, *space))).round(1)  # With ties, and where a zero from the padding would win.
    matches_runtime(model_of(f"float{list(x.shape)} x", "\n".join(lines), 19), {"x": x}, interpret=True)


def test_pools_on_symbolic_sizes(model_of, matches_runtime):
    body = "best, at = MaxPool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0], ceil_mode=1>(x)\n" + each(
        "AveragePool<kernel_shape=[2, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1>(x)",
        'AveragePool<kernel_shape=[1, 35], strides=[1, 2], auto_pad="SAME_LOWER">(x)',
        *("GlobalAveragePool(x)", "GlobalMaxPool(x)", "GlobalLpPool<p=3>(x)"),
    )
    feeds = [{"x": random_array(shape) - 3} for shape in [(1, 1, 1, 1), (2, 3, 6, 41), (1, 2, 5, 8)]]
    matches_runtime(model_of("float[n,c,h,w] x", body, 19), *feeds)


def test_unpooling_puts_the_maxima_back(model_of, matches_runtime):
    window = "<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 0]>"
    body = f"best, at = MaxPool{window}(x)  shape = Shape(x)\n"
    body += each(f"MaxUnpool{window}(best, at)", f"MaxUnpool{window}(best, at, shape)")
    matches_runtime(model_of("float[n,3,5,6] x", body), {"x": random_array((2, 3, 5, 6))})


def test_normalisations(model_of, matches_runtime):
    body = "v = Exp(s)\n" + each(
        "BatchNormalization<epsilon=0.1>(x, s, b, b, v)",
        "InstanceNormalization(x, s, b)",
        "GroupNormalization<num_groups=2>(x, s, b)",
        *("LRN<size=3, alpha=0.5>(x)", "LRN<size=5, alpha=2.0, beta=0.6, bias=2.0>(x)"),
        *("LpNormalization<axis=1, p=1>(x)", "LpNormalization(x)", "MeanVarianceNormalization<axes=[1, 3]>(x)"),
    )
    parameters = {"s": random_array((6,), seed=1), "b": random_array((6,), seed=2)}
    feeds = [{"x": random_array(shape), **parameters} for shape in [(2, 6, 3, 5), (1, 6, 1, 19)]]
    matches_runtime(model_of("float[n,6,h,w] x, float[6] s, float[6] b", body, 21), *feeds, interpret=True)


@pytest.mark.parametrize(
    ("opset", "parameters", "body"),
    [
        (7, (4, 3), "y = BatchNormalization<spatial=0>(x, p, p, p, p)"),
        (15, (4,), "y, m, v = BatchNormalization<training_mode=1, momentum=0.7>(x, p, p, p, p)"),
    ],
)
def test_other_forms_of_batch_normalization(model_of, matches_runtime, opset, parameters, body):
    feed = {"x": random_array((5, 4, 3)), "p": np.abs(random_array(parameters))}
    inputs = f"float[5,4,3] x, float{list(parameters)} p"
    matches_runtime(
        model_of(inputs, "a = Abs(p)  b = Sqrt(p)\n" + body.replace("p, p)", "a, b)"), opset), feed, interpret=True
    )


def test_an_even_response_window_reaches_further_up(model_of):
    x = np.array([1, 2, 3], np.float32).reshape(1, 3, 1)
    (y,) = interpreted(model_of("float[1,3,1] x", "y = LRN<size=2, alpha=2.0, beta=1.0, bias=0.0>(x)"), x)
    assert_same(y.ravel(), np.array([1 / 5, 2 / 13, 3 / 9], np.float32), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("MaxPool<kernel_shape=[2, 2]>(x)", "kernel_shape [2, 2] must have a size for each spatial axis"),
        ("MaxPool<kernel_shape=[9]>(x)", "a window that spans 9 does not fit"),
        ("LpPool<kernel_shape=[2], p=0>(x)", "p must be positive"),
        ("AveragePool<kernel_shape=[3], strides=[2], dilations=[2], ceil_mode=1, count_include_pad=1>(x)", "disagree"),
        ("MaxUnpool<kernel_shape=[1]>(x, at)", "out of range"),
        ("GroupNormalization<num_groups=2>(x, $[1.0], $[1.0])", "1 channels do not make 2 equal groups"),
        ("LRN<size=0>(x)", "at least one element"),
    ],
)
def test_mistakes(model_of, call, message):
    model = model_of("float[1,1,8] x", f"y = {call}", 21, at=random_array((1, 1, 8), DType.int64))
    with pytest.raises(FusileError, match=re.escape(message)):
        interpreted(model, random_array((1, 1, 8)))

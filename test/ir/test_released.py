"""IR that a release printed must keep its meaning. Never regenerate the files in `released/`: add to them."""

from pathlib import Path

import numpy as np

from fusile import Tensor, TensorType, lang
from support import assert_same, load, outputs, random_array


@lang.op("released_scale", shape=lambda x, **_: x)
def scale(out: lang.Output, x: lang.Input, *, factor: float, mode: tuple):
    lang.foreach(out, lambda index: x[index] * factor)


def test_v1():
    x, ids, state = random_array((3, 8)), np.array([2, -3], np.int32), np.ones((3, 20), np.float16)
    rows, best, bits = outputs(load(Path(__file__).parent / "released" / "v1.mlir"), x, ids, Tensor.from_numpy(state))
    weights = np.exp(x * 0.5 @ ((np.arange(160).reshape(8, 20) % 7 - 3) / 8) + [0.1, -np.inf] * 10)
    assert_same(rows, np.concatenate([x[ids], x[::-1]]))
    assert_same(best, weights.argmax(1) + np.arange(3))
    assert_same(bits, np.array([0, 100], np.uint8))
    assert_same(state, (1 + weights / weights.sum(1, keepdims=True)).astype(np.float16), rtol=2**-10)


@lang.op("released_step", shape=lambda state, *_: TensorType(state.dtype, []), domain="org.released")
def step(total: lang.Output, state: lang.InOut, added: list[lang.Input], taken: list[lang.Input]):
    state[0] += sum(x[0] for x in added) - sum(x[0] for x in taken)
    total[()] = state[0]


def test_v1_with_updates_lists_and_domains():
    state = np.array([100])
    model = load(Path(__file__).parent / "released" / "v1-updates.mlir")
    assert outputs(model, Tensor.from_numpy(state), np.array([7, 3])) == [100 + 7 + 7 - 3]
    assert state == [111]


def test_v2_with_control_flow_and_sizes_from_data():
    model, calls = load(Path(__file__).parent / "released" / "v2-control.mlir"), np.zeros(1, np.int32)
    cases = {
        (3, 1, 2): [[1, 2, 1, 2], [1, 2, 1, 2, 3, 4], [3, 4, 6, 9]],
        (1, 5, 2): [[5], [5, 2, 5, 6], [7, 12]],
        (0, 5, 2): [[], [5, 2], []],
    }
    for (k, *x), expected in cases.items():
        assert [y.tolist() for y in outputs(model, np.array(x), np.array(k), Tensor.from_numpy(calls))] == expected
    assert calls == [1]


def test_v3_with_the_ops_of_language_models():
    x, cache = random_array((4, 32)), np.zeros((1, 2, 2, 1, 4, 32), np.float32)
    model = load(Path(__file__).parent / "released" / "v3-language.mlir")
    inputs = (x, np.int32([0, 3, 4]), np.int32([0, 0]), Tensor.from_numpy(cache))
    cached, windowed, quantized, grouped, convolved, scanned, sampled = outputs(model, *inputs)

    def attended(scale, seen):
        weights = np.exp(scale * x.astype(np.float64) @ x.T) * seen
        return np.float32(weights / weights.sum(1, keepdims=True) @ x)[:, None]

    together, gaps = np.equal.outer(*[[0, 0, 0, 1]] * 2), np.subtract.outer(range(4), range(4))
    assert_same(cached, attended(32**-0.5, together & (gaps >= 0)), atol=1e-5)
    assert_same(cache[0, :, 0, 0, :3], np.stack([x[:3], x[:3]]))
    assert_same(windowed, attended(0.125, together & (abs(gaps) < 2)), atol=1e-5)
    steps = np.round((np.arange(128).reshape(4, 32) % 7 - 3) / 3 * 127)
    assert_same(quantized, np.float32(x @ steps.T * np.float16(0.75 / 127)), atol=1e-3)
    assert_same(grouped, x[:, :2] * np.float32([[1], [1], [1], [-1]]))
    assert_same(convolved, 2 * x + np.float32(together & (gaps == 1)) @ x, atol=1e-6)
    assert_same(scanned, 2 * np.float32(together & (gaps >= 0)) @ x, atol=1e-5)
    assert_same(sampled, x.argmax(1))

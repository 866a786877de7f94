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

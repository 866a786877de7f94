"""ONNX leaves the generator open, so draws are checked against their distributions, and against SplitMix64."""

import math

import numpy as np
import pytest

from fusile import FusileError, onnx_backend
from fusile.frontend.graph import noise
from support import assert_same, graph_of, interpreted, load, outputs

SEED = np.array(7)
COUNT = 20_000


def assert_follows(draws, cumulative):
    """The Kolmogorov-Smirnov test, at a level of 0.001."""
    found = np.vectorize(cumulative)(np.sort(draws.astype(np.float64), axis=None))
    assert np.abs(found - np.linspace(0, 1, draws.size)).max() < 1.95 / math.sqrt(draws.size)


def assert_independent(*draws):
    correlations = np.corrcoef([each.ravel() for each in draws]) - np.eye(len(draws))
    assert np.abs(correlations).max() < 4 / math.sqrt(draws[0].size)


def test_the_bits_are_splitmix64s():
    key = np.array(0, np.uint64)
    bits = interpreted(graph_of(lambda key: [noise.subkey(key, n) for n in range(2)], key), key)
    assert list(map(int, bits)) == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_distributions(model_of):
    body = f"""
        uniform = RandomUniform<shape=[{COUNT}], low=-2.0, high=6.0>()
        normal = RandomNormal<shape=[2, {COUNT // 2}], mean=3.0, scale=0.5, dtype=11>()
        half = RandomUniformLike<dtype=10>(p)
        coins = Bernoulli<dtype=9>(p)
        logits = Log(p)
        classes = Multinomial<sample_size={COUNT}>(logits)
    """
    p = np.tile(np.array([0, 0.25, 1, 0.75], np.float32), (2, 1))
    uniform, normal, half, _, classes = interpreted(model_of("float[n,4] p", body), p, SEED)
    assert [x.dtype for x in (uniform, normal, half, classes)] == [np.float32, np.float64, np.float16, np.int32]
    assert_follows(uniform, lambda x: (x + 2) / 8)
    assert_follows(normal, lambda x: (1 + math.erf((x - 3) / 0.5 / math.sqrt(2))) / 2)
    assert_independent(uniform, normal, *classes)
    assert classes.min() == 1
    np.testing.assert_allclose(np.bincount(classes[0]) / COUNT, p[0] / 2, atol=0.01)
    model = model_of("float[n,4] p", "half = RandomUniformLike<dtype=10>(p)  coins = Bernoulli(p)")
    half, coins = interpreted(model, np.tile(p[0], (COUNT, 1)), SEED)
    assert 0 < half.min() < half.max() < 1
    assert (coins[:, 0].max(), coins[:, 2].min()) == (0, 1)
    np.testing.assert_allclose(coins.mean(0), p[0], atol=0.01)


def test_nodes_iterations_and_seeds_draw_afresh(model_of):
    body = """
        a = RandomNormalLike(x)  b = RandomNormalLike(x)
        c = RandomUniformLike<seed=1.0>(x)  same = RandomUniformLike<seed=1.0>(x)
        rows = Loop(trips, "") <body = g (int64 i, bool go) => (bool on, float[n] row) {
            on = Identity(go)  row = RandomUniformLike<seed=1.0>(x)
        }>
    """
    source, x, trips = model_of("float[n] x, int64 trips", body), np.zeros(1000, np.float32), np.array(3)
    model = load(source)
    assert list(model.input_names) == ["x", "trips", "random_seed"]
    a, b, c, same, rows = results = outputs(model, {"x": x, "trips": trips})
    assert_same(c, same)
    assert_independent(a, b, c, *rows, *outputs(model, x, trips, np.array(1))[:3])
    for actual, expected in zip(results, interpreted(source, x, trips, np.array(0)), strict=True):
        assert_same(actual, expected, 1e-5, 1e-5)


def test_the_seed_gives_way_to_an_input_of_its_name(model_of):
    model = load(model_of("float[2] random_seed", "y = Bernoulli(random_seed)"))
    assert list(model.input_names) == ["random_seed", "random_seed_"]


def test_refusals(model_of):
    with pytest.raises(FusileError, match="RandomNormalLike 'y': its dtype must be a float, not int32"):
        load(model_of("int32[2] x", "y = RandomNormalLike(x)"))
    with pytest.raises(FusileError, match=r"Bernoulli 'y': .* load the model with InferenceSession"):
        onnx_backend.prepare(model_of("float[2] x", "y = Bernoulli(x)"))

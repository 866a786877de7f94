"""`ops.sample` against the exact distribution. test/pytorch compares the kept sets with transformers'."""

import functools

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, ops
from nvidia_tools import assemble
from support import FLOATS, assert_same, gpu, graph_of, interpreted, load, outputs, random_array

F32, I64 = DType.float32, DType.int64


def sampler(vocabulary="vocabulary", dtype=F32):
    types = [TensorType(dtype, ["rows", vocabulary]), *(TensorType(each, []) for each in (I64, F32, I64, F32))]
    return Graph("test", lambda x, seed, t, k, p: ops.sample(x, seed, temperature=t, top_k=k, top_p=p), types)


@functools.cache
def runner(way):
    if way == "interpreted":
        return functools.partial(interpreted, sampler())
    return functools.partial(outputs, gpu_model() if way == "gpu" else load(sampler()))


@functools.cache
def gpu_model():
    return load(sampler(), device=gpu(), verify=False)


def draw(logits, seed=0, temperature=1, top_k=0, top_p=1, *, times=None, run="compiled"):
    rows = np.asarray(logits) if times is None else np.tile(np.float32(logits), (times, 1))
    settings = np.array(seed), np.array(temperature, np.float32), np.array(top_k), np.array(top_p, np.float32)
    return (runner(run) if isinstance(run, str) else run)(rows, *settings)[0]


def exact(logits, temperature, top_k, top_p):
    order = np.argsort(-logits)[: top_k or None]
    weights = np.exp((logits[order].astype(np.float64) - logits.max()) / temperature)
    weights *= np.cumsum(weights) - weights < top_p * weights.sum()
    probabilities = np.zeros(len(logits))
    probabilities[order] = weights / weights.sum()
    return probabilities


WAYS = ["compiled", "interpreted", "gpu"]
SETTINGS = [(1, 0, 1), (0.6, 0, 1), (1.5, 30, 1), (1, 0, 0.6), (3, 0, 0.02), (2, 200, 0.5)]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_the_distribution_is_the_exact_one(settings):
    logits, times = random_array(1100) * 2, 10000
    counts = np.bincount(draw(logits, 1, *settings, times=times), minlength=len(logits))
    expected = exact(logits, *settings) * times
    assert not counts[expected == 0].any()
    assert counts[expected > 15].all()
    bins = np.where(expected >= 10, np.arange(len(logits)) + 1, 0)  # Rare tokens count as one.
    found, wanted = (np.bincount(bins, each) for each in (counts, expected))
    found, wanted = found[wanted > 0], wanted[wanted > 0]
    freedom = len(wanted) - 1
    assert ((found - wanted) ** 2 / wanted).sum() < freedom + 4 * np.sqrt(2 * freedom)


def test_rows_and_seeds_draw_independently():
    first, second = (draw(np.zeros(4), seed, times=8000) for seed in (0, 1))
    for one, other in ((first[::2], first[1::2]), (first, second), (first[1:], second[:-1])):
        counts = np.bincount(one * 4 + other, minlength=16)
        assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 44  # Chi-squared at 15 degrees and 1e-4.


@pytest.mark.parametrize("vocabulary", [1, 7, 512, 1541])
@pytest.mark.parametrize("way", ["compiled", "gpu"])
def test_a_seed_gives_the_same_token_everywhere(vocabulary, way):
    logits = random_array((5, vocabulary)) * 2
    for settings in [(0, 3, 0.5), *SETTINGS[1::2]]:
        assert_same(draw(logits, -7, *settings, run=way), draw(logits, -7, *settings, run="interpreted"))
    assert draw(logits[:0], run=way).shape == (0,)


@pytest.mark.long
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_dtype_thread_count_and_device_at_a_real_size(dtype):
    graph, logits = sampler(49152, dtype), random_array((3, 49152), dtype)
    on_gpu = load(graph, device=gpu())
    assert assemble(on_gpu._artifact.device_code.ptx, "sm_80").spilled_bytes == 0
    for model in (load(graph, threads=1), load(graph, threads=3), on_gpu):
        for settings in [(0, 0, 1), *SETTINGS]:
            expected = draw(logits, 5, *settings, run=functools.partial(interpreted, graph))
            assert_same(draw(logits, 5, *settings, run=functools.partial(outputs, model)), expected)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("logits", "settings", "kept"),
    [
        ([1, 3, 3, -np.inf], {"temperature": 0}, {1}),
        ([-0.0, 0.0, -1], {"temperature": 0}, {0}),
        ([1, 3, 3, 2], {"top_k": 1}, {1, 2}),
        ([-1, -0.0, 0.0, -0.5], {"top_k": 1}, {1, 2}),
        ([3, 2, 2, 1.9], {"top_k": 2}, {0, 1, 2}),
        ([3, 2, 2, 1.9], {"top_p": 0.5}, {0, 1, 2}),
        ([1, 3, 3, 2.9], {"top_p": 0}, {1, 2}),
        ([0, 0.5], {"top_k": 2**62}, {0, 1}),
        ([-np.inf, 0, -np.inf, 0.5], {"top_k": 3, "temperature": 3e38}, {1, 3}),
        ([1, 2, 3], {"top_k": 2, "temperature": 1e30}, {1, 2}),
        ([1, 2, 1.999], {"temperature": 1e-44}, {1}),
        ([np.inf, 3e38, np.inf, -np.inf], {"top_k": 3}, {0, 2}),
        ([-3e38, 3e38], {}, {1}),
        ([-2e38, 2e38], {"temperature": 3e38}, {0, 1}),
    ],
    ids=str,
)
def test_ties_and_extremes(logits, settings, kept, way):
    assert set(draw(logits, times=24, run=way, **settings).tolist()) == kept


@pytest.mark.parametrize("way", WAYS)
def test_bad_data_is_an_error(way):
    for message, last_row, settings in [
        ("in row 1, a logit is NaN", [0, np.nan, np.inf], {}),
        ("in row 1, a logit is NaN", [np.nan, 1, 2], {"temperature": 0}),
        ("in row 1, all logits are -inf", [-np.inf] * 3, {"top_p": 0.5}),
        *(("temperature must be finite and not negative", [0] * 3, {"temperature": t}) for t in (-1, np.inf, np.nan)),
        ("top_k cannot be negative", [0] * 3, {"top_k": -1}),
        *(("top_p must be from 0 to 1", [0] * 3, {"top_p": p}) for p in (-0.1, 1.1, np.nan)),
    ]:
        with pytest.raises(FusileError, match=f"sample: .*{message}"):
            draw(np.float32([[1, 2, 3], last_row]), run=way, **settings)
    with pytest.raises(FusileError, match="nothing to draw from a vocabulary of 0"):
        draw(np.zeros((1, 0), np.float32), run=way)


@pytest.mark.parametrize(
    ("message", "arguments"),
    [
        ("the temperature must be finite and not negative, but it is -1", {"temperature": -1}),
        ("top_k cannot be negative", {"top_k": -3}),
        ("top_k must be an integer", {"top_k": 0.5}),
        ("top_p must be from 0 to 1, but it is nan", {"top_p": np.nan}),
        ("the seed must be an integer", {"seed": 1.5}),
        (r"\[3\] does not broadcast to \[2\]", {"temperature": np.ones(3)}),
        ("needs float operands", {"logits": np.ones(3, np.int32)}),
        (r"logits must be \[..., vocabulary\]", {"logits": 1.0}),
    ],
)
def test_mistakes_in_the_graph(message, arguments):
    with pytest.raises(FusileError, match=f"sample: {message}"):
        Graph("test", lambda: ops.sample(**{"logits": np.ones((2, 5), np.float32), "seed": 0, **arguments}))


def test_a_row_with_its_own_seed_and_settings_draws_as_it_would_alone():
    logits = random_array((2, 2, 600))
    seeds, temperatures, counts = [[5, 2**40], [-1, 5]], [[1.0, 0.0], [0.7, 2.0]], [0, 20]

    def forward(x):
        together = ops.sample(x, np.array(seeds), temperature=temperatures, top_k=counts, top_p=0.9)
        alone = [
            ops.sample(x[i, j], seeds[i][j], temperature=temperatures[i][j], top_k=counts[j] or None, top_p=0.9)
            for i, j in np.ndindex(2, 2)
        ]
        return together, ops.stack(alone).reshape(2, 2)

    together, alone = interpreted(graph_of(forward, logits), logits)
    assert_same(together, alone)
    assert together[0, 1] == logits[0, 1].argmax()


def test_the_gpu_kernels_do_not_spill():
    assembled = assemble(gpu_model()._artifact.device_code.ptx, "sm_80")
    assert assembled.spilled_bytes == 0, assembled.log

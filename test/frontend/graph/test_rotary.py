"""Rotary embeddings against NumPy's complex numbers in float64."""

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, ops
from support import FLOATS, assert_same, gpu, graph_of, interpreted, load, outputs, random_array

POSITIONS = np.array([0, 1, 77, 131071, 1_000_003, 2**24 + 1, -5])
TOLERANCES = {DType.float64: 1e-12, DType.float32: 2e-6, DType.float16: 4e-3, DType.bfloat16: 3e-2}
KINDS = [(pairs, interleaved) for pairs in (16, 5) for interleaved in (False, True)]


def frequencies(pairs):
    return 500000.0 ** -(np.arange(pairs) / max(pairs, 1))


def rotated(x, positions, pairs, interleaved):
    result, end = x.astype(np.float64), 2 * pairs
    real, imaginary = (slice(0, end, 2), slice(1, end, 2)) if interleaved else (slice(pairs), slice(pairs, end))
    turns = np.exp(1j * positions[..., None, None] * frequencies(pairs))
    points = (result[..., real] + 1j * result[..., imaginary]) * turns
    result[..., real], result[..., imaginary] = points.real, points.imag
    return result.astype(x.dtype)


def all_kinds(x, positions):
    return [ops.rotary_embedding(x, positions, frequencies(n), interleaved=interleaved) for n, interleaved in KINDS]


@pytest.mark.parametrize("device", [None, pytest.param(gpu, marks=pytest.mark.long)], ids=["default", "gpu"])
def test_each_kind_is_accurate_at_large_positions(device):
    x = random_array((len(POSITIONS), 3, 32))
    graph = graph_of(all_kinds, x, POSITIONS, shapes=[["tokens", "heads", 32], ["tokens"]])
    model = load(graph, device=device and device())
    for count in (len(x), 1, 0):
        for result, kind in zip(outputs(model, x[:count], POSITIONS[:count]), KINDS, strict=True):
            assert_same(result, rotated(x[:count], POSITIONS[:count], *kind), atol=2e-6)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("positions", [POSITIONS.astype(np.int32), np.stack([POSITIONS, POSITIONS / 4])])
def test_dtypes_and_a_batch_axis(dtype, positions):
    x = random_array((2, len(POSITIONS), 2, 32), dtype)
    for result, kind in zip(interpreted(graph_of(all_kinds, x, positions), x, positions), KINDS, strict=True):
        assert_same(result, rotated(x, positions, *kind), atol=TOLERANCES[dtype])


@pytest.mark.long
def test_all_sizes_can_be_symbolic():
    x = random_array((len(POSITIONS), 2, 12))
    x[..., 11] = np.inf  # It is never rotated.
    shapes = [["tokens", "heads", "size"], ["tokens"], ["pairs"]]
    model = load(graph_of(ops.rotary_embedding, x, POSITIONS, frequencies(1), shapes=shapes))
    for pairs in (0, 1, 5):
        assert_same(outputs(model, x, POSITIONS, frequencies(pairs))[0], rotated(x, POSITIONS, pairs, False), atol=2e-6)
    with pytest.raises(FusileError, match=r"rotary_embedding: 7 \(pairs\) frequencies need heads of twice that size"):
        outputs(model, x, POSITIONS, frequencies(7))


@pytest.mark.parametrize(
    ("message", "x", "positions", "given"),
    [
        (r"x must be \[..., tokens, heads, size\]", np.ones((2, 4)), [0, 1], [1.0]),
        ("needs float operands", np.ones((2, 1, 4), np.int32), [0, 1], [1.0]),
        (r"\[3\] does not broadcast to \[2\]", np.ones((2, 1, 4)), [0, 1, 2], [1.0]),
        ("positions must be numbers", np.ones((2, 1, 4)), [True, False], [1.0]),
        ("frequencies must be a vector of floats", np.ones((2, 1, 4)), [0, 1], 10000.0),
        ("3 frequencies need heads of twice that size, but theirs is 4", np.ones((2, 1, 4)), [0, 1], [1.0] * 3),
    ],
)
def test_mistakes(message, x, positions, given):
    with pytest.raises(FusileError, match=f"rotary_embedding: {message}"):
        Graph("test", lambda: ops.rotary_embedding(x, positions, given))

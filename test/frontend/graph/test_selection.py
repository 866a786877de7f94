import numpy as np
import pytest

from fusile import DType, FusileError, dim, ops
from support import assert_same, graph_of, interpreted, load, outputs, random_array

SHAPES = [(0, 3), (2, 0), (1, 1), (4, 5), (30, 41)]


def digits(shape, seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def assert_all_same(results, expected):
    for actual, wanted in zip(results, expected, strict=True):
        assert_same(actual, wanted)


def test_one_model_gives_every_count():
    graph = graph_of(lambda x: (*ops.nonzero(x), x[x > 0] * 2), digits((1, 1)), shapes=[["m", "n"]])
    model = load(graph)
    for x in [*map(digits, SHAPES), np.zeros((3, 3), np.float32), np.float32([[np.nan, -0.0, 1]])]:
        assert_all_same(outputs(model, x), [*np.nonzero(x), x[x > 0] * 2])


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, m: x[m[:, :, 0]],
        lambda x, m: x[:, m[0]],
        lambda x, m: x[None, ..., m[0, 0]],
        lambda x, m: x[m[:, 0, 0], 1:, 2],
        lambda x, m: x[1, [True, False, True, True]],
        lambda x, m: x[np.eye(3, 4, dtype=bool)],
    ],
)
def test_masks_index_as_in_numpy(pick):
    x, mask = random_array((3, 4, 5)), random_array((3, 4, 5), DType.bool)
    assert_same(interpreted(graph_of(pick, x, mask), x, mask)[0], pick(x, mask))


def test_compress_and_repeat():
    def forward(np_or_ops, x, counts, rows):
        return [
            np_or_ops.compress(counts > 1, x, axis=1),
            np_or_ops.compress(counts > 0, x),
            np_or_ops.compress([False, True], x, axis=0),
            np_or_ops.repeat(x, counts, axis=1),
            np_or_ops.repeat(x, counts[:1], axis=0),
            np_or_ops.repeat(x, [2, 0, 1], axis=0),
            np_or_ops.repeat(x, rows, axis=1),
            np_or_ops.repeat(x, 2),
            np_or_ops.repeat(x, 0, axis=0),
        ]

    x, counts = random_array((3, 4)), np.int8([2, 0, 3, 1])
    graph = graph_of(lambda x, counts: forward(ops, x, counts, 3), x, counts)
    assert_all_same(interpreted(graph, x, counts), forward(np, x, counts, 3))


@pytest.mark.long
def test_repeat_by_sizes_and_by_data():
    x, counts = random_array(4), np.int32([2, 0, 3, 1])
    graph = graph_of(lambda x, c: (ops.repeat(x, c), ops.repeat(x, dim("n"))), x, counts, shapes=[["n"], ["n"]])
    model = load(graph)
    for n in (0, 1, 4):
        assert_all_same(outputs(model, x[:n], counts[:n]), [np.repeat(x[:n], counts[:n]), np.repeat(x[:n], n)])
    with pytest.raises(FusileError, match=r"repeat: .*-1"):
        model.execute(x, counts - 1)


def test_counts_whose_sum_would_wrap_are_an_error():
    x, counts = random_array(4), np.full(4, 2**62)
    with pytest.raises(FusileError, match=r"repeat: .* can be at most"):
        interpreted(graph_of(ops.repeat, x, counts), x, counts)


def test_unique():
    model = load(graph_of(ops.unique_all, digits((1, 1)), shapes=[["m", "n"]]))
    for x in [*map(digits, SHAPES), np.float32([[np.nan, 1, -0.0], [0, np.nan, 1]])]:
        assert_all_same(outputs(model, x), np.unique_all(x))


def test_the_parts_of_unique():
    x = random_array((5, 90), DType.uint8)
    graph = graph_of(lambda x: (ops.unique_values(x), *ops.unique_counts(x), *ops.unique_inverse(x)), x)
    assert_all_same(interpreted(graph, x), [np.unique(x), *np.unique_counts(x), *np.unique_inverse(x)])


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: ops.nonzero(x[0, 0]), "rank 0 has no coordinates"),
        (lambda x: x[x[0] > 0], "the mask has size 3, but axis 0 has size 2"),
        (lambda x: x[0, x > 0], "too many indices"),
        (lambda x: ops.compress(x > 0, x), "the condition must be a vector"),
        (lambda x: ops.compress([False, False, True], x, axis=0), "index 2 is out of range"),
        (lambda x: ops.repeat(x, -1), "cannot repeat an element -1 times"),
        (lambda x: ops.repeat(x, [1, -2], axis=0), "cannot repeat an element -2 times"),
        (lambda x: ops.repeat(x, [1, 2], axis=1), "does not broadcast"),
        (lambda x: ops.repeat(x, 1.5), "needs integer operands"),
    ],
)
def test_mistakes(forward, message):
    with pytest.raises(FusileError, match=message):
        graph_of(forward, random_array((2, 3)))

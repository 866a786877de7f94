import numpy as np
import pytest

from fusile import DType, FusileError, dim, ops
from support import assert_same, gpu, graph_of, interpreted, load, outputs, random_array

ON_BOTH_TARGETS = pytest.mark.parametrize("device", [lambda: None, gpu], ids=["default", "gpu"])
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 0.0, 1e-40, -1e-40]


def with_ties(shape, dtype=DType.float32):
    x = random_array(shape, dtype)
    pool = np.array(SPECIAL).astype(x.dtype) if dtype.is_float else random_array(5, dtype)
    return np.where(random_array(shape, DType.bool, 1), x, np.random.default_rng(2).choice(pool, shape))


def descending_order(x, axis=-1):
    ranks = np.unique(x.astype(np.float64) if x.dtype.kind in "fV" else x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks, axis, stable=True)


@ON_BOTH_TARGETS
def test_any_k_of_any_length(device):
    graph = graph_of(
        lambda x, k: ops.top_k(x, dim("k")), np.float32([[0]]), np.float32([0]), shapes=[["m", "n"], ["k"]]
    )
    model = load(graph, device=device())
    cases = [(0, 4, 2), (2, 0, 0), (2, 5, 0), (1, 1, 1), (3, 33, 33), (3, 65, 1), (5, 700, 700), (2, 2100, 40)]
    for rows, length, k in cases:
        for x in (with_ties((rows, length)), np.sort(with_ties((rows, length)))):
            values, positions = outputs(model, x, np.zeros(k, np.float32))
            assert_same(positions, descending_order(x)[:, :k])
            assert values.tobytes() == np.take_along_axis(x, positions, 1).tobytes()
    with pytest.raises(FusileError, match=r"top_k: k is 3 .* but the axis has only 2"):
        model.execute(with_ties((1, 2)), np.zeros(3, np.float32))


@pytest.mark.parametrize(
    "dtype",
    [
        dtype if dtype in (DType.int64, DType.bfloat16) else pytest.param(dtype, marks=pytest.mark.long)
        for dtype in DType
    ],
    ids=str,
)
def test_every_dtype_along_a_middle_axis(dtype):
    x = with_ties((2, 150, 3), dtype)
    order = np.argsort(x.astype(np.float64) if dtype.is_float else x, 1, stable=True)
    graph = graph_of(lambda x: (ops.argsort(x, axis=1), ops.sort(x, axis=1)), x)
    for positions, values in (outputs(load(graph), x), interpreted(graph, x)):
        assert_same(positions, order)
        assert_same(values, np.take_along_axis(x, order, 1))
    assert_same(interpreted(graph_of(lambda x: ops.argsort(x, 1, descending=True), x), x)[0], descending_order(x, 1))


@ON_BOTH_TARGETS
def test_searchsorted(device):
    def forward(table, values):
        return [ops.searchsorted(table, values, side=side) for side in ("left", "right")]

    values = with_ties((3, 21))
    model = load(graph_of(forward, values[0], values, shapes=[["n"], [3, 21]]), device=device())
    for length in (0, 1, 2, 7, 100):
        table = np.sort(with_ties(length))
        for actual, side in zip(outputs(model, table, values), ("left", "right"), strict=True):
            assert_same(actual, np.searchsorted(table, values, side))


def test_searchsorted_promotes_and_takes_a_sorter():
    table, values = np.int8([5, -3, 9, 0]), np.int32([-300, 0, 6, 300])
    graph = graph_of(lambda a, b: ops.searchsorted(a, b, sorter=ops.argsort(a)), table, values)
    assert interpreted(graph, table, values)[0].tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: ops.top_k(x, 4), "k is 4, but the axis has only 3"),
        (lambda x: ops.top_k(x, -1), "k cannot be negative"),
        (lambda x: ops.top_k(x, x[0, 0]), "k must be a number or a size"),
        (lambda x: ops.sort(x, axis=2), "axis 2 is out of range"),
        (lambda x: ops.searchsorted(x, 1.0), "searches a vector"),
        (lambda x: ops.searchsorted(x[0], 1.0, side="middle"), "side must be"),
    ],
)
def test_mistakes(forward, message):
    with pytest.raises(FusileError, match=message):
        graph_of(forward, random_array((2, 3)))

import numpy as np
import pytest

from fusile import DType, FusileError, ops
from support import assert_same, gpu, graph_of, interpreted, load, outputs, random_array

ON_BOTH_TARGETS = pytest.mark.parametrize("device", [lambda: None, gpu], ids=["default", "gpu"])
REDUCTIONS = {None: lambda _, new: new, "add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


def indices_into(size, shape):
    return np.random.default_rng(3).integers(-size, max(size, 1), shape)


def one_by_one(x, indices, updates, axis, reduce):
    result = x.copy()
    for at in np.ndindex(indices.shape):
        target = (*at[:axis], indices[at], *at[axis + 1 :])
        result[target] = REDUCTIONS[reduce](result[target], updates[at])
    return result


@ON_BOTH_TARGETS
def test_updates_apply_in_order_at_every_size(device):
    def forward(x, indices, updates):
        return [ops.scatter_along_axis(x, indices, updates, axis=1, reduce=reduce) for reduce in (None, "add")]

    samples = np.float32([[0]]), np.int64([[0]]), np.float32([[0]])
    model = load(graph_of(forward, *samples, shapes=[["m", "n"], ["m", "k"], ["m", "k"]]), device=device())
    for rows, length, count in [(0, 2, 2), (2, 0, 0), (2, 3, 0), (1, 1, 1), (3, 7, 300), (20, 50, 9)]:
        x, indices = random_array((rows, length)), indices_into(length, (rows, count))
        updates = random_array((rows, count), seed=1)
        for actual, reduce in zip(outputs(model, x, indices, updates), (None, "add"), strict=True):
            assert_same(actual, one_by_one(x, indices, updates, 1, reduce))  # To the last bit.
        assert_same(x, random_array((rows, length)))
    for bad in (50, -51):
        indices[-1, -1] = bad
        with pytest.raises(FusileError, match=f"scatter_along_axis: index {bad} is out of range .* size 50"):
            model.execute(x, indices, updates)


@ON_BOTH_TARGETS
def test_slices_of_bytes(device):
    def forward(x, indices, updates):
        return [ops.scatter(x, indices, updates, reduce=reduce) + 1 for reduce in (None, "multiply")]

    x, updates = random_array((3, 2, 2, 131), DType.int8), random_array((2, 4, 2, 131), DType.int8, 1)
    indices = np.stack([indices_into(3, (2, 4)), indices_into(2, (2, 4))], -1).astype(np.int32)
    results = outputs(load(graph_of(forward, x, indices, updates), device=device()), x, indices, updates)
    for actual, reduce in zip(results, (None, "multiply"), strict=True):
        expected = x.copy()
        for at in np.ndindex(2, 4):
            expected[tuple(indices[at])] = REDUCTIONS[reduce](expected[tuple(indices[at])], updates[at])
        assert_same(actual, expected + 1)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
@pytest.mark.parametrize("dtype", [DType.bool, DType.uint64, DType.float64], ids=str)
def test_every_reduction_on_part_of_a_tensor(dtype, compiled):
    x, indices, updates = (
        random_array((4, 5, 11), dtype),
        indices_into(4, (6, 3, 10)),
        random_array((6, 3, 10), dtype, 1),
    )
    if dtype.is_float:
        x[0, 0], updates[0, 1] = np.nan, np.nan
    graph = graph_of(lambda *a: [ops.scatter_along_axis(*a, axis=0, reduce=r) for r in REDUCTIONS], x, indices, updates)
    results = outputs(load(graph), x, indices, updates) if compiled else interpreted(graph, x, indices, updates)
    for actual, reduce in zip(results, REDUCTIONS, strict=True):
        assert_same(actual, one_by_one(x, indices, updates, 0, reduce))


def test_halves_add_up_in_float32():
    x, indices = np.zeros(2, np.float16), np.zeros(3000, np.uint8)
    graph = graph_of(lambda x, indices: ops.scatter_along_axis(x, indices, 1, axis=0, reduce="add"), x, indices)
    assert_same(interpreted(graph, x, indices)[0], np.float16([3000, 0]))


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: ops.scatter(x, [[0]], 1.0, reduce="mean"), "reduce must be one of None, 'add'"),
        (lambda x: ops.scatter(x, [[0, 0, 0]], 1.0), "a fixed size of at most 2"),
        (lambda x: ops.scatter(x, [[0]], np.ones(3)), "updates of float64 do not fit"),
        (lambda x: ops.scatter(x, [[0]], np.ones(2, np.float32)), "does not broadcast"),
        (lambda x: ops.scatter_along_axis(x, x, x, axis=0), "indices must be integers"),
        (lambda x: ops.scatter_along_axis(x, [0], 1.0, axis=0), "the indices have rank 1"),
        (lambda x: ops.scatter_along_axis(x, [[2]], 1.0, axis=0), "index 2 is out of range"),
        (lambda x: ops.scatter_along_axis(x, [[0] * 4], 1.0, axis=0), "the indices have size 4 but the tensor 3"),
    ],
)
def test_mistakes(forward, message):
    with pytest.raises(FusileError, match=message):
        graph_of(forward, random_array((2, 3)))

import numpy as np
import pytest

from fusile import CPU, DType, FusileError, TensorType, ops
from support import assert_same, gpu, graph_of, interpreted, kernel_count, load, outputs, random_array, run

ON_BOTH_TARGETS = pytest.mark.parametrize("device", [lambda: None, gpu], ids=["default", "gpu"])


@ON_BOTH_TARGETS
def test_both_axes_at_every_size(device):
    def forward(x):
        return ops.cumulative_sum(x, axis=0), ops.cumulative_sum(x, axis=1)

    model = load(graph_of(forward, np.int64([[0]]), shapes=[["m", "n"]]), device=device())
    long = 200_003 if model.device == CPU() else 3_101  # Enough for three pieces.
    for shape in [(0, 0), (0, 3), (3, 0), (1, 1), (5, 33), (20, 70), (2, long), (long, 2)]:
        x = random_array(shape, DType.int64)
        for axis, actual in enumerate(outputs(model, x)):
            assert_same(actual, np.cumsum(x, axis))


def test_types_and_initial_elements():
    def forward(small, flags, halves):
        return (
            ops.cumulative_sum(small, axis=1),
            ops.cumulative_prod(small, axis=0, dtype=DType.uint8, include_initial=True),
            ops.cumulative_sum(flags, include_initial=True),
            ops.cumulative_sum(halves),
        )

    small, flags, halves = random_array((3, 9), DType.uint8), random_array(9, DType.bool), np.ones(5000, np.float16)
    expected = [
        np.cumulative_sum(small, axis=1),
        np.cumulative_prod(small, axis=0, dtype=np.uint8, include_initial=True),
        np.cumulative_sum(flags, include_initial=True),
        np.arange(1, 5001).astype(np.float16),
    ]
    graph = graph_of(forward, small, flags, halves)
    for results in (outputs(load(graph), small, flags, halves), interpreted(graph, small, flags, halves)):
        for actual, wanted in zip(results, expected, strict=True):
            assert_same(actual, wanted)


def test_a_long_sum_is_accurate_and_the_same_for_every_thread_count():
    x = np.abs(random_array(1_000_003)) + 100
    x[0] = -0.0
    one, three = (run(ops.cumulative_sum, x, device=CPU(), threads=threads) for threads in (1, 3))
    assert_same(one, np.cumsum(x, dtype=np.float64).astype(np.float32), rtol=2e-7)
    assert_same(three, one)
    assert np.signbit(one[0])


def test_neighbours_fuse_into_it():
    def forward(x):
        return ops.flip(ops.cumulative_sum(ops.exp(ops.flip(x, 1)), axis=1), 1) * 2

    x = random_array((4, 300))
    assert kernel_count(lambda x: ops.cumulative_sum(ops.exp(x), axis=1) * 2, TensorType(DType.float32, x.shape)) == 1
    assert_same(run(forward, x), np.cumsum(np.exp(x[:, ::-1]), 1)[:, ::-1] * 2, rtol=1e-5)


def test_a_matrix_needs_an_axis():
    with pytest.raises(FusileError, match="cumulative_sum: needs an axis for a tensor of rank 2"):
        graph_of(ops.cumulative_sum, random_array((2, 2)))

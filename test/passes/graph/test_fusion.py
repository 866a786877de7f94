"""What becomes one kernel, what must not, and that either way the answer is the interpreter's."""

import numpy as np
import pytest

from fusile import DType, ops
from support import assert_same, graph_of, interpreted, load, outputs, random_array

W, BIAS = random_array((64, 96), seed=7) / 8, random_array((96,), seed=8)
ROWS, SYMBOLIC = (5, 37, 64), ["batch", "length", 64]
IDS = np.arange(-20, 20).reshape(4, 10) % 5


def chain(x, length):
    for _ in range(length):
        x = ops.tanh(x) + 0.5
    return x


def stencil(x):
    for _ in range(12):
        x = (x[..., 1:] + x[..., :-1]) * 0.5
    return x


# name: (function of two tensors of shape ROWS, kernels)
CASES = {
    "add + layer norm": (lambda x, y: ops.layer_norm(x + y, W[:, 0], W[:, 1]), 1),
    "add + layer norm, and the sum": (lambda x, y: (total := x + y, ops.layer_norm(total)), 1),
    "scale + mask + softmax": (lambda x, y: ops.softmax(x * 0.125 + y[:, :1]), 1),
    "scale + where + softmax": (lambda x, y: ops.softmax(ops.where(y[:, :1] > 0, x * 0.125, -1e9)), 1),
    "scale + causal mask + softmax": (lambda x, y: ops.softmax(ops.where(ops.tril(y) != 0, x / 8, -np.inf)), 1),
    "matmul + bias + gelu": (lambda x, y: ops.gelu(x @ W + BIAS), 1),
    "matmul of two inputs + bias + gelu": (lambda x, y: ops.gelu(x.mT @ y + W[:, 0]), 1),
    "matmul + heads": (lambda x, y: (x @ W).reshape(*x.shape[:2], 3, 32).transpose(0, 2, 1, 3) * 2, 1),
    "cast + matmul": (lambda x, y: x.astype(DType.float16).astype(DType.float32) @ W, 1),
    "softmax down a column": (lambda x, y: ops.softmax(x, axis=1), 1),
    "norm over two axes": (lambda x, y: ops.rms_norm(x, axis=(1, 2)), 1),
    "variance": (lambda x, y: ops.sqrt(ops.var(x * y, axis=-1) + 1), 1),
    "gather + norm": (lambda x, y: ops.layer_norm(ops.take(x, IDS, axis=0) + 1), 1),
    "concat + map": (lambda x, y: ops.exp(ops.concat([x * 2, -y[..., 3:]], axis=-1)), 1),
    "two outputs of one intermediate": (lambda x, y: (lambda h: (h + 1, h * y))(ops.exp(x)), 1),
    "work before a matmul is not repeated": (lambda x, y: ops.tanh(x) @ W, 2),
    "broadcast work is not repeated": (lambda x, y: x + ops.sin(y[0, 0]), 2),
    "a reduction cannot follow a store": (lambda x, y: ops.softmax(x @ W), 2),
    "reductions along two axes": (
        lambda x, y: x - ops.max(x, axis=1, keepdims=True) * ops.min(y, axis=2, keepdims=True),
        2,
    ),
    "a result and its own transpose": (lambda x, y: (lambda s: s + s.mT)(x.mT @ y), 2),
    "a matmul between two maps": (lambda x, y: (lambda h: h + (h @ W)[..., :64])(ops.exp(x)), 3),
    "a long chain is cut": (lambda x, y: chain(x, 70), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_kernel_count_and_result(name):
    function, kernels = CASES[name]
    x, y = random_array(ROWS), random_array(ROWS, seed=1)
    graph = graph_of(function, x, y, shapes=[SYMBOLIC, SYMBOLIC])
    model = load(graph)
    assert len(model.kernels) == kernels, model.explain()
    assert (kernels > 1) == ("is not fused with" in model.explain())
    for actual, expected in zip(outputs(model, x, y), interpreted(graph, x, y), strict=True):
        assert_same(actual, expected, rtol=1e-5, atol=2e-5)


def test_repeated_shifts_do_not_multiply_the_code():
    x = random_array(ROWS)
    model = load(graph_of(stencil, x))
    assert 2 <= len(model.kernels) <= 4
    assert_same(*outputs(model, x), stencil(x))


def test_equal_layers_share_their_kernels_and_their_memory():
    def layers(count):
        def forward(x):
            for layer in range(count):
                x = ops.layer_norm(x + ops.relu(x @ random_array((64, 64), seed=layer)))
            return x

        return load(graph_of(forward, random_array(ROWS)))

    few, many = layers(3), layers(12)
    assert (len(many.kernels), len({kernel.name for kernel in many.kernels})) == (24, 2)
    assert few.explain().partition("Workspace")[2] == many.explain().partition("Workspace")[2]


def test_kernels_name_their_source_ops():
    (kernel,) = load(graph_of(lambda x: ops.gelu(x @ W + BIAS), random_array(ROWS))).kernels
    assert (kernel.name, kernel.ops) == ("matmul_add_gelu", ("matmul", "add", "gelu"))


@pytest.mark.parametrize("shape", [[1 << 22], ["n"]])
def test_a_long_sum_is_accurate_and_the_same_for_any_thread_count(shape):
    x = np.full(1 << 22, 0.1, np.float32) + random_array((1 << 22,)) * 1e-3
    graph = graph_of(ops.sum, x, shapes=[shape])
    one, three = (outputs(load(graph, threads=threads), x)[0] for threads in (1, 3))
    assert one == three
    assert_same(one, np.float32(x.sum(dtype=np.float64)), rtol=1e-6)


@pytest.mark.parametrize("between", [lambda x: x, lambda x: x + 1])
@pytest.mark.parametrize("around", [lambda f, x: f(x), lambda f, x: f(x) @ W[:15], lambda f, x: f(x @ W[:15, :15])])
def test_reshapes_that_do_not_cancel_are_cut_before_their_coordinates_explode(between, around):
    def shuffled(x):
        for _ in range(12):
            x = between(x.reshape(6, 35).T.reshape(14, 15))
        return x

    x = random_array((14, 15))
    assert_same(*outputs(load(graph_of(lambda x: around(shuffled, x), x)), x), around(shuffled, x), atol=2e-5)


def test_the_parts_of_a_symbolic_axis_join_to_the_whole():
    def rolled(x):
        return ops.concat([x[1:], x[:1]]) + ops.concat([x[-2:], x[:-2]]) + x

    model = load(graph_of(rolled, random_array((1, 3)), shapes=[["n", 3]]))
    for x in (random_array((rows, 3)) for rows in (0, 1, 2, 9)):
        assert_same(*outputs(model, x), np.concatenate([x[1:], x[:1]]) + np.concatenate([x[-2:], x[:-2]]) + x)


def test_nothing_is_read_for_an_empty_row():
    """`x[0]` is the same all down a column, but it does not exist when there are no rows."""
    ids, x = np.zeros((0, 1 << 22), np.int64), np.zeros((0, 1 << 22), np.float32)

    def forward(ids, x):
        return ops.softmax(x - x[:1], axis=0), ops.sum(ops.constant(BIAS)[ids[:1]] * x, axis=0)

    empty, sums = outputs(load(graph_of(forward, ids, x, shapes=[["m", "n"]] * 2)), ids, x)
    assert_same(empty, x)
    assert_same(sums, x.sum(0))


def test_transposes_are_exact_at_the_edges_of_their_strips():
    def forward(x):
        return x.transpose(2, 0, 1) + 1, x.mT

    model = load(graph_of(forward, random_array(ROWS), shapes=[["a", "b", "c"]]))
    for x in map(random_array, [(1, 1, 1), (2, 33, 70), (3, 500, 129), (4, 0, 2)]):
        for actual, expected in zip(outputs(model, x), (x.transpose(2, 0, 1) + 1, x.mT), strict=True):
            assert_same(actual, expected)


def test_a_diagonal_far_outside_keeps_the_whole_matrix():
    x = random_array((3, 3))
    for actual in outputs(load(graph_of(lambda x: (ops.tril(x, k=2**63 - 1), ops.triu(x, k=-(2**63))), x)), x):
        assert_same(actual, x)


def test_a_matmul_leaves_the_squares_to_the_norm_after_it():
    x = random_array((5, 64))
    model = load(graph := graph_of(lambda x: ops.rms_norm(x @ W + BIAS), x))
    assert [any("rms_norm" in op for op in kernel.ops) for kernel in model.kernels] == [False, True]
    assert_same(*outputs(model, x), *interpreted(graph, x), atol=1e-5)


def test_layers_that_share_a_view_share_their_kernel():
    def forward(x, y):
        for _ in range(2):
            x = ops.cumulative_sum(x, axis=1)
            x = x[::-1] * y.T
            yield x

    x = random_array((9, 9))
    model = load(graph := graph_of(lambda x, y: list(forward(x, y)), x, x))
    assert (len(model.kernels), len({kernel.name for kernel in model.kernels})) == (4, 2)
    for actual, expected in zip(outputs(model, x, x), interpreted(graph, x, x), strict=True):
        assert_same(actual, expected, atol=1e-4)

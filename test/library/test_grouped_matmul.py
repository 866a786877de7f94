"""The grouped matmul against NumPy in float64, on the CPU and on a GPU."""

import functools

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, dim, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from fusile.library.linalg import gpu as choice
from nvidia_tools import assemble
from support import assert_same, gpu, graph_of, interpreted, load, outputs, random_array

F16, BF16, F32, F64 = DType.float16, DType.bfloat16, DType.float32, DType.float64
long = pytest.mark.long
on_both = pytest.mark.parametrize("on_gpu", [False, True], ids=["cpu", "gpu"])
WEIGHTS = random_array((5, 40, 150), BF16, seed=1)


def compiled(graph, on_gpu, **options):
    return load(graph, device=gpu() if on_gpu else None, **options)


def operands(sizes, depth, dtype=F32):
    return random_array((sum(sizes), depth), dtype), np.cumsum([0, *sizes]).astype(np.int32)


def product(x, weights, offsets):
    wide = np.float64 if DType.of(x.dtype).is_float else x.dtype
    groups = np.repeat(np.arange(len(weights)), np.diff(offsets))
    return np.einsum("rk,rkn->rn", x.astype(wide), weights.astype(wide)[groups]).astype(x.dtype)


def layer_graph():
    types = [TensorType(F32, ["rows", 40]), TensorType(DType.int32, [6])]
    return Graph("layer", lambda x, offsets: ops.relu(ops.grouped_matmul(x, WEIGHTS, offsets)), types)


@functools.cache
def layer(on_gpu):
    return compiled(layer_graph(), on_gpu)


@on_both
def test_groups_of_any_size_with_narrow_constant_weights(on_gpu):
    model = layer(on_gpu)
    assert {kernel.ops for kernel in model.kernels} == {("grouped_matmul", "relu")}
    assert [array.dtype for array in model._artifact.constants] == [WEIGHTS.dtype]
    for sizes in ([0, 1, 300, 2, 0], [0] * 5, [1, 0, 0, 0, 1], [7, 32, 33, 5, 64]):
        x, offsets = operands(sizes, 40)
        assert_same(*outputs(model, x, offsets), np.maximum(product(x, WEIGHTS, offsets), 0), atol=2e-5)


@pytest.mark.parametrize("where", ["cpu", "gpu", "interpreter"])
def test_bad_offsets_are_errors(where):
    if where == "interpreter":
        run = functools.partial(interpreted, layer_graph())
    else:
        run = functools.partial(outputs, layer(where == "gpu"))
    x, offsets = operands([1, 2, 0, 3, 1], 40)
    for place, wrong in [(0, 1), (2, 0), (2, -(2**31)), (3, 2**31 - 1), (5, 6), (5, 8)]:
        with pytest.raises(FusileError, match="grouped_matmul: offsets must rise from 0 to the number of rows, 7"):
            run(x, np.where(np.arange(6) == place, wrong, offsets).astype(np.int32))
    assert_same(*run(x, offsets), np.maximum(product(x, WEIGHTS, offsets), 0), atol=2e-5)


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=long)], ids=["cpu", "gpu"])
def test_a_mixture_of_experts(on_gpu):
    router, up, down = (
        random_array((24, 6), seed=1),
        random_array((6, 24, 40), seed=2),
        random_array((6, 40, 24), seed=3),
    )

    def mixture(x):
        scores, experts = ops.top_k(x @ router, 2)
        order = ops.argsort(experts.flatten())
        offsets = ops.searchsorted(experts.flatten()[order], ops.arange(7))
        rows = ops.grouped_matmul(ops.silu(ops.grouped_matmul(x[order // 2], up, offsets)), down, offsets)
        return (rows[ops.argsort(order)].reshape(-1, 2, 24) * ops.softmax(scores)[..., None]).sum(1)

    def one_token(token):
        scores = token @ router
        best = np.argsort(-scores)[:2]
        hidden, shares = token @ up[best], np.exp(scores[best]) / np.exp(scores[best]).sum()
        return np.einsum("e,ek,ekn->n", shares, hidden / (1 + np.exp(-hidden)), down[best])

    model = compiled(Graph("mixture", mixture, [TensorType(F32, ["tokens", 24])]), on_gpu, verify=False)
    for tokens in (0, 1, 50):
        x = random_array((tokens, 24))
        expected = np.float32([one_token(token) for token in x.astype(np.float64)]).reshape(tokens, 24)
        assert_same(*outputs(model, x), expected, 1e-4, 1e-4)


def symbolic_graph(dtype):
    types = [TensorType(dtype, ["rows", "k"]), TensorType(dtype, ["groups", "k", "n"])]
    return Graph("symbolic", ops.grouped_matmul, [*types, TensorType(DType.int32, [dim("groups") + 1])])


@long
@on_both
@pytest.mark.parametrize("dtype", [F32, F16, F64, DType.int32], ids=str)
def test_every_size_may_be_symbolic(dtype, on_gpu, monkeypatch):
    monkeypatch.setattr(choice, "_ENOUGH_BLOCKS", 3)
    model = compiled(symbolic_graph(dtype), on_gpu, checked=True)
    tolerance = {F16: 1e-3, F32: 1e-4}.get(dtype, 1e-12)
    cases = [([], 3, 4), ([2, 1], 0, 4), ([2, 1], 3, 0), ([1], 1, 1), ([1, 0, 9], 600, 21), ([140, 1, 129], 24, 264)]
    for sizes, k, n in cases:
        (x, offsets), weights = operands(sizes, k, dtype), random_array((len(sizes), k, n), dtype, seed=1)
        assert_same(*outputs(model, x, weights, offsets), product(x, weights, offsets), tolerance, tolerance)


@long
@pytest.mark.cpu_only  # A GPU has no thread count, and its plain matmul sums a single row in another order.
def test_each_row_has_the_bits_of_a_plain_matmul_for_any_thread_count():
    weights, (x, offsets) = random_array((3, 1100, 150), seed=1), operands([1, 300, 5], 1100)

    def both(x, bounds):
        parts = [x[start:end] @ matrix for start, end, matrix in zip(offsets, offsets[1:], weights, strict=False)]
        return ops.grouped_matmul(x, weights, bounds), ops.concat(parts)

    for threads in (1, 5):
        assert_same(*outputs(load(graph_of(both, x, offsets), threads=threads), x, offsets))


def test_costly_ops_are_not_repeated_in_the_inner_loop():
    x, offsets = operands([1] * 5, 40)
    graph = graph_of(lambda x, at: ops.grouped_matmul(ops.exp(x), WEIGHTS, at), x, offsets, shapes=[["rows", 40], [6]])
    assert {kernel.ops for kernel in load(graph, verify=False).kernels} == {("exp",), ("grouped_matmul",)}


@pytest.mark.parametrize(
    ("dtypes", "target"),
    [
        ((BF16, BF16), "sm_80"),
        *(
            pytest.param(*case, marks=long)
            for case in [((F32, BF16), "sm_86"), ((F32, F32), "sm_90"), ((F16, F16), "sm_90")]
        ),
    ],
    ids=str,
)
def test_the_gpu_kernels_do_not_spill(dtypes, target):
    weights = np.zeros((8, 256, 512), dtypes[1].numpy)
    types = [TensorType(dtypes[0], ["rows", 256]), TensorType(DType.int64, [9])]
    graph = Graph("layer", lambda x, offsets: ops.relu(ops.grouped_matmul(x, weights, offsets)), types)
    assert assemble(compile_source(import_source(graph), NAMED_TARGETS[target])[1].ptx, target).spilled_bytes == 0


@pytest.mark.parametrize(
    ("x", "weights", "offsets", "message"),
    [
        ((2, 3), (3, 4), [0, 2], r"weights as \[groups, k, n\]"),
        ((2, 3), (1, 4, 4), [0, 2], "the inner dimensions differ"),
        ((2, 3), (2, 3, 4), [0, 2], "axis 0 of offsets has size 2, but must have size 3"),
        ((2, 3), (0, 3, 4), [0], "1 offsets are too few for 2 rows"),
        ((2, 3), (1, 3, 4), [[0, 2]], "offsets must be a vector"),
    ],
)
def test_mistakes(x, weights, offsets, message):
    with pytest.raises(FusileError, match=message):
        Graph("mistake", lambda: ops.grouped_matmul(random_array(x), random_array(weights), offsets), [])

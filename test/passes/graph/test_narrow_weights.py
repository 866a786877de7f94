"""16-bit weights stay 16 bits wide for float32 matmuls and for gathers, and give what their widened copies give."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from fusile import DType, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from nvidia_tools import assemble
from support import assert_same, gpu, graph_of, load, outputs, random_array

F16, BF16, F32 = DType.float16, DType.bfloat16, DType.float32


def stored(model):
    """The dtypes of the model's constants."""
    return {DType.of(array.dtype) for array in model._artifact.constants}


def assert_close(actual, a, b):
    assert_same(actual, (a.astype(np.float64) @ b.astype(np.float64)).astype(np.float32), atol=2e-4)


@pytest.mark.parametrize("dtype", [BF16, pytest.param(F16, marks=pytest.mark.long)], ids=str)
def test_a_matmul_has_the_bits_that_wide_weights_give(dtype):
    w, x = random_array((70, 600), dtype), random_array((15, 600), seed=1)
    narrow, wide = (
        load(graph_of(lambda x, w=each: x @ ops.constant(w).T, x, shapes=[["rows", 600]]))
        for each in (w, w.astype(np.float32))
    )
    assert (stored(narrow), len(narrow.kernels)) == ({dtype}, 1)
    for rows in (0, 1, 2, 15):
        assert_same(*outputs(narrow, x[:rows]), *outputs(wide, x[:rows]))
        assert_close(*outputs(narrow, x[:rows]), x[:rows], w.T)


def test_tables_joined_weights_and_matrices_times_vectors():
    w, other = random_array((40, 32), F16), random_array((40, 32), F16, seed=1)

    def uses(x, tokens):
        table, second = ops.constant(w), ops.constant(other)
        joined = ops.concat([table.astype(F32), second.astype(F32)])
        return table.astype(F32)[tokens], table[tokens].astype(F32), x @ joined.T, second @ x

    x, tokens = random_array((32,)), np.array([3, 39, -2])
    model = load(graph_of(uses, x, tokens))
    first, second, wide, tall = outputs(model, x, tokens)
    assert stored(model) == {F16}
    assert_same(first, w[tokens].astype(np.float32))
    assert_same(second, first)
    assert_close(wide, x, np.concatenate([w, other]).T)
    assert_close(tall, other, x)


@pytest.mark.parametrize("dtypes", [(BF16, BF16), pytest.param((BF16, F32), marks=pytest.mark.long)], ids=str)
def test_subgraphs_and_branches(dtypes):
    first, second = (random_array((32, 32), dtype, seed) for seed, dtype in enumerate(dtypes))
    layer = ops.subgraph(lambda x, w: x @ w.T)

    def network(x):
        outside = [layer(x, ops.constant(w).astype(F32)) for w in (first, second)]
        closed_over = ops.constant(first).astype(F32)
        return *outside, layer(x, first), ops.cond(x[0, 0] > 0, lambda: x @ closed_over, lambda: x + closed_over[0, 0])

    x = abs(random_array((1, 32)))
    model = load(graph_of(network, x))
    assert stored(model) >= {BF16}
    assert all(array.size < first.size for array in model._artifact.constants if array.dtype == np.float32) == (
        F32 not in dtypes
    )
    for actual, w in zip(outputs(model, x), (first.T, second.T, first.T, first), strict=True):
        assert_close(actual, x, w)
    assert_same(outputs(model, -x)[-1], -x + np.float32(first[0, 0]))


def test_any_other_use_still_folds():
    w, x = random_array((32, 40), BF16), random_array((1, 32))
    model = load(graph_of(lambda x: x @ (ops.constant(w).astype(F32) / 3), x))
    assert (stored(model), len(model.kernels)) == ({F32}, 1)
    assert_close(*outputs(model, x), x, w.astype(np.float32) / 3)


def test_an_onnx_cast_of_an_initializer():
    w, x = random_array((40, 32), F16), random_array((1, 32))
    nodes = [helper.make_node("Cast", ["w"], ["f"], to=onnx.TensorProto.FLOAT)]
    nodes.append(helper.make_node("Gemm", ["x", "f"], ["y"], transB=1))
    ports = [[helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, k])] for n, k in (("x", 32), ("y", 40))]
    model = load(helper.make_model(helper.make_graph(nodes, "cast", *ports, [numpy_helper.from_array(w, "w")])))
    assert stored(model) == {F16}
    assert_close(*outputs(model, x), x, w.T)


def test_on_a_gpu():
    w, x = random_array((75, 52), BF16), random_array((37, 52), seed=1)
    graph = graph_of(lambda x: (x @ w.T, x[:1] @ w.T), x)
    for actual, rows in zip(outputs(load(graph, device=gpu()), x), (37, 1), strict=True):
        assert_close(actual, x[:rows], w.T)
    assert assemble(compile_source(import_source(graph), NAMED_TARGETS["sm_80"])[1].ptx, "sm_80").spilled_bytes == 0

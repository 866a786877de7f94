"""Building a graph: promotion, sizes, constants, names and saving."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, dim, ops
from support import assert_same, load, outputs, random_array, run


def test_promotion_is_numpys_within_a_kind_and_an_error_across_kinds():
    with Graph("promotion", input_types=[TensorType(dtype, [1]) for dtype in DType]) as graph:
        for a, b in itertools.product(graph.inputs, repeat=2):
            if DType.bfloat16 in (a.dtype, b.dtype) and a.dtype.is_float and b.dtype.is_float:
                widest = DType.float64 if DType.float64 in (a.dtype, b.dtype) else DType.float32
                assert ops.maximum(a, b).dtype is (a.dtype if a.dtype is b.dtype else widest)
                continue
            kinds = {"f" if x.dtype.is_float else x.dtype.numpy.kind.replace("u", "i") for x in (a, b)}
            if len(kinds) == 1 and (common := np.result_type(a.dtype.numpy, b.dtype.numpy)).kind in {*kinds, "u"}:
                assert ops.maximum(a, b).dtype.numpy == common
            else:
                with pytest.raises(FusileError, match="no common type"):
                    ops.maximum(a, b)


def test_numbers_lists_and_sizes_take_the_tensors_type():
    def forward(double, half, byte):
        added = half * half.size + [1, 2], ops.add(byte, (1, 255))
        return double * 0.1, double * [0.1, 0.2], ops.astype(0.1, "float64"), *added

    double, half, byte = np.ones(2), np.ones(2, np.float16), np.ones(2, np.uint8)
    expected = [double * 0.1, np.array([0.1, 0.2]), 0.1, np.array([3, 4], np.float16), np.array([2, 0], np.uint8)]
    for actual, wanted in zip(run(forward, double, half, byte, shapes=[[2], [2], [2]]), expected, strict=True):
        assert_same(actual, wanted)


def test_default_types():
    with Graph("defaults"):
        floats = [ops.constant([1.5]), ops.zeros(2), ops.ones(2), ops.full(2, 1.0), ops.arange(2.0), ops.exp(1)]
        assert {x.dtype for x in floats} == {DType.float32}
        assert {x.dtype for x in (ops.constant(1), ops.full(2, 1), ops.arange(2), ops.add(1, 2))} == {DType.int64}
        assert ops.constant(np.zeros(2)).dtype is DType.float64


def test_sizes_stay_simple():
    n = dim("n")
    with Graph("sizes", input_types=[TensorType(DType.float32, [n * 2 + 1, 6]), TensorType("int8", ["b"])]) as graph:
        x, y = graph.inputs
        assert x[1:].shape == (2 * n, 6)
        assert x[::2, 1].shape == (n + 1,)
        assert x.reshape(-1, 3).shape == (4 * n + 2, 3)
        assert ops.concat([x, x[n:]]).shape == (3 * n + 2, 6)
        assert x[y].shape == ("b", 6)
        assert (x.size, x.ndim, len(x.T), x.type) == (12 * n + 6, 2, 6, TensorType(DType.float32, [2 * n + 1, 6]))


def test_a_symbol_is_solved_from_an_algebraic_size():
    model = load(Graph("odd", lambda x: x[dim("n") :] * dim("n"), [TensorType(DType.int64, [dim("n") * 2 + 1])]))
    for n in (0, 1, 20):
        assert_same(outputs(model, np.arange(2 * n + 1))[0], np.arange(n, 2 * n + 1) * n)
    for wrong in (0, 4):
        with pytest.raises(FusileError, match="input0"):
            model.execute(np.arange(wrong))


def test_a_constant_is_a_copy_of_any_array():
    source = np.arange(12, dtype=">i4").reshape(3, 4)
    graph = Graph("constant", lambda: (ops.constant(source.T[::2]), ops.constant(np.array([np.nan, 1e9]), DType.int8)))
    expected = source.T[::2].astype(np.int32)
    source[:] = 0
    copied, saturated = outputs(load(graph))
    assert_same(copied, expected)
    assert_same(saturated, np.array([0, 127], np.int8))


def test_a_saved_graph_loads_with_its_names_and_weights(tmp_path):
    weights, x = random_array((40, 8)), random_array((3, 40), seed=1)
    with Graph("saved", input_types=[TensorType(DType.float32, ["batch", 40], name="features")]) as graph:
        product = graph.inputs[0] @ ops.constant(weights, name="weights")
        graph.output(ops.relu(product)[:, ::-1], product.argmax(1), names=["scores", "best"])
    graph.save(tmp_path / "model.mlir")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.mlir", "model.safetensors"]
    model = load(tmp_path / "model.mlir")
    assert (list(model.input_names), list(model.output_names)) == (["features"], ["scores", "best"])
    scores, best = outputs(model, x)
    assert_same(scores, np.maximum(x @ weights, 0)[:, ::-1], atol=1e-5)
    assert_same(best, (x @ weights).argmax(1))


def test_graphs_nest():
    types = [TensorType(DType.int64, [2])]
    with Graph("outer", input_types=types) as outer:
        inner = Graph("inner", lambda x: x + 1, types)
        outer.output(outer.inputs[0] * 3)
    assert [outputs(load(graph), np.array([1, 2]))[0].tolist() for graph in (outer, inner)] == [[3, 6], [2, 3]]


def test_the_manual_runs_and_lists_every_function():
    page = (Path(__file__).parents[3] / "docs" / "graphs.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert [name for name in ops.__all__ if f"`{name}`" not in page] == []

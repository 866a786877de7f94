"""Users' ops that call the library's matmul, and a user's own copy of it."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from fusile import DType, TensorType, lang, library, ops
from support import assert_same, graph_of, load, outputs, random_array, run


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


@lang.op("test_twice", shape=lambda x, w, read_first: x)
def twice(out: lang.Output, x: lang.Input, w: lang.Input, *, read_first):
    """`relu(x @ w) @ w + w[0, 0]`."""
    corner = w[0, 0] if read_first else 0
    hidden, product = lang.scratch(x.dtype, x.shape), lang.scratch(x.dtype, x.shape)
    library.matmul(hidden, x, w)
    lang.foreach(hidden, lambda index: max(hidden[index], 0))
    library.matmul(product, hidden, w)
    lang.foreach(out, lambda index: product[index] + (corner if read_first else w[0, 0]))
    assert (w.type.layout is not None) == (w.is_constant and not read_first and not lang.target().is_gpu)


@pytest.mark.parametrize(("constant", "read_first"), [(True, False), (True, True), (False, False)])
def test_twice_through_scratch(constant, read_first):
    w = random_array((37, 37), seed=1)

    def forward(x, y):
        return twice(x, ops.constant(w) if constant else y, read_first=read_first)

    model = load(graph_of(forward, w, w, shapes=[["m", 37], w.shape]))
    for rows in (0, 1, 50):
        x = random_array((rows, 37))
        a, b = wide(x, w)
        np.testing.assert_allclose(*outputs(model, x, w), np.maximum(a @ b, 0) @ b + b[0, 0], atol=1e-4)


def test_inside_a_parallel_loop_and_on_a_layout_of_the_callers():
    @lang.op("test_heads", shape=lambda x, w: TensorType(x.dtype, [*x.shape[:2], w.shape[1]]))
    def heads(out: lang.Output, x: lang.Input, w: lang.Input):
        w.pack(lang.column_panels(w.shape, 4))
        for head in lang.parallel_range(x.shape[0]):
            one, product = lang.scratch(x.dtype, x.shape[1:]), lang.scratch(x.dtype, out.shape[1:])
            for row in range(x.shape[1]):
                for column in lang.vector_range(x.shape[2]):
                    one[row, column] = x[head, row, column]
            library.matmul(product, one, w)
            for row in range(x.shape[1]):
                for column in lang.vector_range(w.shape[1]):
                    out[head, row, column] = product[row, column]

    x, w = random_array((9, 40, 30)), random_array((30, 21), seed=1)
    np.testing.assert_allclose(run(lambda x: heads(x, ops.constant(w)), x), np.matmul(*wide(x, w)), atol=1e-5)


@pytest.mark.parametrize(("narrow", "wider"), [(DType.int8, DType.int32), (DType.float16, DType.float32)], ids=str)
def test_a_wider_output_holds_the_whole_sum(narrow, wider):
    @lang.op("test_widening", shape=lambda a, b: TensorType(wider, [a.shape[0], b.shape[1]]))
    def widening(out: lang.Output, a: lang.Input, b: lang.Input):
        library.matmul(out, a, b)

    a, b = random_array((9, 100), narrow), random_array((100, 21), narrow, seed=1)
    assert_same(run(lambda a: widening(a, ops.constant(b)), a), np.matmul(*wide(a, b)).astype(wider.numpy), atol=1e-5)


def test_matrix_times_short_and_long_vectors():
    a, b, c, d = random_array((50, 3)), random_array((3, 1)), random_array((2, 5, 99)), random_array((2, 99, 1))
    short, long = run(lambda a, b, c, d: (library.matmul(a, b), library.matmul(c, d)), a, b, c, d)
    np.testing.assert_allclose(short, np.matmul(*wide(a, b)), atol=1e-6)
    np.testing.assert_allclose(long, np.matmul(*wide(c, d)), atol=1e-5)


def test_the_public_op_and_a_users_copy_fuse_as_the_built_in_does_and_give_its_bits(tmp_path):
    copy_matmul = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/copied_matmul.py"))["copy_matmul"]
    x, w, bias = random_array((70, 600)), random_array((600, 45), seed=1), random_array(45, seed=2)

    def layer(matmul):
        model = load(graph_of(lambda x: ops.gelu(matmul(x, ops.constant(w)) + bias), x, shapes=[["rows", 600]]))
        assert len(model.kernels) == 1
        return outputs(model, x)[0]

    copy, expected = copy_matmul(tmp_path), layer(ops.matmul)
    assert copy is not library.matmul
    assert_same(layer(copy), expected)
    assert_same(layer(library.matmul), expected)

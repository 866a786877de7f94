"""Calling a user's op from a graph, and what fuses into it."""

import doctest
import textwrap

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType, lang, ops
from support import assert_same, graph_of, load, outputs, random_array, run


@lang.op("add_constant", shape=lambda x, **parameters: x)
def add_constant(out: lang.Output, x: lang.Input, *, value: int) -> None:
    lang.foreach(out, lambda index: x[index] + value)


@lang.op("running_sum", shape=lambda x: x)
def running_sum(out: lang.Output, x: lang.Input) -> None:
    for i in range(x.shape[0]):
        out[i] = x[i] + (out[i - 1] if i > 0 else 0)


@lang.op("row_extremes", shape=lambda x: (TensorType(x.dtype, x.shape[:1]), TensorType(DType.int64, x.shape[:1])))
def row_extremes(smallest: lang.Output, largest_at: lang.Output, x: lang.Input) -> None:
    for row in lang.parallel_range(x.shape[0]):
        low, at = np.inf, 0
        for column in range(x.shape[1]):
            low = min(low, x[row, column])
            if x[row, column] > x[row, at]:
                at = column
        smallest[row], largest_at[row] = low, at


def fused(function, *arrays, shapes=None):
    model = load(graph_of(function, *arrays, shapes=shapes))
    return len(model.kernels), *outputs(model, *arrays)


def test_call_by_object_and_by_name():
    def forward(x):
        (stated,) = ops.custom("add_constant", [x], out_types=[x.type], parameters={"value": 6})
        (inferred,) = ops.custom("add_constant", [x], parameters={"value": np.int32(7)})
        return add_constant(x, value=5), stated, inferred

    x = random_array((3, 11))
    for result, value in zip(run(forward, x), (5, 6, 7), strict=True):
        assert_same(result, x + value)


def test_an_op_without_a_shape_function_takes_out_types():
    @lang.op("first_elements")
    def first_elements(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: x[index])

    x = random_array(9) * 10
    result = run(lambda x: ops.custom("first_elements", [x], out_types=[TensorType(DType.int8, [4])]), x)
    assert_same(result, x[:4].astype(np.int8))


def test_an_op_with_no_inputs_and_every_kind_of_parameter():
    @lang.op("eye", shape=lambda shape, dtype, **others: TensorType(dtype, shape))
    def eye(out: lang.Output, *, shape, dtype, side="upper", scale=1.5, offset=None, negate=False):
        shift = (offset or 0) * (1 if side == "upper" else -1)
        lang.foreach(out, lambda i: (-scale if negate else scale) if i[0] + shift == i[1] else 0)

    def forward():
        lower = eye(shape=[4, 3], dtype=DType.int16, side="lower", scale=3, offset=1, negate=True)
        return eye(shape=(3, 9), dtype=DType.float32), lower

    plain, lower = outputs(load(Graph("eyes", forward, [])))
    assert_same(plain, 1.5 * np.eye(3, 9, dtype=np.float32))
    assert_same(lower, -3 * np.eye(4, 3, -1, dtype=np.int16))


def test_a_graph_keeps_its_op_when_the_name_is_taken_again():
    def scaling(factor):
        @lang.op("scale", shape=lambda x: x)
        def scale(out: lang.Output, x: lang.Input):
            lang.foreach(out, lambda index: x[index] * factor)

        return scale

    x = random_array(5)
    graph = graph_of(lambda x: (scaling(2)(x), scaling(3)(x)), x)
    scaling(4)
    assert_same(np.stack(outputs(load(graph), x)), np.stack([2 * x, 3 * x]))


def test_an_op_can_call_another():
    @lang.op("shifted_sum", shape=lambda x: x)
    def shifted_sum(out: lang.Output, x: lang.Input):
        shifted = lang.scratch(x.dtype, x.shape)
        add_constant(shifted, x, value=2)
        running_sum(out, shifted)

    x = np.arange(13)
    assert_same(run(shifted_sum, x), np.cumsum(x + 2))


def test_prologue_and_epilogue_fuse():
    x, bias = random_array((9, 5)), random_array(9, seed=1)
    count, result = fused(lambda x, b: add_constant(ops.exp(x.T), value=5) * 2 + b, x, bias, shapes=[["n", 5], ["n"]])
    assert count == 1
    assert_same(result, np.float32((np.exp(x.T.astype(float)) + 5) * 2 + bias), rtol=1e-6)


def test_each_of_several_outputs_takes_an_epilogue():
    def forward(x):
        smallest, at = row_extremes(-x)
        return smallest * 2, at + 1, at

    x = random_array((6, 13))
    count, smallest, following, at = fused(forward, x)
    assert count == 1
    assert_same(smallest, -2 * x.max(axis=1))
    assert_same(np.stack([at, following]), np.stack([x.argmin(axis=1), x.argmin(axis=1) + 1]))


def test_an_output_may_go_unused():
    x = random_array((6, 13))
    assert_same(run(lambda x: row_extremes(x)[1], x), x.argmax(axis=1))


def test_an_output_that_is_read_back_takes_no_epilogue():
    x = np.arange(20)
    model = load(graph_of(lambda x: running_sum(x * 3) * 2, x))
    assert len(model.kernels) == 2
    assert "reads its output back" in model.explain()
    assert_same(outputs(model, x)[0], np.cumsum(x * 3) * 2)


def test_the_rounding_to_the_declared_dtype_stays_at_the_seam():
    @lang.op("narrow_third", shape=lambda x: TensorType(DType.float16, x.shape))
    def narrow_third(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: x[index] / 3)

    x = random_array(19)
    count, result = fused(lambda x: ops.astype(narrow_third(x), DType.float32) * 3, x)
    assert count == 1
    assert_same(result, (x / 3).astype(np.float16).astype(np.float32) * 3)


def test_lanes_that_do_not_load_do_not_run_the_prologue():
    @lang.op("even_only", shape=lambda x: x)
    def even_only(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda i: x[i] if i[0] % 2 == 0 else -1)

    table, at = random_array(4), np.where(np.arange(21) % 2, 99, np.arange(21) % 4)
    count, result = fused(lambda table, at: even_only(ops.take(table, at, axis=0) + 1), table, at)
    assert count == 1
    assert_same(result, np.where(at == 99, -1, table[at % 4] + 1))


def test_custom_ops_path_offers_ops_to_saved_ir(tmp_path):
    (tmp_path / "my_ops.py").write_text(
        textwrap.dedent("""
            from __future__ import annotations
            from fusile.lang import Input, Output, foreach, op

            @op("from_a_file", shape=lambda x: x)
            def from_a_file(out: Output, x: Input) -> None:
                foreach(out, lambda i: x[i] if x[i] > 0 else 0)
        """)
    )
    x = random_array(11)
    text = str(graph_of(running_sum, x)).replace('custom "running_sum"', 'custom "from_a_file"')
    (tmp_path / "model.mlir").write_text(text)
    model = InferenceSession().load(tmp_path / "model.mlir", custom_ops_path=tmp_path / "my_ops.py")
    assert_same(outputs(model, x)[0], np.maximum(x, 0))


def test_an_op_in_a_doctest():
    text = """
        >>> @lang.op("rectify", shape=lambda x: x)
        ... def rectify(out: lang.Output, x: lang.Input):
        ...     for i in range(x.shape[0]):
        ...         out[i] = x[i] if x[i] > 0 else 0
        >>> run(rectify, np.array([-1, 2])).tolist()
        [0, 2]
    """
    example = doctest.DocTestParser().get_doctest(text, {"lang": lang, "np": np, "run": run}, "example", None, 0)
    assert tuple(doctest.DocTestRunner().run(example)) == (0, 2)

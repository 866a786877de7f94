"""Attention that is spelled out becomes `graph.attention`, and keeps the meaning of its source."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest

from fusile import CPU, BufferType, DType, Graph, Tensor, TensorType, ops
from fusile.engine.sources import import_source
from fusile.ir import graph as dialect
from fusile.ir.interpreter import interpret
from fusile.ir.module import new_context
from fusile.passes import default_pipeline
from fusile.testing import check_passes
from support import assert_same, graph_of, interpreted, load, outputs, random_array, run

INF, LOWEST = math.inf, float(np.finfo(np.float32).min)
TOLERANCES = {DType.float64: 1e-13, DType.float32: 3e-6, DType.float16: 2e-3, DType.bfloat16: 2e-2}
Q, K, MASK = ("b", 2, "m", 8), ("b", 2, "n", 8), ("m", "n")
# Batch, queries and keys. The first takes the CPU's kernel for prompts, and the second its kernel for decoding.
SIZES = [(2, 20, 70), (1, 2, 70), (1, 1, 1), (1, 5, 3), (2, 3, 0), (2, 0, 3), (0, 2, 3)]


def inputs(shapes, sizes, dtype=DType.float32):
    named = dict(zip("bmn", sizes, strict=True))
    return [random_array([named.get(x, x) for x in shape], dtype, seed) for seed, shape in enumerate(shapes)]


def recognised(source):
    """The IR after the pass, and its attentions."""
    module, pipeline = import_source(source).module.clone(), default_pipeline()
    for each in pipeline.passes[: pipeline.names.index("recognize-attention") + 1]:
        each.apply(new_context(None), module)
    module.verify()
    return module, [op for op in module.walk() if isinstance(op, dialect.AttentionOp)]


def check(forward, shapes, *, count=1, dtype=DType.float32, compiled=False, sizes=SIZES):
    """Compare with the graph as it was written, and give the attentions."""
    graph = graph_of(forward, *inputs(shapes, sizes[0], dtype), shapes=shapes)
    module, attentions = recognised(graph)
    assert len(attentions) == count
    model, tolerance = load(graph, verify=False) if compiled else None, TOLERANCES[dtype] * max(count, 1)
    for arrays in (inputs(shapes, each, dtype) for each in sizes):
        results = outputs(model, *arrays) if model else interpret(module, arrays)
        for actual, expected in zip(results, interpreted(graph, *arrays), strict=True):
            assert_same(actual, expected, tolerance, tolerance)
    return attentions


def spelled(change=lambda scores: scores, softmax=ops.softmax):
    return lambda q, k, v, *others: softmax(change(q @ k.mT * 0.25, *others)) @ v


def keeps(x):
    """A mask that hides all keys from query 1."""
    return (x > 0) & (ops.arange(x.shape[-2])[:, None] != 1)


def filled(fill, softmax=ops.softmax):
    return spelled(lambda scores, x: ops.where(keeps(x), scores, fill), softmax)


def added(bias):
    return spelled(lambda scores, x: scores + ops.where(keeps(x), ops.zeros_like(x), bias))


def by_division(scores):
    powers = ops.exp(scores - ops.max(scores, axis=-1)[..., None])
    return powers / ops.sum(powers, axis=-1)[..., None]


def without_nan(scores):
    return ops.where(ops.isnan(weights := ops.softmax(scores)), 0, weights)


def unless_hidden(scores):
    return ops.where(ops.max(scores, axis=-1, keepdims=True) == -INF, 0, ops.softmax(scores))


def triangle(scores, shift=0):
    queries, keys = scores.shape[-2:]
    return ops.tril(ops.full((queries, keys), True), k=keys - queries + shift)


SPELLINGS = {
    "division": filled(-INF, by_division),
    "zeros for nan": filled(-INF, without_nan),
    "zeros for no key": filled(-INF, unless_hidden),
    "a fill that hides nothing": filled(-1.0),
    "the lowest fill": filled(LOWEST),
    "a bias that swallows": added(-1e9),
    "the lowest bias": added(LOWEST),
    "a mask that hides": spelled(lambda s, x: ops.where(~keeps(x), -1e4, s)),
    "two masks": spelled(lambda s, x: ops.where(keeps(x), x + s, -INF)),
    "a scale after the mask": spelled(lambda s, x: ops.where(keeps(x), s, -INF) / 3),
    "a negative scale": spelled(lambda s, _: s * -2),
    "tensors as scales": spelled(lambda s, x: ops.sum(x * 0.01, axis=1, keepdims=True) * s / (2 + ops.sin(ops.sum(x)))),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_keeps_its_meaning(name):
    check(SPELLINGS[name], [Q, K, K, MASK])


@pytest.mark.parametrize(
    "name", [name if name == "division" else pytest.param(name, marks=pytest.mark.long) for name in SPELLINGS]
)
def test_the_kernels_keep_it_too(name):
    check(SPELLINGS[name], [Q, K, K, MASK], compiled=True)


@pytest.mark.parametrize("forward", [filled(-1.0), filled(-INF, without_nan)], ids=["fill", "guard"])
def test_the_kernels_take_a_fill_and_a_guard(forward):
    check(forward, [Q, ("b", 2, "m", 8), ("b", 2, "m", 8), ("m", "m")], compiled=True, sizes=SIZES[:3])


LEFT_ALONE = {
    "the weights are a result": lambda q, k, v, _: ((w := ops.softmax(q @ k.mT)) @ v, w),
    "the scores are a result": lambda q, k, v, _: (ops.softmax(s := q @ k.mT) @ v, ops.max(s, axis=-1)),
    "two products share the weights": lambda q, k, v, _: ((w := ops.softmax(q @ k.mT)) @ v, w @ k),
    "the mask follows from the scores": spelled(lambda s, _: ops.where(s > 0, s, -INF)),
    "another axis": spelled(lambda s, _: s, lambda s: ops.softmax(s, axis=-2)),
    "some of the weights": lambda q, k, v, _: ops.softmax(q @ k.mT)[..., :2] @ v[:, :, :2],
    "a cap": spelled(lambda s, _: ops.tanh(s)),
    "a scale for each key": spelled(lambda s, x: s * x),
    "a scale that needs a key": spelled(lambda s, x: s * ops.exp(ops.broadcast_to(ops.sum(x) / 99, s.shape))),
    "a scale after a fill": spelled(lambda s, x: ops.where(keeps(x), s, -1.0) / 3),
    "a negative scale after a mask": spelled(lambda s, x: ops.where(keeps(x), s, -INF) * -1),
    "a bias after a fill": spelled(lambda s, x: ops.where(keeps(x), s, -1.0) + x),
    "narrowed scores": spelled(lambda s, _: s.astype(DType.float16).astype(DType.float32)),
    "narrowed weights": spelled(lambda s, _: s, lambda s: ops.softmax(s).astype(DType.float16).astype(DType.float32)),
}


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_other_graphs_are_left_alone(name):
    check(LEFT_ALONE[name], [Q, K, K, MASK], count=0, sizes=SIZES[3:5])


@pytest.mark.parametrize(
    "shapes",
    [
        [(8,), ("n", 8), ("n", 4), ("n",)],
        [("m", 8), ("n", 8), ("n",), MASK],
        [Q, ("n", 8), ("n", 4), ("b", 1, 1, "n")],
        [("m", 8), K, K, ("m", 1)],
        [("b", 3, 2, "m", 8), ("b", 3, 1, "n", 8), ("b", 3, 1, "n", 1), (3, 1, "m", "n")],
        [("b", "b", "m", "b"), ("b", "b", "n", "b"), ("b", "b", "n", "b"), ()],
    ],
    ids=str,
)
def test_any_ranks_and_broadcasts(shapes):
    check(spelled(ops.add), shapes)


def test_a_slice_of_the_scores_slices_the_operands():
    check(lambda q, k, v: ops.softmax((q @ k.mT / 4)[:, :1, 1:, ::2]) @ v[:, :1, ::2], [Q, K, K])


@pytest.mark.parametrize(
    ("change", "is_causal"),
    [
        (lambda s: ops.where(triangle(s), s, -INF), True),
        (lambda s: ops.where(~triangle(s), -INF, s), True),
        (lambda s: ops.where(ops.where(triangle(s), 1.0, 0.0) == 0, -INF, s), True),
        (lambda s: ops.where(ops.where(triangle(s), 0.0, 1.0).astype(DType.bool), -INF, s), True),
        (lambda s: s + ops.where(triangle(s), 0.0, -INF), True),
        (lambda s: ops.where(triangle(s), -INF, s), False),
        (lambda s: ops.where(triangle(s, 1), s, -INF), False),
        (lambda s: ops.where(ops.tril(ops.full(s.shape[-2:], True)), s, -INF), False),
        (lambda s: ops.where(triangle(s), s, -1e9), False),
        (lambda s: s + ops.where(triangle(s), 0.0, -1e9), False),
    ],
)
def test_a_triangle_that_ends_at_the_last_key_is_causal(change, is_causal):
    (attention,) = check(spelled(change), [Q, K, K])
    assert (attention.causal is not None, len(attention.extras)) == (is_causal, int(not is_causal))


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16, DType.float64], ids=str)
def test_a_large_bias_swallows_scores_in_their_own_dtype(dtype):
    """Query 1 gets the mean of the values."""
    check(added(-6e4 if dtype.bits == 16 else -1e30), [Q, K, K, MASK], dtype=dtype)


@pytest.mark.parametrize("dtype", [DType.float16, pytest.param(DType.bfloat16, marks=pytest.mark.long)], ids=str)
def test_the_kernels_swallow_them_too(dtype):
    check(added(-6e4), [Q, K, K, MASK], dtype=dtype, compiled=True)


@pytest.mark.parametrize(("mask_type", "count"), [(DType.float16, 1), (DType.float32, 0)], ids=str)
def test_a_sum_that_is_narrowed_swallows_them_too(mask_type, count):
    def change(scores, x):
        bias = ops.where(keeps(x), x, -6e4).astype(DType.float32)
        return (scores.astype(DType.float32) + (bias if mask_type is DType.float16 else bias * 1.01)).astype(x.dtype)

    check(spelled(change), [Q, K, K, MASK], dtype=DType.float16, count=count)


def test_a_small_bias_does_not_round_the_scores():
    shapes = [(4, 8), (6, 8), (6, 8), (4, 6)]
    arrays = inputs(shapes, SIZES[0], DType.float16)
    (exact,) = interpreted(graph_of(spelled(ops.add), *(wide := [x.astype(np.float64) for x in arrays])), *wide)
    assert_same(run(spelled(ops.add), *arrays, device=CPU()), exact.astype(np.float16))


@pytest.mark.parametrize("result", [DType.float16, DType.float32], ids=str)
def test_widened_operands_stay_narrow_if_the_result_does(result):
    def forward(*operands):
        return spelled()(*(x.astype(DType.float32) for x in operands)).astype(result)

    (attention,) = check(forward, [Q, K, K], dtype=DType.float16)
    assert [x.type.data.dtype for x in attention.operands] == [result, DType.float16, DType.float16]


def test_in_subgraphs_and_loops():
    def forward(q, k, v):
        layer = ops.subgraph(spelled())
        start = np.array(0), layer(layer(q, k, v), k, v)
        return ops.while_loop(lambda at: at[0] < 2, lambda at: (at[0] + 1, spelled()(at[1], k, v)), start)[1]

    check(forward, [Q, K, K], count=2)


def test_keys_are_read_before_their_buffer_is_overwritten():
    def forward(q, buffer):
        scores = q @ buffer[...].mT
        buffer[...] = q * 2
        return ops.softmax(scores) @ buffer[...]

    q, k = (x / 2 for x in inputs([(4, 8), (4, 8)], SIZES[0]))
    graph = Graph("test", forward, [TensorType(DType.float32, q.shape), BufferType(DType.float32, q.shape)])
    assert len(recognised(graph)[1]) == 1
    powers = np.exp(q @ k.T)
    (result,) = outputs(load(graph), q, Tensor.from_numpy(k))
    assert_same(result, powers / powers.sum(axis=1, keepdims=True) @ (q * 2), 3e-6, 3e-6)


@pytest.mark.parametrize("forward", [spelled(), spelled(softmax=unless_hidden)], ids=["plain", "guarded"])
def test_nan_and_infinities_reach_the_result(forward):
    graph = graph_of(forward, *inputs([Q, K, K], SIZES[0]), shapes=[Q, K, K])
    pipeline = default_pipeline()
    assert "recognize-attention" in check_passes(graph, pipeline.passes[: pipeline.names.index("merge-matmuls")])


def test_causal_layers_take_one_kernel_each_and_a_linear_workspace():
    layer = spelled(lambda s: ops.where(triangle(s), s, -INF))
    shapes = [(1, 1, "m", 8)]
    graph = graph_of(lambda x: layer(layer(x, x, x), x, x), *inputs(shapes, SIZES[0]), shapes=shapes)
    with_pass, without = load(graph), load(graph, pipeline=default_pipeline().without("recognize-attention"))
    assert {kernel.name for kernel in with_pass.kernels} == {"attention", "attention_1"}
    assert ["m * m" in model.explain().split("Workspace:")[1] for model in (with_pass, without)] == [False, True]


def onnx_model(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 23]> test {signature} {{{body}}}')


def check_onnx(model, *input_sets):
    """Compare with ONNX Runtime, and give the attention."""
    module, (attention,) = recognised(model)
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    for arrays in input_sets:
        expected = session.run(None, {x.name: array for x, array in zip(model.graph.input, arrays, strict=True)})
        tolerance = TOLERANCES[DType.of(arrays[0].dtype)]
        assert_same(interpret(module, arrays)[0], expected[0], tolerance, tolerance)
    return attention


def test_an_onnx_mask_may_name_its_sizes_otherwise():
    model = onnx_model(
        "(float[b,2,m,8] q, float[b,2,n,8] k, float[b,2,n,8] v, float[c,1,1,t] mask) => (float[?,2,?,8] y)",
        "kt = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, kt) root = Constant<value_float=3.0>() s = Div(p, root) "
        "masked = Add(s, mask) w = Softmax(masked) y = MatMul(w, v)",
    )
    cases = [(2, (2, 1, 1, 5)), (2, (1, 1, 1, 1)), (1, (3, 1, 1, 5))]
    check_onnx(model, *(inputs([Q, K, K, mask], (batch, 4, 5)) for batch, mask in cases))


@pytest.mark.parametrize(("name", "dtype"), [("float", DType.float32), ("float16", DType.float16)])
def test_the_onnx_operator_is_one_attention_with_shared_heads(name, dtype):
    signature = "(T[b,4,m,8] q, T[b,2,m,8] k, T[b,2,m,8] v, T[m,m] mask) => (T[b,4,m,8] y)".replace("T", name)
    shapes = [("b", 4, "m", 8), Q, Q, ("m", "m")]
    model = onnx_model(signature, "y = Attention<is_causal=1>(q, k, v, mask)")
    attention = check_onnx(model, *(inputs(shapes, sizes, dtype) for sizes in SIZES[:3]))
    assert attention.causal is not None
    assert [x.type.data.shape[1] for x in attention.operands] == [4, 2, 2, 1]

"""Products of one tensor with several weights become one, and no weight is joined as the model runs."""

import numpy as np
import pytest

from fusile import DType, Weight, ops
from fusile.engine.sources import import_source
from fusile.ir import graph as dialect
from fusile.ir.interpreter import interpret
from fusile.ir.module import new_context
from fusile.passes import default_pipeline
from support import assert_same, graph_of, interpreted, load, outputs, random_array

WIDTH = 16


def weights(seed=0, dtype=DType.float32, widths=(8, 8, 4), depth=WIDTH):
    return [random_array((depth, width), dtype, seed + n) / dtype.numpy.type(4) for n, width in enumerate(widths)]


def biases(dtype=DType.float32, widths=(8, 8, 4)):
    return [random_array((width,), dtype, 10 + n) for n, width in enumerate(widths)]


def attend(q, k, v):
    return ops.attention(q[None, None], k[None, None], v[None, None])[0, 0]


def layer(x, matrices, offsets=(None,) * 3):
    return attend(*(x @ w if b is None else b + x @ w for w, b in zip(matrices, offsets, strict=True)))


def check(forward, matmuls, *, dtype=DType.float32, depth=WIDTH, compiled=False, tolerance=1e-5):
    """Compare with the graph as it was written, and give the compiled model, if there is one."""
    graph = graph_of(forward, random_array((1, depth), dtype), shapes=[("n", depth)])
    module, pipeline = import_source(graph).module.clone(), default_pipeline()
    for each in pipeline.passes[: pipeline.names.index("merge-matmuls") + 1]:
        each.apply(new_context(None), module)
    module.verify()
    assert sum(isinstance(op, dialect.MatmulOp) for op in module.walk()) == matmuls
    assert not any(isinstance(op, dialect.ConcatOp) for op in module.walk())
    model = load(graph, verify=False) if compiled else None
    for x in (random_array((rows, depth), dtype) for rows in (0, 1, 21)):
        results = outputs(model, x) if model else interpret(module, [x])
        for actual, expected in zip(results, interpreted(graph, x), strict=True):
            assert_same(actual, expected, tolerance, tolerance)
    return model


def test_three_projections_and_their_biases_are_one_launch():
    model = check(lambda x: layer(x, weights(), biases()), 1, compiled=True)
    assert sum("matmul" in kernel.name for kernel in model.kernels) == 1


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(DType.float16, 2e-3), (DType.bfloat16, 2e-2), (DType.float64, 1e-13)]
)
def test_other_dtypes(dtype, tolerance):
    check(lambda x: layer(x, weights(0, dtype), [None, *biases(dtype)[1:]]), 1, dtype=dtype, tolerance=tolerance)


def test_narrow_weights_join_only_their_own_kind():
    first, second, _ = weights(0, DType.float16)
    check(lambda x: layer(x, [first, second, weights()[2]], biases()), 2)


@pytest.mark.parametrize(("depth", "widths"), [(1, (1, 1, 1)), (0, (2, 2, 3)), (2, (600, 600, 600))])
def test_any_sizes_with_a_missing_bias(depth, widths):
    first, _, third = biases(widths=widths)
    check(lambda x: layer(x, weights(widths=widths, depth=depth), [first, None, third]), 1, depth=depth)


def test_what_is_added_to_rows_is_no_bias():
    def forward(x):
        square = ops.sum(x, axis=0) / 8 + np.eye(8, WIDTH, dtype=np.float32)
        return layer(square, weights(), [biases()[0][:, None], random_array((8, 8)), None])

    check(forward, 1)


@pytest.mark.parametrize("wrap", [np.asarray, Weight.from_numpy], ids=["arrays", "weights"])
def test_each_call_of_a_subgraph_gets_its_own_joined_weights(wrap):
    widths = (8, 8, WIDTH)

    def forward(x):
        block = ops.subgraph(lambda x, q, k, v, bias: layer(x, [q.T, k.T, v.T], [bias, None, None]))
        for seed in (0, 5):
            x = block(x, *(wrap(w.T.copy()) for w in weights(seed, widths=widths)), random_array((8,), seed=seed))
        return x

    check(forward, 1)


def test_a_subgraph_that_is_given_a_computed_matrix_keeps_it_apart():
    def forward(x):
        block, (q, k, v) = ops.subgraph(lambda x, *w: layer(x, w)), weights()
        return block(x, *weights(5)), block(x, q, k, v * ops.sum(x))

    check(forward, 2)


def test_in_loops_and_branches():
    widths = (8, 8, WIDTH)

    def forward(x):
        def step(at):
            return at[0] + 1, layer(at[1], weights(widths=widths), biases(widths=widths))

        _, x = ops.while_loop(lambda at: at[0] < 2, step, (np.array(0), x))
        return ops.cond(ops.sum(x) > 0, lambda: layer(x, weights(3)), lambda: layer(x, weights(6)))

    check(forward, 3)


def test_a_weight_with_another_use_is_not_stored_twice():
    q, k, v = map(Weight.from_numpy, weights())
    check(lambda x: (layer(x, [q, k, v]), (x + 1) @ q), 3)


@pytest.mark.parametrize("use", [lambda a, b: ops.silu(a) * b, lambda a, b: (a, b)], ids=["gate", "results"])
def test_a_product_keeps_its_epilogue(use):
    check(lambda x: use(*(x @ w for w in weights()[:2])), 2)


def test_models_that_share_weights_may_join_them_differently():
    q, k, v = map(Weight.from_numpy, weights())
    for order in ([q, k, v], [k, q, v]):
        check(lambda x, order=order: (x @ order[0]) @ ((x @ order[1]).T @ (x @ order[2])), 3, compiled=True)

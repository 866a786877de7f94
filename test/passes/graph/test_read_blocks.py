"""Whichever way a graph reaches quantized weights, they stay in their blocks."""

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, ops
from fusile.engine.sources import import_source
from fusile.ir import graph as dialect
from fusile.ir.module import new_context
from fusile.passes.graph.read_blocks import ReadBlocks
from quantized import random_blocks
from support import assert_same, graph_of, interpreted, load, outputs, random_array

BLOCKS, WEIGHTS = random_blocks("q8_0", (3, 64, 64))
X, IDS = random_array((5, 64)), np.array([[2, -1, 0], [63, 2, 2]])


def decoded(blocks=BLOCKS):
    return ops.dequantize_blocks(blocks, "q8_0")


def stored_floats(graph):
    """The shapes of what the compiled graph decodes."""
    ReadBlocks().apply(new_context(None), module := import_source(graph).module.clone())
    return [op.type.shape for op in module.walk() if isinstance(op, dialect.DecodeOp)]


def check(forward, expected, decodes):
    graph = graph_of(forward, X, IDS)
    assert stored_floats(graph) == decodes
    for results in (outputs(load(graph), X, IDS), interpreted(graph, X, IDS)):
        for actual, wanted in zip(results, expected, strict=True):
            assert_same(actual, wanted, atol=2e-4 * abs(wanted).max())


def test_products_of_slices_and_transposes_read_blocks():
    def products(x, w):
        return x @ w[1].T, x[0] @ w[0, 3:20:2].T, w[2] @ x.T, x @ w[0].T[:, :7], x[None] @ w.reshape(192, 64).T

    check(lambda x, _: products(x, decoded()), products(X, WEIGHTS), [])


def test_only_the_gathered_rows_are_decoded():
    check(
        lambda _, ids: (decoded()[1][ids], decoded()[:, ids[0]]),
        [WEIGHTS[1][IDS], WEIGHTS[:, IDS[0]]],
        [(2, 3, 64), (3, 3, 64)],
    )


def test_other_uses_get_floats():
    def uses(x, ids, w):
        return x @ w, w[:, ids], w[ids[0], ids[1]], x[:, :32] @ w[:, :32].T

    check(lambda x, ids: uses(x, ids, decoded(BLOCKS[0])), uses(X, IDS, WEIGHTS[0]), [(64, 64)])


def test_subgraphs_and_loops_take_the_blocks():
    layer = ops.subgraph(lambda x, w: x @ w.T / 8)

    def forward(x, _):
        w = decoded(BLOCKS[2])
        _, looped = ops.while_loop(lambda at: at[0] < 2, lambda at: (at[0] + 1, at[1] @ w.T / 8), (np.array(0), x))
        return layer(layer(x, decoded(BLOCKS[0])), decoded(BLOCKS[1])), looped

    check(forward, [X @ WEIGHTS[0].T @ WEIGHTS[1].T / 64, X @ WEIGHTS[2].T @ WEIGHTS[2].T / 64], [])


def test_a_subgraph_that_gets_several_encodings_reads_each():
    other, floats = random_blocks("q4_0", (64, 64))
    layer = ops.subgraph(lambda x, w: x @ w.T)

    def forward(x, _):
        return (
            layer(x, decoded(BLOCKS[0])),
            layer(x, ops.dequantize_blocks(other, "q4_0")),
            layer(x, ops.constant(floats)),
        )

    check(forward, [X @ WEIGHTS[0].T, X @ floats.T, X @ floats.T], [])


def test_a_token_outside_the_table_is_an_error():
    model = load(graph_of(lambda ids: decoded(BLOCKS[0])[ids], IDS))
    with pytest.raises(FusileError, match="index 64 is out of range for an axis of size 64"):
        model.execute(IDS + 1)


@pytest.mark.parametrize(
    ("blocks", "name", "message"),
    [
        (TensorType(DType.uint8, [2, 34]), "q5_1", "unknown quantization type 'q5_1'"),
        (TensorType(DType.uint8, [2, 35]), "q8_0", "q8_0 has blocks of 34 bytes, which do not fill a row of 35"),
        (TensorType(DType.int8, [2, 34]), "q8_0", "must be uint8"),
        (TensorType(DType.uint8, [2, "n"]), "q8_0", "rows of a fixed length"),
        (TensorType(DType.uint8, []), "q8_0", "rows of a fixed length"),
    ],
)
def test_bad_blocks_are_refused(blocks, name, message):
    with pytest.raises(FusileError, match=message):
        Graph("g", lambda blocks: ops.dequantize_blocks(blocks, name), [blocks])

"""A model's arithmetic and traffic, against counts made on paper."""

import numpy as np
import pytest

from fusile import BufferType, DType, Graph, TensorType, lang, ops
from fusile.engine.timing.formulas import value_of, values_of
from fusile.ir.expr import symbol
from support import load

F32 = DType.float32


@lang.op("doubled_for_counting", shape=lambda x: x)
def doubled(out: lang.Output, x: lang.Input) -> None:
    lang.foreach(out, lambda index: x[index] * 2)


def counted(function, types, *shapes):
    """The flops, bytes and bytes of weights of each kernel."""
    work = load(Graph("test", function, types), verify=False)._artifact.work
    return [tuple(value_of(formula, shapes) for formula in (x.flops, x.bytes, x.constant_bytes)) for x in work], work


def test_a_matmul_with_its_epilogue_at_symbolic_sizes():
    w, b = np.ones((20, 30), np.float32), np.arange(30, dtype=np.float32)
    types = [TensorType(F32, ["b", "n", 20])]
    counts, (work,) = counted(lambda x: ops.tanh(x @ ops.constant(w) + ops.constant(b)), types, (3, 7, 20))
    weights = 4 * (20 * 30 + 30)  # The panels' padding is no part of the work.
    assert counts == [(2 * 21 * 20 * 30 + 2 * 21 * 30, 4 * (21 * 20 + 21 * 30) + weights, weights)]
    assert [values_of(shape, [(3, 7, 20)]) for shape in work.shapes.split(" @ ")] == [[3, 7, 20], [20, 30]]


@pytest.mark.cpu_only
def test_winograds_method_counts_its_own_products_and_filters():
    w, shape = np.ones((64, 32, 3, 3), np.float32), (2, 32, 30, 41)
    counts, _ = counted(lambda x: ops.conv(x, w, padding=1), [TensorType(F32, ["n", 32, "h", "w"])], shape)
    tiles, filters = 2 * 8 * 11, 36 * 32 * 64
    assert counts[-1] == (2 * tiles * filters, 4 * (2 * (32 + 64) * 30 * 41 + filters), 4 * filters)


def test_causal_attention_counts_only_the_scores_that_it_keeps():
    types = [TensorType(F32, [1, 2, 10, 4]), TensorType(F32, [1, 1, 10, 4])]
    counts, _ = counted(lambda q, k: ops.attention(q, k, k, causal=True), types, (1, 2, 10, 4), (1, 1, 10, 4))
    assert counts == [(2 * 55 * 2 * (4 + 4), 4 * (80 + 40 + 80), 0)]


def test_a_gather_reads_what_it_picks_but_no_more_than_its_table():
    table = np.arange(8000, dtype=np.float32).reshape(1000, 8)
    counts, (work,) = counted(lambda ids: ops.constant(table)[ids], [TensorType(DType.int64, ["n"])], (5,))
    assert counts == [(0, 5 * 8 + 2 * 5 * 8 * 4, 5 * 8 * 4)]
    assert value_of(work.constant_bytes, [(4000,)]) == table.nbytes


def test_a_slice_reads_its_part_and_a_broadcast_reads_once():
    counts, _ = counted(lambda x, y: x + y[3, :10], [TensorType(F32, [6, 10]), TensorType(F32, [50, 50])], (6, 10), ())
    assert counts == [(60, 4 * (60 + 10 + 60), 0)]


def test_a_reduction_in_float64_with_a_size_that_is_solved_for():
    types = [TensorType(DType.float64, [2 * symbol("n") + 1, 16])]
    counts, (work,) = counted(lambda x: ops.sum(x[1:] * x[1:], axis=1), types, (9, 16))
    assert counts[0][0] == 2 * 8 * 16 and work.arithmetic == "float64"
    assert counts[0][1] == 8 * (8 * 16 + 8)


def test_a_write_into_a_buffer_counts_its_part_and_integers_are_no_flops():
    def forward(cache, x):
        cache[2:4] = x + 1

    counts, _ = counted(forward, [BufferType(DType.int32, [100, 8]), TensorType(DType.int32, [2, 8])], (100, 8), (2, 8))
    assert counts == [(0, 4 * (16 + 16), 0)]


def test_a_custom_op_is_named_and_only_its_neighbours_arithmetic_counts():
    counts, (work,) = counted(lambda x: doubled(x) + 1, [TensorType(F32, [64])], (64,))
    assert counts == [(64, 2 * 4 * 64, 0)] and work.custom_op == "doubled_for_counting"


def test_an_append_moves_its_tokens_and_not_the_whole_cache():
    def append(new, cache):
        ops.cached_attention(new, new, new * 2, cache, layer=0, offsets=np.array([0, 5]), lengths=np.array([0]))

    counts, _ = counted(append, [TensorType(F32, [5, 2, 8]), BufferType(DType.float16, [3, 2, 1, 2, 99, 8])], (), ())
    assert counts[-1][1] == 80 * 4 + 2 * 80 * 2 + 5 * 16 + 8  # With the slots and the layer.

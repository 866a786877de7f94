"""Tiles against NumPy's slices."""

import numpy as np
import pytest

from fusile import CPU, DType, FusileError, Graph, TensorType, lang, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from fusile.lang import Layout, intrinsics
from support import assert_same, gpu, graph_of, load, outputs, random_array, run

F16, F32 = DType.float16, DType.float32


def op_of(code, shape=None, threads=None):
    """`code(out, x)` as an op, or with `threads` as one block's kernel."""

    @lang.op("tiled", shape=lambda x: x if shape is None else TensorType(x.dtype, shape))
    def tiled(out: lang.Output, x: lang.Input):
        code(out, x) if threads is None else lang.launch(code, out, x, grid_dim=1, block_dim=threads)

    return tiled


def padded(x, shape):
    return np.pad(x, [(0, size - had) for size, had in zip(shape, x.shape, strict=True)])


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_copy_fills_with_zeros_past_one_edge_and_stops_at_the_other(lanes):
    def code(out, x):
        for i in lang.parallel_range(3):
            for j in range(2):
                lang.copy(*[lang.tile(each, (4, 8), (i, j)).vectorize(lanes) for each in (out, x)])

    op = op_of(code, [11, 14])
    model = load(graph_of(lambda x: op(x + 1), random_array((1, 1)), shapes=[["m", "n"]]), checked=True)
    for shape in [(11, 14), (6, 9), (8, 8), (0, 3)]:
        x = random_array(shape)
        assert_same(*outputs(model, x), padded(x + 1, (11, 14)))


def test_a_tile_ends_where_the_tile_that_it_was_cut_from_does():
    def code(out, x):
        outer = lang.tile(x, (2, 5, 6), (1, 1, 1))
        for k in lang.static_range(2):
            lang.copy(lang.tile(out, (4, 4), (k, 0, 0)), outer.tile((4, 4), (k, 1, 1)))

    x = random_array((3, 20, 20))
    assert_same(run(op_of(code, [2, 4, 4]), x), padded(x[2:, 9:10, 10:12], (2, 4, 4)))


@pytest.mark.parametrize(
    "threads", [Layout.row_major((2, 4)), Layout((2, 4), (1, 2)), Layout((2, (2, 2)), (2, (4, 1)))], ids=str
)
def test_distribute_repeats_the_layout_over_the_tile(threads):
    def code(out, x):
        for thread in range(8):
            own = lang.tile(out).vectorize(2).distribute(threads, thread)
            for i in range(own.shape[0]):
                for j in range(own.shape[1]):
                    if own.contains(i, j):
                        own[i, j] = thread

    x = np.zeros((5, 19), np.int32)
    expected = [[threads(i % 2, j // 2 % 4) for j in range(19)] for i in range(5)]
    assert_same(run(op_of(code), x, shapes=[["m", "n"]]), np.int32(expected))


def test_a_swizzled_tile_stores_where_the_swizzle_says():
    swizzle = lang.Swizzle(2, 2, 3)

    def code(out, x):
        memory = lang.scratch(x.dtype, x.shape)
        lang.copy(lang.swizzled(memory, swizzle).vectorize(4), lang.tile(x).vectorize(4))
        lang.copy(out, memory)

    x = random_array((8, 32))
    assert_same(run(op_of(code), x).ravel()[swizzle(np.arange(256))], x.ravel())


def through_shared_memory(lanes):
    def code(out, x):
        stage = lang.tile(lang.shared(x.dtype, [8, 32])).vectorize(lanes)
        intrinsics.copy_async(stage, lang.tile(x, (8, 32), (0, 0)).vectorize(lanes), Layout.row_major((8, 4)))
        intrinsics.commit_copies()
        intrinsics.wait_for_copies()
        lang.barrier()
        lang.copy(lang.tile(out).vectorize(lanes), stage, Layout((4, 8), (1, 4)))

    return op_of(code, [8, 32], threads=(16, 2))


@pytest.mark.parametrize("lanes", [1, 2, 4, 8])
def test_an_asynchronous_copy_at_any_alignment(lanes):
    model = load(graph_of(through_shared_memory(lanes), random_array((1, 1)), shapes=[["m", "n"]]), device=gpu())
    for shape in [(8, 32), (9, 33), (5, 30), (8, 0)]:
        x = random_array(shape)
        assert_same(*outputs(model, x), padded(x[:8, :32], (8, 32)))


@pytest.mark.parametrize(
    ("before", "is_asynchronous"),
    [(lambda x: x, True), (lambda x: x[8:], True), (lambda x: x.T, False), (ops.negative, False)],
)
def test_a_copy_is_asynchronous_only_straight_from_a_tensor(before, is_asynchronous):
    graph = Graph("test", lambda x: through_shared_memory(4)(before(x)), [TensorType(F32, [32, 32])])
    ptx = compile_source(import_source(graph), NAMED_TARGETS["sm_80"])[1].ptx
    assert ptx.count(".entry") == 1
    assert ("cp.async.cg" in ptx, "ld.global" in ptx) == (is_asynchronous, not is_asynchronous)


def square(dtype=F16, shape=(16, 16), layout=None):
    return lang.tile(lang.shared(dtype, shape, layout), (16, 16), (0, 0))


def pairs(count, dtype=F16):
    return [lang.splat(0, dtype, 2)] * count


EIGHT = Layout.row_major((2, 4))
MISTAKES = {
    "cut from a kernel's tensor": lambda out, x: lang.tile(np.zeros(3)),
    "both a shape and the tile's coordinate": lambda out, x: lang.tile(x, (4, 4)),
    "known at compile time": lambda out, x: lang.tile(x, x.shape, (0, 0)),
    "positive sizes": lambda out, x: lang.tile(x, (0, 4), (0, 0)),
    "into tiles of 3 axes": lambda out, x: lang.tile(x, (2, 2, 2), (0, 0, 0)),
    "takes 2 coordinates, not 1": lambda out, x: lang.tile(x, (4, 4), 0),
    "always outside": lambda out, x: lang.tile(x, (4, 4), (0, 4)),
    "always outside <Tile float32": lambda out, x: lang.tile(x, (4, 4), (0, 0))[4, 0],
    "no slices": lambda out, x: lang.tile(x)[0, :],
    "power of two": lambda out, x: lang.tile(x).vectorize(3),
    "and then distribute": lambda out, x: lang.tile(x).distribute(EIGHT, 0).vectorize(2),
    "each number from 0 up once": lambda out, x: lang.tile(x).distribute(Layout((2, 4), (1, 1)), 0),
    "threads are a layout": lambda out, x: lang.tile(x).distribute((2, 4), 0),
    "has 2 axes, but the layout": lambda out, x: lang.tile(x).distribute(Layout(8, 1), 0),
    "one shape and one vector width": lambda out, x: lang.copy(out, lang.tile(x).vectorize(2)),
    "is an input": lambda out, x: lang.copy(x, out),
    "the block has 32 threads": lambda out, x: lang.copy(out, x, EIGHT),
    "takes shared, local or scratch": lambda out, x: lang.swizzled(x, lang.Swizzle(1, 1, 1)),
    "do not fill": lambda out, x: lang.swizzled(lang.shared(F32, [12]), lang.Swizzle(2, 1, 2)),
    "keeps only 2": lambda out, x: lang.swizzled(lang.shared(F32, [16]), lang.Swizzle(1, 1, 1)).vectorize(4),
    "goes into shared memory": lambda out, x: intrinsics.copy_async(out, x),
    "pending groups": lambda out, x: intrinsics.wait_for_copies(-1),
    "16-bit elements": lambda out, x: intrinsics.load_matrices(square(F32)),
    "aligned runs": lambda out, x: intrinsics.load_matrices(square(shape=(16, 20))),
    "runs of 8": lambda out, x: intrinsics.load_matrices(square(layout=Layout((16, 16), (1, 16)))),
    "mma's b is 2 vectors": lambda out, x: intrinsics.mma(pairs(4), pairs(4), pairs(2, F32)),
    "c as float32": lambda out, x: intrinsics.mma(pairs(4), pairs(2), pairs(2)),
}


def error_of(code, device, threads=None):
    with pytest.raises(FusileError) as caught:
        load(graph_of(op_of(code, threads=threads), random_array((1, 16)), shapes=[["n", 16]]), device=device)
    assert f"test_tiles.py:{code.__code__.co_firstlineno}:" in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("reason", MISTAKES)
def test_a_mistake_is_an_error_at_its_line(reason):
    assert reason in error_of(MISTAKES[reason], gpu(), threads=32)


def test_tensor_cores_need_a_gpu_and_whole_warps():
    assert "needs a GPU" in error_of(lambda out, x: intrinsics.mma(pairs(4), pairs(2), pairs(2, F32)), CPU())
    assert "whole warps" in error_of(lambda out, x: intrinsics.load_matrices(square()), gpu(), threads=16)

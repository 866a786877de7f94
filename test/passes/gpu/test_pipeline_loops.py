"""A pipelined loop means what the plain loop means, or is refused."""

import re

import numpy as np
import pytest

from fusile import DType, FusileError, TensorType, lang, ops
from support import assert_same, gpu, graph_of, hopper, load, outputs, random_array

WIDTH = 64
THREADS = lang.Layout.row_major((1, WIDTH))


def by_threads(to, source):
    lang.copy(to, source, THREADS)


@lang.op("running_sums", shape=lambda x, **_: x)
def running_sums(out: lang.Output, x: lang.Input, *, depth: int, tma: bool) -> None:
    """Down each matrix, of its reversed rows."""

    def thread():
        t = lang.thread_idx.x
        for matrix in range(x.shape[0]):
            total = lang.cast(0, x.dtype)
            for row in lang.pipelined_range(x.shape[1], depth=depth):
                staged, place = lang.shared(x.dtype, [1, WIDTH]), lang.opaque(x.shape[1] - 1 - row)
                (lang.intrinsics.tma_load if tma else by_threads)(staged, lang.tile(x, (1, WIDTH), (matrix, place, 0)))
                lang.barrier()
                total += staged[0, WIDTH - 1 - t]
                out[matrix, place, t] = total
                lang.barrier()

    lang.launch(thread, grid_dim=min(x.size, 1), block_dim=WIDTH)


def expected(x):
    return np.cumsum(x[:, ::-1, ::-1], 1, x.dtype)[:, ::-1]


@pytest.mark.parametrize("tma", [False, True], ids=["copies", "tma"])
@pytest.mark.parametrize("depth", [1, 2, 3, 4])
def test_any_number_of_steps_even_fewer_than_the_depth(depth, tma):
    graph = graph_of(lambda x: running_sums(x, depth=depth, tma=tma), np.int32(0), shapes=[[3, "n", WIDTH]])
    model = load(graph, device=hopper() if tma else gpu())
    for steps in (0, 1, 2, 3, 4, 5, 11):
        x = random_array((3, steps, WIDTH), DType.int32, seed=steps)
        assert_same(outputs(model, x)[0], expected(x))


@pytest.mark.parametrize("checked", [False, True])
def test_it_fuses_like_any_loop(checked):
    x = random_array((2, 6, WIDTH), DType.int32)
    model = load(graph_of(lambda x: running_sums(x * 3, depth=3, tma=False) + 1, x), device=gpu(), checked=checked)
    assert {kernel.name for kernel in model.kernels} == {"multiply_running_sums_add"}
    assert_same(outputs(model, x)[0], expected(x * 3) + 1)


def test_tma_takes_an_epilogue_but_no_prologue():
    x = random_array((2, 6, WIDTH), DType.int32)
    model = load(graph_of(lambda x: running_sums(ops.abs(x), depth=3, tma=True) + 1, x), device=hopper())
    assert len(model.kernels) == 2 and "the kernel copies its input with TMA" in str(model.explain())
    assert_same(outputs(model, x)[0], expected(abs(x)) + 1)


def no_barrier(out, x, t):
    for i in lang.pipelined_range(4, depth=2):  # refused
        lang.shared(x.dtype, [32])[t] = x[i, t]


def memory_from_outside(out, x, t):
    staged = lang.shared(x.dtype, [32])
    for i in lang.pipelined_range(4, depth=2):  # refused
        staged[t] = x[i, t]
        lang.barrier()
        out[i, t] = staged[t]


def breaks(out, x, t):
    for i in lang.pipelined_range(4, depth=2):  # refused
        staged = lang.shared(x.dtype, [32])
        staged[t] = x[i, t]
        lang.barrier()
        if staged[0] > 0:
            break


def loads_what_is_carried(out, x, t):
    scale = x[0, 0]
    for i in lang.pipelined_range(4, depth=2):
        staged = lang.shared(x.dtype, [32])
        staged[t] = x[i, t] * scale  # refused
        lang.barrier()
        scale = staged[0]


def loads_an_earlier_result(out, x, t):
    for i in lang.pipelined_range(1, 4, depth=2):
        staged = lang.shared(x.dtype, [32])
        staged[t] = out[i - 1, t]  # refused
        lang.barrier()
        out[i, t] = staged[31 - t]


def stores_a_result_early(out, x, t):
    for i in lang.pipelined_range(4, depth=2):
        staged = lang.shared(x.dtype, [32])
        staged[t] = x[i, t]
        out[i, t] = 0  # refused
        lang.barrier()


def reads_before_the_barrier(out, x, t):
    for i in lang.pipelined_range(4, depth=2):
        staged = lang.shared(x.dtype, [32])
        staged[t] = x[i, t]
        own = staged[t]  # refused
        lang.barrier()
        out[i, t] = own


def writes_after_the_barrier(out, x, t):
    for i in lang.pipelined_range(4, depth=2):
        staged = lang.shared(x.dtype, [32])
        staged[t] = x[i, t]
        lang.barrier()
        staged[t] = 0  # refused


def loads_under_a_condition(out, x, t):
    for i in lang.pipelined_range(4, depth=2):
        staged = lang.shared(x.dtype, [1, 32])
        if i > 0:
            lang.intrinsics.tma_load(staged, lang.tile(x, (1, 32), (i, 0)))  # refused
        lang.barrier()


def too_deep(out, x, t):
    for _ in lang.pipelined_range(4, depth=9):  # refused
        pass


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (no_barrier, "needs a lang.barrier() between its loads and their use"),
        (memory_from_outside, "must fill lang.shared memory that is made in it"),
        (breaks, "cannot `break` or `return`"),
        (loads_what_is_carried, "cannot depend on what earlier steps compute"),
        (loads_an_earlier_result, "cannot depend on what earlier steps compute"),
        (stores_a_result_early, "can only fill the shared memory that is made in it"),
        (reads_before_the_barrier, "only after its barrier"),
        (writes_after_the_barrier, "can only be read"),
        (loads_under_a_condition, "cannot be in a run-time branch"),
        (too_deep, "depth must be from 1 to 8"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_loop_whose_loads_cannot_run_ahead_is_refused_at_its_line(body, message):
    @lang.op("faulty", shape=lambda x: TensorType(x.dtype, x.shape))
    def faulty(out: lang.Output, x: lang.Input) -> None:
        lang.foreach(out, lambda index: 0)
        lang.launch(lambda: body(out, x, lang.thread_idx.x), grid_dim=1, block_dim=32)

    with pytest.raises(FusileError, match=f"(?s){re.escape(message)}.*# refused"):
        load(graph_of(faulty, random_array((4, 32))), device=hopper())

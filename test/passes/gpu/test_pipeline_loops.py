"""A pipelined loop means what the plain loop means, or is refused."""

import re
from functools import partial

import numpy as np
import pytest

from fusile import DType, FusileError, TensorType, lang, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from fusile.library.structured import Ring, Roles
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


def op_of(body, threads=32):
    @lang.op("looping", shape=lambda x: TensorType(x.dtype, x.shape))
    def looping(out: lang.Output, x: lang.Input) -> None:
        lang.foreach(out, lambda index: 0)
        lang.launch(lambda: body(out, x, lang.thread_idx.x), grid_dim=1, block_dim=threads)

    return looping


def ptx_of(function, x):
    return compile_source(import_source(graph_of(function, x)), NAMED_TARGETS["sm_90a"])[1].ptx


def overwrites_a_part(steps, out, x, t):
    for i in steps(5):
        staged = lang.shared(x.dtype, [32])
        staged[t] = x[i, t]
        if t > 5 * i:
            staged[t] = 0
        lang.barrier()
        out[i, t] = staged[31 - t]
        lang.barrier()


def keeps_the_last(steps, out, x, t):
    for i in steps(5):
        staged = lang.shared(x.dtype, [32])
        for row in range(i + 1):
            staged[t] = x[row, t]
        lang.barrier()
        out[i, t] = staged[31 - t]
        lang.barrier()


def stores_an_old_value(steps, out, x, t):
    out[0, t] = x[0, t]
    old = out[0, t]
    for i in steps(5):
        staged = lang.shared(x.dtype, [32])
        staged[t] = old
        lang.barrier()
        out[i, t] = staged[31 - t] + 1
        lang.barrier()


def fills_two_rows_backwards(steps, out, x, t):
    for i in reversed(steps(0, 4, 2)):
        staged = lang.shared(x.dtype, [2, 32])
        staged[0, t], staged[1, t] = x[i, t], x[i + 1, t]
        lang.barrier()
        out[4, t] = 3 * out[4, t] + staged[0, 31 - t] - staged[1, t]
        lang.barrier()


def reads_its_output(steps, out, x, t):
    total = x[0, t]
    for i in range(5):
        out[i, t] = x[i, t]
    for i in steps(5):
        staged = lang.shared(x.dtype, [32])
        staged[t] = out[i, t]
        lang.barrier()
        total += staged[31 - t]
        lang.barrier()
    out[0, t] = total


def keeps_what_it_loads(steps, out, x, t):
    for i in steps(5):
        staged, own = lang.shared(x.dtype, [32]), x[i, t] if t < 20 else 0
        staged[t] = lang.intrinsics.llvm("llvm.ctpop", x.dtype, own, elementwise=True)
        lang.barrier()
        out[i, t] = staged[31 - t] + own
        lang.barrier()


PIPELINED = partial(lang.pipelined_range, depth=3)


def shuffled(x):
    return ops.gather(x, x[:, 0] % 5, axis=0)


@pytest.mark.parametrize(
    ("body", "prologue", "checked"),
    [
        (overwrites_a_part, None, False),
        (stores_an_old_value, None, False),
        (fills_two_rows_backwards, None, False),
        (reads_its_output, None, True),
        (keeps_what_it_loads, shuffled, False),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_it_means_what_the_plain_loop_means(body, prologue, checked):
    def both(x):
        return [op_of(partial(body, steps))(prologue(x) if prologue else x) for steps in (PIPELINED, range)]

    x = random_array((5, 32), DType.int32)
    assert_same(*outputs(load(graph_of(both, x), device=gpu(), checked=checked), x))


@pytest.mark.parametrize(("body", "is_asynchronous"), [(keeps_the_last, False), (fills_two_rows_backwards, True)])
def test_copies_land_in_any_order_so_only_those_to_different_places_are_asynchronous(body, is_asynchronous):
    ptx = ptx_of(op_of(partial(body, PIPELINED)), random_array((5, 32), DType.int32))
    assert ("cp.async.ca" in ptx, "st.shared" in ptx) == (is_asynchronous, not is_asynchronous)


def reads_a_stage(out, x, t):
    for i in lang.pipelined_range(x.shape[0], depth=2):
        staged = lang.shared(x.dtype, [1, 256])
        lang.intrinsics.tma_load(staged, lang.tile(x, (1, 256), (i, 0)))
        lang.barrier()
        out[i, t] = staged[0, 255 - t]


def with_ring(consume_steps, out, x, t):
    roles = Roles(consumers=1)
    ring = Ring(roles, 2, x.dtype, [(64, 64)])

    def produce():
        for step, stage in ring.filling(4):
            lang.intrinsics.tma_load(ring.tiles(stage)[0], lang.tile(x, (64, 64), (0, step)))

    roles.run(produce, lambda _: consume_steps(ring, out, t))


def reads_a_ring(ring, out, t):
    for step, stage in ring.using(4):
        out[step, t] = ring.tiles(stage)[0][0, t % 64]


@pytest.mark.parametrize("body", [reads_a_stage, partial(with_ring, reads_a_ring)], ids=["plain", "ring"])
def test_a_proxy_fence_keeps_tma_from_overtaking_a_threads_loads(body):
    ptx = ptx_of(op_of(body, 256), random_array((64, 256), DType.float16))
    assert re.findall(r"ld.shared|fence.proxy.async|bar\.\w+", ptx[ptx.rindex("ld.shared") :])[1] == "fence.proxy.async"


def squares(signals, ring, out, t):
    sums = lang.intrinsics.warpgroup_matrix(DType.float32, 64)
    for _, stage in ring.using(4):
        if signals:
            lang.intrinsics.named_barrier(1, 128)
        lang.intrinsics.wgmma(sums, *ring.tiles(stage) * 2)
        lang.intrinsics.wait_for_wgmma(sums)
    lang.copy(lang.intrinsics.own_pairs(lang.tile(out, (64, 64), (0, 0))), sums)


@pytest.mark.parametrize("signals", [False, True])
def test_a_wait_for_wgmma_does_not_move_past_a_signal_to_other_threads(signals):
    ptx = ptx_of(op_of(partial(with_ring, partial(squares, signals)), 256), random_array((64, 256), DType.float16))
    assert ("wgmma.wait_group.sync.aligned 1" in ptx) != signals


def leaves_wgmma_running(ring, out, t):
    sums = lang.intrinsics.warpgroup_matrix(DType.float32, 64)
    for _, stage in ring.using(4):
        lang.intrinsics.wgmma(sums, *ring.tiles(stage) * 2)  # refused
        lang.intrinsics.wait_for_wgmma(sums, pending=1)


def test_a_stage_is_not_given_up_under_a_running_wgmma():
    with pytest.raises(FusileError, match=r"(?s)call wait_for_wgmma, with none pending.*# refused"):
        ptx_of(op_of(partial(with_ring, leaves_wgmma_running), 256), random_array((64, 256), DType.float16))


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


def loads_through_a_pointer(out, x, t):
    last = lang.shared(x.dtype, [32])
    pointer = lang.Pointer.at(last.pointer().address, x.dtype)
    for _ in lang.pipelined_range(4, depth=2):
        staged = lang.shared(x.dtype, [32])
        staged[t] = pointer[t]  # refused
        lang.barrier()
        last[t] = staged[31 - t]


def leaves_a_store_running(out, x, t):
    for i in lang.pipelined_range(4, depth=2):
        staged = lang.shared(x.dtype, [1, 32])
        lang.intrinsics.tma_load(staged, lang.tile(x, (1, 32), (i, 0)))
        lang.barrier()
        if t == 0:
            lang.intrinsics.tma_store(lang.tile(out, (1, 32), (i, 0)), staged)  # refused


def holds_a_ring(out, x, t):
    for i in lang.pipelined_range(4, depth=2):
        lang.shared(x.dtype, [32])[t] = x[i, t]
        lang.barrier()
        lang.intrinsics.stages(2, 1)  # refused


def enumerates(out, x, t):
    for _ in enumerate(lang.pipelined_range(4, depth=2)):  # refused
        pass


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
        (loads_through_a_pointer, "cannot depend on what earlier steps compute"),
        (leaves_a_store_running, "call wait_for_stores"),
        (holds_a_ring, "cannot hold another"),
        (enumerates, "only works directly in a `for` statement"),
        (too_deep, "depth must be from 1 to 8"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_loop_whose_loads_cannot_run_ahead_is_refused_at_its_line(body, message):
    with pytest.raises(FusileError, match=f"(?s){re.escape(message)}.*# refused"):
        load(graph_of(op_of(body), random_array((4, 32))), device=hopper())

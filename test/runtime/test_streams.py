"""The order of work across streams. The simulator runs work as late as it may, so a missing wait shows."""

import gc
import threading

import numpy as np
import pytest
from gpu_samples import F32, WEIGHTS, X, add_function, enqueue_add, on, scale_model

from fusile import CPU, DeviceContext, FusileError, Simulator
from support import assert_same, gpu


@pytest.fixture
def main():
    with DeviceContext(gpu()) as context:
        yield context


@pytest.fixture
def side(main):
    with main.create_stream() as context:
        yield context


@pytest.fixture
def other(main):
    with main.create_stream() as context:
        yield context


def test_the_simulator_runs_nothing_that_was_not_waited_for():
    side = DeviceContext(Simulator()).create_stream()
    host, x = side.enqueue_create_host_buffer(F32, [32]), on(Simulator())
    view = host.to_numpy()
    view[...] = -1
    side.enqueue_copy(host, x)
    DeviceContext(Simulator()).synchronize()
    assert (view == -1).all()
    side.synchronize()
    assert_same(view, X)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.to_numpy(),
        lambda x: x.to(CPU()).to_numpy(),
        lambda x: x.to(Simulator("sm_86")).to_numpy(),
        lambda x: np.from_dlpack(x, device="cpu"),
        np.asarray,
    ],
)
def test_the_host_waits_for_the_stream_that_wrote(side, read):
    x = on(gpu())
    enqueue_add(side, x, x, 1)
    assert_same(read(x), X + 1)


def test_a_model_waits_for_its_input_and_a_later_write_waits_for_the_model(side):
    model, x, later = scale_model(gpu()), on(gpu()), on(gpu(), -X)
    enqueue_add(side, x, x, 1)
    (y,) = model.execute(x)
    side.enqueue_copy(x, later)
    side.synchronize()
    assert_same(y.to_numpy(), (X + 1) * WEIGHTS)


def test_a_stream_waits_for_a_models_output(side):
    model, x, host = scale_model(gpu()), on(gpu()), side.enqueue_create_host_buffer(F32, [32])
    side.enqueue_copy(host, model.execute(x)[0])
    assert_same(host.to_numpy(), X * WEIGHTS)


def test_a_write_waits_for_every_reader(main, side, other):
    x, first, second, new = (on(gpu(), values) for values in (X, X * 0, X * 0, -X))
    side.enqueue_copy(first, x)
    other.enqueue_copy(second, x)
    main.enqueue_copy(x, new)
    assert_same(x.to_numpy(), -X)
    assert_same(first.to_numpy(), X)
    assert_same(second.to_numpy(), X)


def test_writes_on_many_streams_keep_their_order(main, side, other):
    x = on(gpu())
    for context in [side, other, main, other, side] * 3:
        enqueue_add(context, x, x, 1)
    assert_same(x.to_numpy(), X + 15)


def test_dropped_memory_outlives_the_work_on_it(main, side):
    x, out = on(gpu()), on(gpu(), X * 0)
    enqueue_add(side, out, x, 1)
    del x
    others = [on(gpu(), -X) for _ in range(4)]
    assert_same(out.to_numpy(), X + 1)
    assert all(np.array_equal(each.to_numpy(), -X) for each in others)


def test_work_outlives_its_stream(main):
    x = on(gpu())
    enqueue_add(main.create_stream(), x, x, 1)
    gc.collect()
    main.synchronize()
    assert_same(x.to_numpy(), X + 1)


def test_an_event_orders_what_only_pointers_reach(side, other):
    x, add = on(gpu()), add_function(gpu())
    pointer = np.uint64(x.data_ptr)
    side.enqueue_function(add, pointer, np.float32(1), pointer, grid_dim=1, block_dim=32)
    other.enqueue_wait(side.enqueue_event())
    result = np.empty_like(X)
    other.enqueue_copy(result, x)
    assert_same(result, X + 1)


def test_polling_an_event_ends_when_its_work_is_done(side):
    host, x = side.enqueue_create_host_buffer(F32, [32]), on(gpu())
    view = host.to_numpy()
    side.enqueue_copy(host, x)
    event = side.enqueue_event()
    while not event.is_done():
        pass
    assert_same(view, X)


def test_only_a_real_device_has_a_clock(main):
    for context in (DeviceContext(), main):
        start, x = context.enqueue_event(), on(context.device)
        context.enqueue_copy(x, -X)
        end = context.enqueue_event()
        if isinstance(context.device, Simulator):
            with pytest.raises(FusileError, match="the simulator has no clock"):
                end.seconds_since(start)
        else:
            assert end.seconds_since(start) > 0
    with pytest.raises(FusileError, match="another event of CPU"):
        DeviceContext().enqueue_event().seconds_since(main.enqueue_event())


def test_the_cpu_waits_for_a_gpus_event(side):
    host = side.enqueue_create_host_buffer(F32, [32])
    view = host.to_numpy()
    side.enqueue_copy(host, on(gpu()))
    DeviceContext().enqueue_wait(side.enqueue_event())
    assert_same(view, X)


def test_many_threads_share_a_model_and_a_function(main):
    model, right = scale_model(gpu()), []

    def work(number):
        context = main.create_stream() if number % 2 else main
        for _ in range(10):
            x = on(gpu())
            enqueue_add(context, x, x, number)
            right.append(np.array_equal(model.execute(x)[0].to_numpy(), (X + number) * WEIGHTS))

    threads = [threading.Thread(target=work, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert right == [True] * 40


def test_a_models_output_does_not_take_memory_that_is_still_being_read(side):
    model, x, dropped, kept = scale_model(gpu()), on(gpu()), on(gpu(), -X), on(gpu())
    model.execute(x)
    side.enqueue_copy(kept, dropped)
    del dropped
    assert_same(model.execute(x)[0].to_numpy(), X * WEIGHTS)
    assert_same(kept.to_numpy(), -X)


def test_memory_that_dies_in_a_cycle_still_has_its_stream(main):
    cycle = [on(gpu()), main.create_stream()]
    enqueue_add(cycle[1], cycle[0], cycle[0], 1)
    cycle.append(cycle)
    del cycle
    gc.collect()
    main.synchronize()
    assert all(np.array_equal(x.to_numpy(), X) for x in [on(gpu()) for _ in range(20)])

"""Running and replaying a model on a GPU."""

import gc

import numpy as np
import pytest
from gpu_samples import F32, WEIGHTS, X, enqueue_add, on, scale_model, tallied, tally_model

from fusile import CPU, DeviceContext, FusileError, Graph, InferenceSession, Simulator, TensorType, dim, ops
from support import assert_same, gpu

IDS = np.array([3, -1, 0, 7])
ZEROS = np.zeros(4, np.float32)


def test_host_inputs_are_copied_and_outputs_stay_on_the_device():
    model, pinned = scale_model(gpu()), DeviceContext(gpu()).enqueue_create_host_buffer(F32, [32])
    pinned.to_numpy()[...] = X
    results = [model.execute(x)[0] for x in (X, np.repeat(X, 2)[::2], on(CPU()), pinned, on(gpu()), {"x": X})]
    assert model.device == gpu() and len({each.data_ptr for each in results}) == len(results)
    for result in results:
        assert result.device == gpu()
        assert_same(result.to_numpy(), X * WEIGHTS)


def test_one_model_serves_growing_sizes():
    for size in (1, 40, 5000, 2):
        x, ids, total = np.ones(size, np.float32), np.arange(size), on(gpu(), np.zeros(size, np.float32))
        tally_model(gpu()).execute(total, x, ids)
        assert_same(total.to_numpy(), tallied(x, ids))


def test_an_input_may_be_a_buffer_too():
    total, ids = on(gpu()), np.arange(32)[::-1]
    _, flipped = tally_model(gpu()).execute(total, total, ids)
    assert_same(total.to_numpy(), X + tallied(X, ids))
    assert_same(flipped.to_numpy(), X[::-1])
    with pytest.raises(FusileError, match="'x' shares memory with a buffer"):
        tally_model(gpu()).capture(total, total, ids)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (lambda: (on(CPU(), ZEROS), X, IDS), r"'total' is updated in place.*it is on CPU\(\), not on"),
        (lambda: (on(gpu(), ZEROS), on(Simulator("sm_86")), IDS), r"input 'x': it is on Simulator.*move it with \.to"),
        (lambda: (on(gpu(), ZEROS), X, IDS + 30), r"gpu_samples.py:\d+: getitem: index 3[37] is out of range"),
        (lambda: (on(gpu(), ZEROS), X.astype(np.int32), IDS), "'x' must be float32, but it is int32"),
        (lambda: (on(gpu(), ZEROS), X.reshape([1] * 9 + [32]), IDS), "but it has rank 10"),
    ],
)
def test_a_bad_call_names_its_cause_and_the_model_still_works(inputs, message):
    model = tally_model(gpu())
    with pytest.raises(FusileError, match=message):
        model.execute(*inputs())
    assert_same(model.execute(on(gpu(), ZEROS), X, IDS)[0].to_numpy(), X[IDS])


def test_a_cpu_model_refuses_a_gpus_tensor():
    with pytest.raises(FusileError, match=r"input 'x': it is on .*, not on CPU\(\); move it with \.to\(CPU\(\)\)"):
        scale_model(CPU()).execute(on(gpu()))


def test_an_output_that_is_too_large_is_out_of_memory():
    graph = Graph("outer", lambda x: (x + 1, ops.zeros([dim("n"), dim("n")])), [TensorType(F32, ["n", 0])])
    model = InferenceSession([gpu()]).load(graph)
    with pytest.raises(FusileError, match="out of memory: output 'output1' needs 4398046511104 bytes"):
        model.execute(np.zeros((2**20, 0), np.float32))
    for size in (2, 0):
        for results in (model.execute(x := np.zeros((size, 0), np.float32)), model.capture(x)()):
            assert_same(results[1].to_numpy(), np.zeros((size, size), np.float32))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_a_replay_runs_on_what_its_inputs_hold_and_reports_a_bad_index(kind):
    device = CPU() if kind == "cpu" else gpu()
    context, total = DeviceContext(device).create_stream(), on(device, ZEROS)
    replay = tally_model(device).capture(total, X.copy(), IDS.copy())
    assert_same(total.to_numpy(), ZEROS)
    replay()
    context.enqueue_copy(replay.inputs[1], on(device, X * 2))
    picked, flipped = replay()
    assert_same(picked.to_numpy(), X[IDS] * 2)
    assert_same(flipped.to_numpy(), X[::-1] * 2)
    assert_same(total.to_numpy(), tallied(X, IDS) + tallied(X * 2, IDS))
    context.enqueue_copy(replay.inputs[2], np.array([0, 99, 0, 0]))
    with pytest.raises(FusileError, match="index 99 is out of range for an axis of size 32"):
        replay()
    context.enqueue_copy(replay.inputs[2], IDS + 1)
    assert_same(replay()[0].to_numpy(), X[IDS + 1] * 2)


def test_a_replay_keeps_all_it_needs_and_waits_for_readers_of_its_outputs():
    side, kept = DeviceContext(gpu()).create_stream(), on(gpu(), X * 0)
    replay = scale_model.__wrapped__(gpu()).capture(X)
    gc.collect()
    clutter = [on(gpu(), -X) for _ in range(4)]
    (x,) = replay.inputs
    side.enqueue_copy(kept, replay()[0])
    enqueue_add(DeviceContext(gpu()), x, x, 1)
    (result,) = replay()
    del replay, clutter
    gc.collect()
    assert_same(result.to_numpy(), (X + 1) * WEIGHTS)
    assert_same(kept.to_numpy(), X * WEIGHTS)


def test_a_capture_checks_its_inputs():
    with pytest.raises(FusileError, match=r"'x' must have shape \[32\]"):
        scale_model(gpu()).capture(X[:5])

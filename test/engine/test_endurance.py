"""A model in a long-running process: threads, reference counts, memory and idle workers."""

import concurrent.futures
import ctypes
import gc
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, InferenceSession, Tensor, TensorType, ops
from support import assert_same, outputs, random_array

WEIGHTS = random_array((8, 8))


def small_graph(scale=1.0):
    return Graph(
        "small", lambda x: (ops.relu(x @ WEIGHTS) @ WEIGHTS * scale, x + 1), [TensorType(DType.float32, ["n", 8], "x")]
    )


@pytest.fixture(scope="module")
def model():
    return InferenceSession(num_threads=2).load(small_graph())


def resident_bytes():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Freed pages that the allocator still holds are no leak.
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_eight_threads_with_their_own_sizes_get_their_own_answers(model):
    def work(seed):
        for rows in (1 + seed, 3000 + 100 * seed) * 20:
            x = random_array((rows, 8), seed=seed)
            product, shifted = outputs(model, x)
            assert_same(product, np.float32(np.maximum(np.float64(x) @ WEIGHTS, 0) @ WEIGHTS), atol=1e-4)
            assert_same(shifted, x + 1)

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(8)))) == 8


def test_every_form_of_input_gives_the_same_and_no_reference_is_leaked(model):
    x = random_array((3, 8))
    tensor, relabelled = Tensor.from_numpy(x), x.view(np.dtype(np.float32, metadata={"unit": "m"}))
    watched = (x, tensor, x.dtype, Tensor)
    model.execute(x)
    gc.collect()
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(50):
        for given in (x, tensor, {"x": x}, relabelled, np.asfortranarray(x), x.astype(">f4"), x.view(np.matrix)):
            assert_same(model.execute(given)[1].to_numpy(), x + 1)
        with pytest.raises(FusileError, match="no input 'y'"):
            model.execute({"y": x})
        with pytest.raises(FusileError, match="must be float32, but it is int8"):
            model.execute(np.zeros((1, 8), np.int8))
    del given
    gc.collect()
    assert [sys.getrefcount(each) for each in watched] == before


def test_an_output_is_the_callers_to_keep_and_to_change():
    model = InferenceSession().load(small_graph())
    kept = model.execute(np.zeros((2, 8), np.float32))[1].to_numpy()[1:]
    model.execute(np.ones((2, 8), np.float32))
    del model
    gc.collect()
    kept += 1
    assert_same(kept, np.full((1, 8), 2, np.float32))


def test_memory_stays_flat_over_100000_calls_with_changing_shapes(model):
    arrays = [random_array((rows, 8)) for rows in range(50)]

    def call(times):
        for number in range(times):
            model.execute(arrays[number % len(arrays)])

    call(5000)
    before = resident_bytes()
    call(100_000)
    assert resident_bytes() - before < 1 << 20  # Ten bytes a call would show.


@pytest.mark.long
@pytest.mark.parametrize("scale_of", [lambda number: 1.0, float], ids=["the same model", "a new model"])
def test_memory_stays_flat_over_200_loads(scale_of):
    def cycle(numbers):
        for number in numbers:
            graph = Graph(
                "cycle",
                lambda x, n=number: x * scale_of(n) + np.ones(1 << 16, np.float32),
                [TensorType(DType.float32, [1])],
            )
            assert (
                InferenceSession().load(graph).execute(np.ones(1, np.float32))[0].to_numpy()[0] == scale_of(number) + 1
            )

    cycle(range(50))
    before = resident_bytes()
    cycle(range(50, 250))
    assert resident_bytes() - before < 4 << 20  # One model's weights are 256 KiB.


def test_idle_workers_fall_asleep():
    def states():
        return {
            task.name: (task / "stat").read_text().rpartition(")")[2].split()[0]
            for task in Path("/proc/self/task").iterdir()
        }

    others = states()
    InferenceSession(num_threads=7).load(small_graph()).execute(random_array((50_000, 8)))
    workers = states().keys() - others.keys()
    assert len(workers) == 6
    for _ in range(1000):
        if all(states()[worker] == "S" for worker in workers):
            return
        time.sleep(0.01)
    pytest.fail("the workers keep running")

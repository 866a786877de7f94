"""The memory of a large output is used again, but only once nothing can reach it."""

import concurrent.futures
import ctypes
import resource
from pathlib import Path

import numpy as np
import pytest

from fusile import DType, Graph, InferenceSession, TensorType, ops

MEBIBYTE = 1 << 20


@pytest.fixture(scope="module")
def filled():
    """From a size in bytes and a number to a tensor of them."""
    types = [TensorType(DType.uint8, ["rows", 1]), TensorType(DType.uint8, [])]
    graph = Graph("fill", lambda rows, number: ops.broadcast_to(rows + number, (rows.shape[0], 1024)), types)
    model = InferenceSession(num_threads=2).load(graph)
    return lambda size, number: model.execute(np.zeros((size // 1024, 1), np.uint8), np.array(number, np.uint8))[0]


def resident_bytes():
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def test_a_dead_outputs_pages_are_not_faulted_in_again(filled):
    size = 40 * MEBIBYTE  # malloc unmaps such a block at once.
    address = filled(size, 1).data_ptr
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    assert [filled(size, number).data_ptr for number in range(20)] == [address] * 20
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 200  # Even huge pages would take 400.


@pytest.mark.parametrize(
    "keep",
    [lambda x: x, lambda x: x.to_numpy()[5:].T, np.from_dlpack, lambda x: memoryview(x.to_numpy())],
    ids=["tensor", "view", "dlpack", "buffer"],
)
def test_memory_that_anything_still_reaches_is_not_used_again(filled, keep):
    kept = keep(filled(MEBIBYTE, 7))
    for number in range(3):
        filled(MEBIBYTE, number)
    assert (np.asarray(kept) == 7).all()


def test_a_block_serves_only_a_size_that_nearly_fills_it(filled):
    address = filled(50 * MEBIBYTE, 1).data_ptr
    assert filled(51 * MEBIBYTE, 2).data_ptr != address
    others = [filled(size * MEBIBYTE, 3) for size in (20, 51)]
    assert address not in [other.data_ptr for other in others]
    assert filled(49 * MEBIBYTE, 4).data_ptr == address


@pytest.mark.parametrize(("count", "size", "most"), [(100, 1, 16), (6, 90, 256), (1, 300, 0)])
def test_what_is_kept_is_bounded(filled, count, size, most):
    before = resident_bytes()
    outputs = [filled(size * MEBIBYTE, 1) for _ in range(count)]
    del outputs
    assert resident_bytes() - before < (most + 8) * MEBIBYTE


def test_spare_blocks_give_way_when_memory_runs_out(filled):
    filled(200 * MEBIBYTE, 1)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    usual = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + 50 * MEBIBYTE, usual[1]))
    try:
        result = filled(120 * MEBIBYTE, 2)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, usual)
    assert (result.to_numpy()[::1000] == 2).all()


def test_threads_never_get_the_same_block(filled):
    def work(number):
        return all((filled(MEBIBYTE // 4, number).to_numpy() == number).all() for _ in range(200))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))

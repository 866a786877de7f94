"""Making tensor maps. The simulator's tests use them."""

import ctypes

import numpy as np
import pytest

from fusile import CPU, DeviceContext, DType, FusileError, Simulator
from fusile.base.arrays import aligned_zeros
from fusile.base.tensor_maps import ENCODER_ARGUMENTS
from fusile.engine.cache.digests import target_facts
from fusile.runtime.devices import gpu_of

HOPPER = Simulator("sm_90a")
RIGHT = {
    "offset": 0, "type": 6, "rank": 2, "address": 4096, "sizes": [100, 50], "strides": [208], "box": [64, 8],
    "steps": [1, 1], "interleave": 0, "swizzle": 3, "promotion": 2, "fill": 0,
}  # fmt: skip


def encode(**changes):
    """What the native function returns."""
    offset, kind, rank, address, sizes, strides, box, steps, *modes = (RIGHT | changes).values()
    memory, words, counts = aligned_zeros((256,), np.dtype(np.uint8)), ctypes.c_uint64 * 6, ctypes.c_uint32 * 6
    function = ctypes.CFUNCTYPE(ctypes.c_int, *ENCODER_ARGUMENTS)(gpu_of(HOPPER).driver.native_calls.encode_tensor_map)
    arrays = words(*sizes), words(*strides), counts(*box), counts(*steps)
    return function(memory.ctypes.data + offset, kind, rank, address, *arrays, *modes)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"offset": 32}, "the map's own address"),
        ({"type": 16}, "no data type 16"),
        ({"rank": 0}, "the rank"),
        ({"rank": 6}, "the rank"),
        ({"address": 4104}, "the tensor's address"),
        ({"sizes": [100, 0]}, "the tensor's sizes"),
        ({"sizes": [2**32 + 1, 1]}, "the tensor's sizes"),
        ({"strides": [200]}, "the strides"),
        ({"strides": [2**40]}, "the strides"),
        ({"box": [64, 257]}, "the box's sizes"),
        ({"box": [64, 0]}, "the box's sizes"),
        ({"box": [60, 8]}, "multiple of 16 bytes, but it has 120"),
        ({"box": [256, 256], "type": 7, "swizzle": 0}, "the box has 262144 bytes"),
        ({"swizzle": 2}, "more than the swizzle's 64"),
        ({"swizzle": 7}, "none of those"),
        ({"steps": [1, 9]}, "the element strides"),
        ({"interleave": 1}, "a rank of at least 3"),
        ({"type": 1, "fill": 1}, "only floats"),
    ],
)
def test_the_simulator_refuses_what_the_driver_does(changes, reason):
    assert (encode(), encode(**changes)) == (0, 1)
    assert reason in str(gpu_of(HOPPER).driver.failure(1, ""))


@pytest.mark.parametrize(
    ("shape", "box", "swizzle", "reason"),
    [
        ([], [], 0, "needs 1 to 5 sizes"),
        ([0, 8], [1, 8], 0, "none 0"),
        ([4, 8], [8], 0, r"a size from 1 to 256 for each of \[4, 8\]"),
        ([4, 8], None, 0, "but it is None"),
        ([4, 12], [4, 8], 0, "a row of the tensor must be a multiple of 16 bytes, but it has 24"),
        ([4, 8], [4, 4], 0, "a row of the box must be"),
        ([4, 64], [4, 64], 64, "more than the swizzle's 64"),
        ([4, 8], [4, 8], 16, "swizzle must be"),
    ],
)
def test_a_context_says_what_is_wrong(shape, box, swizzle, reason):
    context = DeviceContext(HOPPER)
    with pytest.raises(FusileError, match=reason):
        context.create_tensor_map(context.enqueue_create_buffer(DType.float16, shape), box, swizzle=swizzle)


@pytest.mark.parametrize(("device", "reason"), [(CPU(), "needs a GPU"), (Simulator(), "need sm_90 or later")])
def test_other_devices_have_none(device, reason):
    context = DeviceContext(device)
    with pytest.raises(FusileError, match=reason):
        context.create_tensor_map(context.enqueue_create_buffer(DType.float16, [8]), [8])


def test_the_count_of_multiprocessors_is_in_the_caches_key():
    typical, few = (gpu_of(each).target for each in (HOPPER, Simulator("sm_90a", multiprocessors=2)))
    assert (typical.multiprocessors, few.multiprocessors) == (132, 2)
    assert target_facts(typical) != target_facts(few)
    with pytest.raises(FusileError, match="multiprocessors must be a positive integer"):
        Simulator(multiprocessors=0)

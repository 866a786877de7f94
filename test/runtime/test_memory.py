"""Devices, their tensors, and the pool."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from gpu_samples import F32, X, add_function, enqueue_add, on

from fusile import CPU, Accelerator, DeviceContext, DType, FusileError, Simulator, Tensor, accelerator_count
from fusile.base.target import NAMED_TARGETS
from fusile.runtime.devices import present_devices
from fusile.runtime.gpu.gpu import Gpu
from fusile.runtime.gpu.memory import _size_class
from fusile.simulator.driver import SimulatedDriver
from support import assert_same, gpu, random_array


@pytest.mark.parametrize("dtype", DType)
def test_every_dtype_and_layout_goes_there_and_back(dtype):
    block = random_array((4, 6), dtype)
    for array in (block, block.T, block[::-1, ::2], block[:0], block[1, 2, ...]):
        tensor = Tensor.from_numpy(array).to(gpu())
        assert (tensor.device, tensor.dtype, tensor.shape) == (gpu(), dtype, array.shape)
        assert tensor.to(gpu()) is tensor
        assert_same(tensor.to(CPU()).to_numpy(), array)


def test_a_move_is_a_copy_even_of_swapped_bytes():
    array = X.astype(">f4")
    tensor = Tensor.from_numpy(array).to(gpu())
    array[...] = 0
    tensor.to_numpy()[...] = 0
    assert_same(tensor.to_numpy(), X)


def test_equal_simulators_share_memory_and_others_do_not():
    x = on(Simulator())
    assert x.to(Simulator("sm_80", checks=True)) is x
    assert x.to(Simulator(checks=False)).data_ptr != x.data_ptr
    assert Simulator() not in present_devices()
    assert repr(x).endswith("dtype=float32, device=Simulator())")


def test_a_copied_or_pickled_tensor_has_memory_of_its_own():
    x = on(gpu())
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert twin.device == gpu() and twin.data_ptr != x.data_ptr
        assert_same(twin.to_numpy(), X)


def test_managed_memory_is_shared_with_numpy():
    context = DeviceContext(gpu())
    x = context.enqueue_create_buffer(F32, [32], managed=True)
    x.to_numpy()[...] = X
    enqueue_add(context, x, x, 1)
    snapshot, view = x.to(CPU()).to_numpy(), x.to_numpy()
    assert view.ctypes.data == x.data_ptr != snapshot.ctypes.data
    enqueue_add(context.create_stream(), x, x, 1)
    assert_same(x.to_numpy(), X + 2)
    del x
    on(gpu(), -X)
    assert_same(view, X + 2)
    assert_same(snapshot, X + 1)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_copies_between_every_kind_of_memory(kind):
    context = DeviceContext(CPU() if kind == "cpu" else gpu()).create_stream()
    makers = [
        lambda: np.empty(32, np.float32),
        lambda: np.empty(64, np.float32)[::-2],
        lambda: context.enqueue_create_host_buffer(F32, [32]),
        lambda: context.enqueue_create_buffer(F32, [32]),
        lambda: context.enqueue_create_buffer(F32, [32], managed=True),
    ]
    for number, (source, target) in enumerate((first(), second()) for first in makers for second in makers):
        context.enqueue_copy(source, X + number)
        context.enqueue_copy(dst=target, src=source)
        context.enqueue_copy(source, -X)
        context.enqueue_copy(target, target)
        assert_same(np.asarray(target), X + number)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.enqueue_copy(on(gpu()), X[:3]), r"dst is float32\[32\], but src is float32\[3\]"),
        (lambda ctx: ctx.enqueue_copy(on(gpu()), X.astype(np.int32)), "but src is int32"),
        (lambda ctx: ctx.enqueue_copy(read_only(X), on(gpu())), "dst is read-only"),
        (lambda ctx: ctx.enqueue_copy(X.copy(), on(Simulator("sm_86"))), "src: it is on Simulator.*sm_86.*move it"),
        (lambda ctx: ctx.enqueue_copy([1], X), "but got list"),
        (lambda ctx: ctx.enqueue_create_buffer(F32, [-1]), "must be a list of sizes"),
        (lambda ctx: ctx.enqueue_create_buffer(F32, ["n"]), "must be a list of sizes"),
        (lambda ctx: ctx.enqueue_create_buffer("complex64", [1]), "not a supported dtype"),
        (lambda ctx: ctx.enqueue_create_buffer(F32, [2**40]), "out of memory: .* 4,398,046,511,104 bytes of device"),
        (lambda ctx: ctx.enqueue_create_buffer(F32, [2**40], managed=True), "out of memory: .* of managed"),
        (lambda ctx: ctx.enqueue_create_buffer(F32, [2**62, 2**62]), "out of memory"),
        (lambda ctx: ctx.enqueue_create_host_buffer(F32, [2**50]), "out of memory: .* of pinned"),
        (lambda ctx: ctx.enqueue_create_host_buffer(F32, [0, 2**62]), "out of memory"),
        (lambda ctx: DeviceContext().enqueue_create_buffer(F32, [2**50]), "out of memory"),
        (lambda ctx: ctx.enqueue_wait(3), "expected an event"),
        (lambda ctx: DeviceContext("cuda"), "expected a device"),
        (lambda ctx: on(gpu()).to("cpu"), "expected a device"),
        (lambda ctx: Simulator("sm_70"), "cannot simulate 'sm_70'; the GPU targets are sm_80"),
        (lambda ctx: Simulator(memory_bytes=0), "memory_bytes"),
        (lambda ctx: Accelerator(accelerator_count()), "there is no accelerator"),
        (lambda ctx: Accelerator(-1), "there is no accelerator"),
        (lambda ctx: Accelerator("0"), "must be an integer"),
    ],
)
def test_a_mistake_is_a_clear_error_and_the_device_still_works(call, message):
    with pytest.raises(FusileError, match=message):
        call(DeviceContext(gpu()))
    assert_same(on(gpu()).to_numpy(), X)


def test_a_full_simulator_gets_back_what_was_dropped_even_if_it_is_in_use():
    context = DeviceContext(Simulator(memory_bytes=2**20)).create_stream()
    large = context.enqueue_create_buffer(DType.uint8, [400_000])
    for _ in range(5):
        context.enqueue_copy(context.enqueue_create_buffer(DType.uint8, [400_000]), large)
    with pytest.raises(FusileError, match=r"out of memory: Simulator\(memory_bytes=1048576\)"):
        context.enqueue_create_buffer(DType.uint8, [700_000])


def test_the_simulator_sees_a_small_overrun_and_a_use_after_a_free():
    context, x = DeviceContext(Simulator()), on(Simulator())
    for source in (on(Simulator(), X[:31]), None):
        pointer = np.uint64((source or on(Simulator())).data_ptr)
        context.enqueue_function(add_function(Simulator()), x, np.float32(1), pointer, grid_dim=1, block_dim=32)
        with pytest.raises(FusileError, match=r"out.of.bounds"):
            context.synchronize()


@pytest.fixture
def pooled():
    """A GPU of a megabyte, with the pool that hardware gets."""
    target = NAMED_TARGETS["sm_80"]
    return Gpu(Simulator(), SimulatedDriver(target, 2**20, checks=True), target)


def test_the_pool_reuses_a_block_of_a_near_size_and_the_same_kind(pooled):
    address = pooled.allocate(10_000).block.address
    assert pooled.allocate(10_000, "pinned").block.address != address
    first, second = pooled.allocate(10_100), pooled.allocate(10_100)
    assert first.block.address == address != second.block.address


def test_the_pool_frees_what_it_keeps_before_it_gives_up(pooled):
    pooled.allocate(200_000)
    assert pooled.pool.idle_bytes() >= 200_000
    kept = pooled.allocate(900_000)
    assert pooled.pool.idle_bytes() == 0
    with pytest.raises(FusileError, match="out of memory"):
        pooled.allocate(kept.block.size)


def test_the_pool_does_not_hoard(pooled):
    for size in range(10_000, 100_000, 5_000):
        pooled.allocate(size)
        assert pooled.pool.idle_bytes() <= 2**18 + 110_000


def test_a_size_class_wastes_at_most_an_eighth():
    for size in [0, 1, 512, 513, *np.random.default_rng(0).integers(2**12, 2**40, 200).tolist()]:
        assert size <= _size_class(size) <= max(size * 1.125, size + 512)
        assert _size_class(_size_class(size)) == _size_class(size)


def test_a_tensor_may_outlive_our_modules():
    code = "import os, sys, numpy, fusile as f; os.kept = f.Tensor(numpy.ones(3)).to(f.Simulator()), dict(sys.modules)"
    finished = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (0, "")

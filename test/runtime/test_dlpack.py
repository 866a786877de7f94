"""DLPack in both directions. NumPy is the outside library, and a GPU's memory is dressed up as its arrays."""

import ctypes
import gc
import weakref

import numpy as np
import pytest
from gpu_samples import F32, WEIGHTS, X, add_function, enqueue_add, on, scale_model, tally_model

from fusile import DeviceContext, DType, FusileError, Simulator, Tensor
from fusile.runtime import dlpack
from support import assert_same, gpu, random_array


class Foreign:
    """Hides that something is ours. `old` speaks the DLPack from before version 1."""

    def __init__(self, source, old=False):
        self.source, self.old, self.streams, self.__dlpack_device__ = source, old, [], source.__dlpack_device__

    def __dlpack__(self, stream=None, **options):
        if self.old and options:
            raise TypeError("unexpected keyword")
        self.streams.append(stream)
        return self.source.__dlpack__(stream=stream, **options)


class View:
    """Another library's view of a GPU's tensor. It does nothing to order streams."""

    def __init__(self, tensor, cut=lambda array: array, writable=True):
        self.tensor, self.cut, self.writable, self.__dlpack_device__ = tensor, cut, writable, tensor.__dlpack_device__

    def __dlpack__(self, stream, max_version):
        place = self.tensor.data_ptr, self.tensor.dtype, self.tensor.shape
        device = self.__dlpack_device__()
        return dlpack.to_capsule(self.cut(dlpack.array_at(*place, self, writable=self.writable)), device, max_version)


def fields(capsule):
    """Device type and id, rank, type code, bits and lanes, read at the offsets that dlpack.h gives."""
    name = dlpack._name_of(capsule)
    start = dlpack._pointer_of(capsule, name) + (32 if name == b"dltensor_versioned" else 0)
    return np.frombuffer(ctypes.string_at(start + 8, 16), "i4,i4,i4,u1,u1,u2")[0].item()


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("dtype", DType)
def test_a_round_trip_shares_memory(dtype, old):
    array = random_array((3, 5), dtype)
    for tensor in (Tensor.from_numpy(array), on(gpu(), array)):
        back = Tensor.from_dlpack(Foreign(tensor, old))
        assert (back.device, back.data_ptr) == (tensor.device, tensor.data_ptr)
        assert_same(back.to_numpy(), array)


def test_scalars_and_empty_tensors_make_the_trip():
    for array in (np.float32(3), X[:0].reshape(0, 4)):
        assert_same(Tensor.from_dlpack(Foreign(on(gpu(), array))).to_numpy(), array)


def test_a_capsule_names_its_device_and_bfloat16():
    tensor = on(gpu(), random_array((3, 5), DType.bfloat16))
    kind, number = tensor.__dlpack_device__()
    assert kind == (12 if isinstance(gpu(), Simulator) else 2)
    for version in (None, (1, 0)):
        assert fields(tensor.__dlpack__(max_version=version)) == (kind, number, 2, 4, 16, 1)


def test_numpy_gets_a_gpus_tensor_only_as_a_copy():
    x = on(gpu())
    assert_same(np.from_dlpack(x, device="cpu"), X)
    with pytest.raises((RuntimeError, BufferError), match="Unsupported device"):
        np.from_dlpack(x)
    with pytest.raises(BufferError, match="a copy on the CPU"):
        np.from_dlpack(x, device="cpu", copy=False)
    with pytest.raises(BufferError, match="stream must be"):
        x.__dlpack__(stream=0)


def test_copy_is_honoured():
    for x in (Tensor.from_numpy(X), on(gpu())):
        assert dlpack.borrow(x.__dlpack__(max_version=(1, 0), copy=True)).address != x.data_ptr


@pytest.mark.parametrize("on_default_stream", [True, False])
def test_the_consumers_stream_waits_for_our_work(on_default_stream):
    main = DeviceContext(gpu())
    ours, theirs = main.create_stream(), main if on_default_stream else main.create_stream()
    x, out = on(gpu()), on(gpu(), X * 0)
    enqueue_add(ours, x, x, 1)
    lent = dlpack.borrow(x.__dlpack__(stream=theirs._stream.handle))
    del x
    theirs.enqueue_function(add_function(gpu()), out, np.float32(1), np.uint64(lent.address), grid_dim=1, block_dim=32)
    del lent
    reused = main.enqueue_create_buffer(F32, [32])
    main.create_stream().enqueue_copy(reused, -X)
    assert_same(out.to_numpy(), X + 2)


def test_our_streams_wait_for_the_producers_work():
    main = DeviceContext(gpu())
    producer, out = Foreign(on(gpu())), np.empty_like(X)
    enqueue_add(main.create_stream(), producer.source, producer.source, 1)
    main.create_stream().enqueue_copy(out, producer)
    assert producer.streams == [1]
    assert_same(out, X + 1)


def test_the_producer_keeps_its_memory_until_our_work_is_done():
    main = DeviceContext(gpu())
    side, view, out = main.create_stream(), View(on(gpu())), on(gpu(), X * 0)
    is_alive = weakref.ref(view)
    enqueue_add(side, out, view, 1)
    del view
    on(gpu(), -X)
    assert_same(out.to_numpy(), X + 1)
    side.synchronize()
    main.synchronize()
    gc.collect()
    assert is_alive() is None


@pytest.mark.parametrize(
    "cut", [lambda x: x[1:33], lambda x: x[::2], lambda x: x[::-2], lambda x: np.broadcast_to(x[5:6], [32])]
)
def test_a_strided_or_misaligned_tensor_is_read_through_a_copy_and_never_written(cut):
    values = np.arange(64, dtype=np.float32)
    view = View(on(gpu(), values), cut)
    assert_same(scale_model(gpu()).execute(view)[0].to_numpy(), cut(values) * WEIGHTS)
    with pytest.raises(FusileError, match=r"'total' is updated in place.*strided, unaligned or read-only"):
        tally_model(gpu()).execute(Tensor.from_dlpack(view), X, np.arange(32))
    with pytest.raises(FusileError, match="read-only"):
        DeviceContext(gpu()).enqueue_copy(view, X)


def test_read_only_memory_stays_so():
    tensor = Tensor.from_dlpack(Foreign(Tensor.from_dlpack(View(on(gpu()), writable=False))))
    with pytest.raises(FusileError, match="read-only"):
        DeviceContext(gpu()).enqueue_copy(tensor, X)


def test_overlapping_views_are_copied_as_if_they_did_not_overlap():
    whole = on(gpu())
    DeviceContext(gpu()).enqueue_copy(View(whole, lambda x: x[4:]), View(whole, lambda x: x[:-4]))
    assert_same(whole.to_numpy(), np.concatenate([X[:4], X[:-4]]))


def test_what_fusile_cannot_hold_is_refused():
    class OnOpenCl:
        def __dlpack__(self, max_version):
            return dlpack.to_capsule(X, (4, 0), max_version)

    with pytest.raises(FusileError, match="DLPack type 4"):
        Tensor.from_dlpack(OnOpenCl())
    with pytest.raises(FusileError, match=r"complex64.*not a supported dtype"):
        Tensor.from_dlpack(View(on(gpu()), lambda x: x.view(np.complex64)))

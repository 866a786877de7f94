"""TMA's copies of boxes, in every rank and swizzle, against NumPy."""

import ctypes
import math

import numpy as np
import pytest

from fusile import DeviceContext, FusileError, Simulator, Tensor
from fusile.base.arrays import aligned_zeros
from fusile.base.tensor_maps import ENCODER_ARGUMENTS
from fusile.runtime.devices import gpu_of
from nvidia_tools import assemble

DEVICE = Simulator("sm_90")

# It loads a box, and stores it both as it lies in shared memory and through a second map.
PTX = """
.version 8.1
.target sm_90
.address_size 64
.extern .shared .align 1024 .b8 tile[];
.visible .entry copy(.param .u64 raw, .param .align 64 .b8 to[128], .param .align 64 .b8 from[128])
{{
.shared .b64 barrier;
.reg .b64 %raw, %to, %from;
.reg .pred %p;
ld.param.u64 %raw, [raw];
mov.u64 %to, to; cvta.param.u64 %to, %to;
mov.u64 %from, from; cvta.param.u64 %from, %from;
mbarrier.init.shared.b64 [barrier], 1;
mbarrier.arrive.expect_tx.shared.b64 _, [barrier], {size};
cp.async.bulk.prefetch.tensor.{rank}d.L2.global.tile [%from, {{{source}}}];
cp.async.bulk.tensor.{rank}d.shared::cluster.global.tile.mbarrier::complete_tx::bytes
    [tile+{offset}], [%from, {{{source}}}], [barrier];
again: mbarrier.try_wait.parity.shared.b64 %p, [barrier], 0; @!%p bra again;
cp.async.bulk.global.shared::cta.bulk_group [%raw], [tile+{offset}], {size};
cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [%to, {{{target}}}], [tile+{offset}];
cp.async.bulk.commit_group;
cp.async.bulk.wait_group.read 0;
}}
"""


def copy(x, box, source, target, swizzle=0, offset=0, source_map=None):
    """The tile's elements, what the second map's tensor of zeros became, and the PTX."""
    context, size = DeviceContext(DEVICE), math.prod(box) * x.itemsize
    raw, y, given = (Tensor.from_numpy(each).to(DEVICE) for each in (np.zeros(box, x.dtype), np.zeros_like(x), x))
    corners = {name: ", ".join(map(str, each[::-1])) for name, each in (("source", source), ("target", target))}
    ptx = PTX.format(rank=len(source), size=size, offset=offset, **corners)
    to, origin = (context.create_tensor_map(each, box, swizzle=swizzle) for each in (y, given))
    origin = source_map(given) if source_map else origin
    function = context.load_ptx(ptx, "copy")
    context.enqueue_function(function, raw, to, origin, grid_dim=1, block_dim=1, shared_mem_bytes=offset + size)
    return raw.to_numpy(), y.to_numpy(), ptx


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "shape", "box", "source", "target", "swizzle", "offset"),
    [
        (np.uint8, [37], [48], [-16], [16], 0, 0),
        (np.float32, [7], [8], [4], [0], 0, 128),
        (np.float16, [20, 72], [16, 64], [9, 16], [7, 32], 128, 0),
        (np.float16, [20, 72], [16, 64], [-3, -8], [0, 0], 128, 384),
        (np.float32, [3, 9, 20], [2, 8, 16], [2, -1, 8], [0, 4, 12], 64, 0),
        (np.float64, [3, 4, 5, 6], [2, 3, 4, 4], [-1, 2, 0, 4], [1, 2, 2, 2], 32, 0),
        (np.int16, [2, 3, 4, 5, 24], [2, 2, 3, 3, 24], [1, 0, 2, -1, 8], [0, 2, 1, 3, 0], 0, 0),
    ],
)
def test_a_box_over_the_edges(dtype, shape, box, source, target, swizzle, offset):
    x, margin = numbers(shape, dtype), [(size, size) for size in box]
    raw, y, ptx = copy(x, box, source, target, swizzle, offset)
    assert assemble(ptx, "sm_90").cubin

    def window(corner):
        return tuple(slice(size + at, 2 * size + at) for size, at in zip(box, corner, strict=True))

    tile = np.pad(x, margin)[window(source)]
    chunk = np.arange(tile.nbytes // 16)
    places = chunk ^ (chunk + offset // 16) // 8 % max(swizzle // 16, 1)
    np.testing.assert_array_equal(raw.reshape(len(chunk), -1)[places].reshape(box), tile)
    stored = np.pad(np.zeros_like(x), margin)
    stored[window(target)] = tile
    np.testing.assert_array_equal(y, stored[tuple(slice(size, -size) for size in box)])


def test_steps_padded_rows_and_a_fill_of_nan():
    def every_other_row(tensor):
        encoded, words, counts = aligned_zeros((128,), np.dtype(np.uint8)), ctypes.c_uint64 * 2, ctypes.c_uint32 * 2
        encode = ctypes.CFUNCTYPE(ctypes.c_int, *ENCODER_ARGUMENTS)(
            gpu_of(DEVICE).driver.native_calls.encode_tensor_map
        )
        arrays = words(5, 6), words(32), counts(8, 7), counts(1, 2)
        assert encode(encoded.ctypes.data, 7, 2, tensor.data_ptr, *arrays, 0, 0, 0, 1) == 0
        return encoded.view("V128")[0]

    x, expected = numbers([6, 8], np.float32), np.full((4, 8), np.nan)
    expected[:3, :5] = x[1::2, :5]
    np.testing.assert_array_equal(copy(x, [4, 8], [1, 0], [0, 0], source_map=every_other_row)[0], expected)


@pytest.mark.parametrize(
    ("source", "target", "offset", "reason"),
    [
        ([0, 2], [0, 0], 0, "misaligned box: it starts 8 bytes into a row"),
        ([0, 0], [-1, 0], 0, "a box that is stored cannot start before its tensor"),
        ([0, 0], [0, 0], 64, "misaligned write .* must be a multiple of 128"),
        ([0], [0], 0, "has a tensor map of rank 2"),
    ],
)
def test_what_a_gpu_would_fault_on(source, target, offset, reason):
    with pytest.raises(FusileError, match=reason):
        copy(numbers([6, 8], np.float32), [4, 8], source, target, offset=offset)

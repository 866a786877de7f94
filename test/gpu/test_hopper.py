"""The kernel language's parts for sm_90, each by itself."""

import re

import numpy as np
import pytest

from fusile import DeviceContext, DType, FusileError, Simulator, Tensor, TensorType, lang
from support import assert_same, graph_of, hopper, load, outputs, random_array

H, F16, F32 = lang.intrinsics, DType.float16, DType.float32


def launched(kernel, *arrays, device=None, **options):
    """The first array, as the launch leaves it."""
    device = device or hopper()
    tensors = [Tensor.from_numpy(array).to(device) for array in arrays]
    with DeviceContext(device) as context:
        context.enqueue_function(kernel, *tensors, **{"grid_dim": 1, "block_dim": 128} | options)
    return tensors[0].to_numpy()


def small_integers(*shape):
    return np.random.default_rng(shape).integers(-5, 6, shape).astype(np.float16)


def fetched(*tensors_and_shapes):
    """The first tile of each tensor, in shared memory."""
    (landed,) = H.barriers(1, arrivals=1)
    tiles = [H.swizzled_shared(tensor.dtype, shape) for tensor, shape in tensors_and_shapes]
    if lang.thread_idx.x == 0:
        landed.arrive(bytes=sum(x.dtype.itemsize * shape[0] * shape[1] for x, shape in tensors_and_shapes))
        for tile, (tensor, shape) in zip(tiles, tensors_and_shapes, strict=True):
            H.tma_load(tile, lang.tile(tensor, shape, (0, 0)), landed)
    landed.wait(0)
    return tiles


@lang.kernel
def read_by_threads(out: lang.Output, x: lang.Input, *, columns: int) -> None:
    (tile,) = fetched((x, (16, columns)))
    lang.copy(lang.tile(out, (16, columns), (0, 0)), tile, lang.Layout.row_major((16, 8)))


@pytest.mark.parametrize(
    ("dtype", "columns"), [(F16, 16), (F16, 32), (F16, 128), (F16, 48), (F32, 64), (DType.int8, 64)]
)
def test_threads_find_what_tma_has_swizzled_and_zeros_past_the_edges(dtype, columns):
    x = random_array((13, columns - 16 // dtype.itemsize), dtype)
    found = launched(read_by_threads, np.ones((16, columns), dtype.numpy), x, columns=columns)
    assert_same(found, np.pad(x, [(0, 3), (0, 16 // dtype.itemsize)]))


@lang.kernel
def multiply(out: lang.Output, a: lang.Input, b: lang.Input, *, depth: int, columns: int, flips: str) -> None:
    shapes = (64, depth)[:: -1 if "a" in flips else 1], (depth, columns)[:: -1 if "b" in flips else 1]
    left, right = fetched((a, shapes[0]), (b, shapes[1]))
    if "r" in flips:
        registers = H.warpgroup_matrix(a.dtype, depth)
        lang.copy(registers, H.own_pairs(left))
        left = registers
    sums = H.warpgroup_matrix(F32, columns)
    for adds in (False, True, False, True):
        H.wgmma(sums, left, right, adds=adds, transposed_a="a" in flips, transposed_b="b" in flips)
    H.wait_for_wgmma(sums)
    lang.copy(H.own_pairs(lang.tile(out, (64, columns), (0, 0))), sums)


@pytest.mark.parametrize(
    ("depth", "columns", "flips"),
    [(64, 128, ""), (16, 8, "b"), (32, 96, "a"), (128, 24, "ab"), (48, 48, ""), (32, 64, "r"), (64, 40, "rb")],
)
def test_wgmma_in_each_order_and_swizzle(depth, columns, flips):
    a, b = small_integers(64, depth), small_integers(depth, columns)
    given = [np.ascontiguousarray(x.T if name in flips else x) for name, x in zip("ab", (a, b), strict=True)]
    found = launched(multiply, np.zeros((64, columns), np.float32), *given, depth=depth, columns=columns, flips=flips)
    assert_same(found, 2 * (a.astype(np.float32) @ b))


@lang.op("through_matrices", shape=lambda x: x)
def through_matrices(out: lang.Output, x: lang.Input) -> None:
    """Warp 1 transposes each 8x8 quarter of a tile, and TMA stores it."""

    def thread():
        (loaded,), stored = fetched((x, (16, 16))), H.swizzled_shared(x.dtype, [16, 16])
        if lang.thread_idx.x >= 32:
            H.store_matrices(stored, H.load_matrices(loaded), transposed=True)
            H.async_fence()
            H.named_barrier(1, threads=32)
            if lang.thread_idx.x == 40:
                H.tma_store(lang.tile(out, (16, 16), (0, 0)), stored)
                H.wait_for_stores()

    lang.launch(thread, grid_dim=1, block_dim=64)


@pytest.mark.parametrize("checked", [False, True])
def test_stmatrix_and_a_store_that_the_tensors_edge_cuts(checked):
    x = small_integers(11, 16)
    expected = np.pad(x, [(0, 5), (0, 0)]).reshape(2, 8, 2, 8).transpose(0, 3, 2, 1).reshape(16, 16)[:11]
    assert_same(outputs(load(graph_of(through_matrices, x), device=hopper(), checked=checked), x)[0], expected)


@lang.kernel
def pass_round(x: lang.InOut) -> None:
    rank, own, t = H.cluster(4), lang.shared(x.dtype, [32]), lang.thread_idx.x
    own[t] = x[lang.block_idx.x, t]
    H.cluster_barrier()
    x[lang.block_idx.x, t] = H.in_block(own.pointer(), (rank + 1) % 4)[31 - t]
    H.cluster_barrier()


def test_the_blocks_of_a_cluster_read_each_others_memory():
    x = random_array((8, 32))
    expected = np.roll(x.reshape(2, 4, 32), -1, 1).reshape(8, 32)[:, ::-1]
    assert_same(launched(pass_round, x, grid_dim=8, block_dim=32), expected)
    with pytest.raises(FusileError, match="6 blocks along x, which do not make whole clusters of 4"):
        launched(pass_round, x, grid_dim=6, block_dim=32)


def test_sizes_that_do_not_suit_are_errors_as_the_model_runs():
    @lang.op("first_tile", shape=lambda x: TensorType(x.dtype, [16, 16]))
    def first_tile(out: lang.Output, x: lang.Input) -> None:
        def thread():
            H.cluster(2)
            read_by_threads(out, x, columns=16)

        lang.launch(thread, grid_dim=x.shape[0], block_dim=128)

    model = load(graph_of(first_tile, np.float16(0), shapes=[["rows", "columns"]]), device=hopper())
    for shape, message in [((2, 12), "TMA cannot take one of its tensors"), ((3, 16), "whole clusters of 2")]:
        with pytest.raises(FusileError, match=message):
            model.execute(small_integers(*shape))
    assert_same(outputs(model, x := small_integers(16, 16))[0], x)
    with pytest.raises(FusileError, match="multiple of 16 bytes"):
        launched(read_by_threads, x, small_integers(2, 12), columns=16)


def tile(*shape, dtype=F16):
    return H.swizzled_shared(dtype, shape)


def sums(columns=64):
    return H.warpgroup_matrix(F32, columns)


MISTAKES = {
    "needs a barrier": lambda x: H.tma_load(tile(8, 64), lang.tile(x, (8, 64), (0, 0))),
    "one dtype and shape": lambda x: H.tma_load(tile(8, 64), lang.tile(x, (16, 64), (0, 0))),
    "dense matrix in shared memory": lambda x: H.tma_load(x, lang.tile(x, (8, 64), (0, 0))),
    "up to 256 rows": lambda x: H.tma_load(tile(264, 64), lang.tile(x, (264, 64), (0, 0))),
    "rows must be a multiple of 16": lambda x: H.tma_load(tile(8, 64), lang.tile(x, (8, 64), (0, 0)), blocks=2),
    "is an input": lambda x: H.tma_store(lang.tile(x, (8, 64), (0, 0)), tile(8, 64)),
    "all of its tensor's elements": lambda x: H.tensor_map(x, [3, 5]),
    "a multiple of 8 rows": lambda x: tile(4, 64),
    "multiplies [64, k] by [k, 64]": lambda x: H.wgmma(sums(), tile(64, 32), tile(64, 64)),
    "sums float16 or bfloat16": lambda x: H.wgmma(sums(), tile(64, 64, dtype=F32), tile(64, 64, dtype=F32)),
    "a tile of swizzled_shared": lambda x: H.wgmma(sums(), lang.tile(lang.shared(F16, [64, 64])), tile(64, 64)),
    "a whole warpgroup_matrix": lambda x: H.wait_for_wgmma(tile(64, 64)),
    "a multiple of 8, not 100": lambda x: H.set_registers(100),
    "arrivals must be from 1": lambda x: H.barriers(1, arrivals=0),
    "always outside": lambda x: H.barriers(2, arrivals=1)[2].arrive(),
    "have 2 blocks, not 4": lambda x: (H.cluster(2), H.cluster(4)),
    "pointer into shared memory": lambda x: H.in_block(x.pointer(), 0),
    "whole warps": lambda x: H.named_barrier(1, 40),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_cause_and_its_line(message):
    @lang.kernel
    def faulty(x: lang.Input) -> None:
        MISTAKES[message](x)

    with pytest.raises(FusileError, match=rf"(?s)test_hopper.py:\d+: .*{re.escape(message)}"):
        launched(faulty, small_integers(8, 64), grid_dim=4)


@pytest.mark.parametrize(("target", "message"), [("sm_80", "needs sm_90 or later"), ("sm_90", "needs sm_90a")])
def test_an_older_target_refuses(target, message):
    arrays = np.zeros((64, 16), np.float32), small_integers(64, 16), small_integers(16, 16)
    with pytest.raises(FusileError, match=f"{message}, but the target is {target}"):
        launched(multiply, *arrays, device=Simulator(target), depth=16, columns=16, flips="")

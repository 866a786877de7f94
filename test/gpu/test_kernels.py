"""CUDA-style kernels in Python, launched without a graph."""

import re

import numpy as np
import pytest

from fusile import DeviceContext, DType, FusileError, Simulator, Tensor, lang
from support import assert_same, gpu, random_array


def launched(kernel, *arguments, **options):
    """The arrays among the arguments, as the launch leaves them."""

    def on_device(value):
        if isinstance(value, list):
            return [*map(on_device, value)]
        return Tensor.from_numpy(value).to(gpu()) if isinstance(value, np.ndarray) else value

    def on_host(value):
        return [*map(on_host, value)] if isinstance(value, list) else value.to_numpy()

    given = [*map(on_device, arguments)]
    with DeviceContext(gpu()) as context:
        context.enqueue_function(kernel, *given, **options)
    return [on_host(value) for value in given if isinstance(value, Tensor | list)]


@lang.kernel
def block_sum(total: lang.InOut, x: lang.Input) -> None:
    partial = lang.shared(DType.float32, [256])
    t = lang.thread_idx.x
    i = lang.block_idx.x * lang.block_dim.x + t
    partial[t] = x[i] if i < x.shape[0] else 0.0
    lang.barrier()
    stride = 128
    while stride > 0:
        if t < stride:
            partial[t] += partial[t + stride]
        lang.barrier()
        stride //= 2
    if t == 0:
        lang.atomic_add(total, 0, partial[0])


@pytest.mark.parametrize("size", [0, 1, 1000])
def test_the_sum_of_the_manual(size):
    x = np.arange(size, dtype=np.float32)
    total, _ = launched(block_sum, np.zeros(1, np.float32), x, grid_dim=(size + 255) // 256, block_dim=256)
    assert total == x.sum()


def test_indices_in_three_dimensions_and_numbers_as_arguments():
    @lang.kernel
    def where_am_i(out: lang.Output, scale, shift, flag, *, bias):
        block, thread, grid = lang.block_idx, lang.thread_idx, lang.grid_dim
        at = (block.z, block.y, block.x, thread.z, thread.y, thread.x)
        sizes = (grid.z, grid.y, grid.x, lang.block_dim.z, lang.block_dim.y, lang.block_dim.x)
        position = 0
        for index, size in zip(at, sizes, strict=True):
            position = position * size + index
        out[at] = position * scale + shift + (bias if flag else 0)

    out = np.zeros((2, 1, 3, 4, 2, 5), np.float32)
    (out,) = launched(where_am_i, out, np.float16(2), 0.5, True, bias=7, grid_dim=(3, 1, 2), block_dim=(5, 2, 4))
    assert_same(out, np.arange(out.size, dtype=np.float32).reshape(out.shape) * 2 + 7.5)


@pytest.mark.parametrize("dtype", [DType.bool, DType.int8, DType.bfloat16, DType.float32, DType.int64, DType.float64])
def test_shuffles(dtype):
    @lang.kernel
    def shuffles(out: lang.Output, x: lang.Input):
        t = lang.thread_idx.x
        moved = (
            lang.shuffle(x[t], 31 - t % 32),
            lang.shuffle_up(x[t], 3),
            lang.shuffle_down(x[t], 3),
            lang.shuffle_xor(x[t], 5),
        )
        for row, value in enumerate(moved):
            out[row, t] = value

    x, t = random_array(64, dtype), np.arange(64)
    out, _ = launched(shuffles, np.zeros((4, 64), x.dtype), x, grid_dim=1, block_dim=64)
    assert_same(out, x[[t ^ 31, np.where(t % 32 < 3, t, t - 3), np.where(t % 32 > 28, t, t + 3), t ^ 5]])


def test_fast_exp2_of_numbers_and_vectors():
    @lang.kernel
    def powers(out: lang.Output, x: lang.Input):
        for i in (0, 1, 2 + lang.lanes(2), 4 + lang.lanes(4)):
            out[i] = lang.intrinsics.fast_exp2(x[i])

    x = np.float32([0.5, -np.inf, 0, -20.25, np.nan, 128, 3, -130])
    out, _ = launched(powers, np.ones_like(x), x, grid_dim=1, block_dim=1)
    assert_same(out, np.float32([2**0.5, 0, 1, 2**-20.25, np.nan, np.inf, 8, 0]), rtol=2**-22)


def test_votes_and_masks():
    @lang.kernel
    def votes(out: lang.Output):
        t = lang.thread_idx.x
        out[0, t], out[1, t], out[2, t] = lang.ballot(t % 3 == 0), lang.warp_any(t == 40), lang.warp_all(t != 40)
        out[3, t] = lang.ballot(t & 1, mask=0xFF) if t % 32 < 8 else 0

    (out,) = launched(votes, np.zeros((4, 64), np.uint32), grid_dim=1, block_dim=64)
    ballots = [sum(1 << lane for lane in range(32) if (lane + start) % 3 == 0) for start in (0, 32)]
    assert out[:3].tolist() == np.repeat([ballots, [0, 1], [1, 0]], 32, axis=1).tolist()
    assert out[3].tolist() == ([0xAA] * 8 + [0] * 24) * 2


def test_shared_memory_that_is_dynamic_sized_by_a_shape_or_larger_than_48_kib():
    @lang.kernel
    def through_shared(out: lang.Output, x: lang.Input):
        t, count = lang.thread_idx.x, x.shape[0]
        asked, by_shape = lang.dynamic_shared(DType.int32), lang.shared(x.dtype, x.shape)
        small, large = lang.shared(x.dtype, [8]), lang.shared(x.dtype, [15000])
        asked[t], by_shape[t], small[t], large[14999 - t] = x[t], x[t] * 10, x[t] * 100, x[t] * 1000
        lang.barrier()
        other = count - 1 - t
        same_bytes = lang.dynamic_shared(DType.uint8)
        out[t] = same_bytes[4 * other] + by_shape[other] + small[other] + large[14999 - other] + asked.shape[0]

    x = np.arange(7, dtype=np.int32)
    out, _ = launched(through_shared, x * 0, x, grid_dim=1, block_dim=7, shared_mem_bytes=30)
    assert_same(out, x[::-1] * 1111 + 7)


def test_the_last_block_sums_what_the_others_left_behind_a_fence():
    @lang.kernel
    def last_block(total: lang.Output, partials: lang.InOut, done: lang.InOut):
        partials[lang.block_idx.x] = lang.block_idx.x + 1
        lang.fence()
        if lang.atomic_add(done, 0, 1) == lang.grid_dim.x - 1:
            lang.fence()
            result = 0
            for block in range(lang.grid_dim.x):
                result += partials[block]
            total[0] = result

    zeros = [np.zeros(size, np.int32) for size in (1, 9, 1)]
    assert launched(last_block, *zeros, grid_dim=9, block_dim=1)[0] == 45


def test_a_run_time_list_of_tensors_of_different_shapes():
    @lang.kernel
    def ragged(counts: lang.Output, outs: list[lang.Output], xs: list[lang.Input]):
        x, out = xs[lang.block_idx.x], outs[lang.block_idx.x]
        for position in range(lang.thread_idx.x, x.size, lang.block_dim.x):
            row, column = lang.unravel(position, x.shape)
            out[column, row] = x[row, column]
        if lang.block_idx.x == lang.thread_idx.x == 0:
            rows = 0
            for each in xs:
                rows += each.shape[0]
            counts[0], counts[1], counts[2] = len(xs), rows, xs[-1].shape[1]

    for shapes in ([(2, 3), (0, 4), (9, 11)], [(1, 5)]):
        xs = [random_array(shape) for shape in shapes]
        empty = [np.zeros(shape[::-1], np.float32) for shape in shapes]
        counts, outs, _ = launched(ragged, np.zeros(3, np.int64), empty, xs, grid_dim=len(xs), block_dim=32)
        assert counts.tolist() == [len(xs), sum(rows for rows, _ in shapes), shapes[-1][1]]
        for out, x in zip(outs, xs, strict=True):
            assert_same(out, x.T)


def test_a_tree_that_the_host_builds_from_device_pointers():
    @lang.kernel
    def search(found: lang.Output, root: lang.Input, keys: lang.Input):
        key, node = keys[lang.thread_idx.x], lang.Pointer.at(root[0], DType.int64)
        while node and node[0] != key:
            node = lang.Pointer.at(node[1 if key < node[0] else 2], DType.int64)
        found[lang.thread_idx.x] = True if node else False  # noqa: SIM210

    nodes = []

    def build(keys):
        if not keys:
            return 0
        middle = len(keys) // 2
        nodes.append(
            Tensor.from_numpy(np.array([keys[middle], build(keys[:middle]), build(keys[middle + 1 :])])).to(gpu())
        )
        return nodes[-1].data_ptr

    primes, keys = [2, 3, 5, 7, 11, 13, 17, 19], np.arange(20)
    found, *_ = launched(search, np.zeros(20, bool), np.array([build(primes)]), keys, grid_dim=1, block_dim=20)
    assert np.flatnonzero(found).tolist() == primes


def test_print(capfd):
    @lang.kernel
    def hello(x: lang.Input):
        if lang.thread_idx.x == 1:
            print("100%", x[0], (x.shape[0], "a"), f"{x[1]:6.2f}|{lang.cast(255, DType.uint8):x}", sep=", ")
            print("done")

    launched(hello, np.float32([0.5, -2]), grid_dim=1, block_dim=2)
    assert capfd.readouterr().out == "100%, 0.5, (2, 'a'),  -2.00|ff\ndone\n"


def test_inline_ptx_and_an_instruction_that_the_target_lacks():
    @lang.kernel
    def reverse_bits(x: lang.InOut):
        x[0] = lang.intrinsics.asm("brev.b32 $0, $1;", "=r,r", x.dtype, x[0])

    @lang.kernel
    def from_the_future(x: lang.InOut):
        lang.intrinsics.llvm("llvm.nvvm.tcgen05.wait.ld", None)

    assert launched(reverse_bits, np.uint32([6]), grid_dim=1, block_dim=1)[0] == 0x60000000
    with pytest.raises(FusileError, match=r"test_kernels\.py:\d+: .*tcgen05.* for sm_\d+: .*no such instruction"):
        launched(from_the_future, np.uint32([6]), grid_dim=1, block_dim=1)


def stores_to_an_input(out, x):
    x[0] = 1  # here


def takes_too_much_shared_memory(out, x):
    memory = lang.shared(x.dtype, [1 << 20])  # here
    memory[lang.thread_idx.x] = x[0]


def asks_for_scratch(out, x):
    lang.scratch(x.dtype, [4])  # here


def launches_again(out, x):
    lang.launch(stores_to_an_input, out, x, grid_dim=1, block_dim=1)  # here


def waits_under_a_mask(out, x):
    if x[lang.lanes(4)] > 0:
        lang.barrier()  # here


def shuffles_a_vector(out, x):
    lang.shuffle(x[lang.lanes(4)], 0)  # here


def updates_a_byte(out, x):
    lang.atomic_add(out.pointer().cast(DType.int8), 0, 1)  # here


def fences_nothing(out, x):
    lang.fence("warp")  # here


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (stores_to_an_input, "x is an input"),
        (takes_too_much_shared_memory, r"needs 4194304 bytes of shared memory, but on sm_\d+ it can have \d+"),
        (asks_for_scratch, "has lang.local and lang.shared"),
        (launches_again, "cannot be inside a kernel"),
        (waits_under_a_mask, "under a condition on a vector"),
        (shuffles_a_vector, "one number, not a vector"),
        (updates_a_byte, "a GPU has no atomics of int8"),
        (fences_nothing, "'block', 'device', 'system', not 'warp'"),
    ],
)
def test_a_mistake_shows_its_line(body, reason):
    @lang.kernel
    def mistaken(out: lang.Output, x: lang.Input):
        body(out, x)

    with pytest.raises(FusileError) as caught:
        launched(mistaken, np.zeros(4, np.float32), np.zeros(4, np.float32), grid_dim=1, block_dim=1)
    heading, line, _ = str(caught.value).splitlines()
    assert re.match(rf"test_kernels\.py:\d+: mistaken: .*{reason}", heading) and line.endswith("# here")


def test_a_guarded_read_of_shared_memory_happens_only_under_its_guard():
    @lang.kernel
    def guarded(out: lang.Output, count):
        t, memory = lang.thread_idx.x, lang.shared(out.dtype, [4])
        if t < count:
            memory[t] = t + 1
        lang.barrier()
        total = 0
        for place in range(4):
            if place < count:
                total += memory[place]
        out[t] = total

    assert launched(guarded, np.zeros(4, np.int32), 2, grid_dim=1, block_dim=4)[0].tolist() == [3] * 4


def test_a_narrow_atomic_on_a_threads_own_memory():
    @lang.kernel
    def own(out: lang.InOut):
        pair = lang.local(out.dtype, [2])
        pair[0] = pair[1] = 3
        lang.atomic_add(pair, out[0], 4)
        out[0], out[1] = pair[0], pair[1]

    assert launched(own, np.int16([1, 0]), grid_dim=1, block_dim=1)[0].tolist() == [3, 7]


def test_the_simulator_sees_a_read_of_shared_memory_that_nothing_writes():
    @lang.kernel
    def forgetful(out: lang.Output):
        out[0] = lang.shared(out.dtype, [4])[1]

    out = Tensor.from_numpy(np.zeros(1)).to(Simulator())
    with (
        pytest.raises(FusileError, match=r"test_kernels\.py:\d+: uninitialised"),
        DeviceContext(Simulator()) as context,
    ):
        context.enqueue_function(forgetful, out, grid_dim=1, block_dim=1)


def test_the_simulator_wants_every_thread_at_a_barrier():
    @lang.kernel
    def some_wait(out: lang.Output):
        if lang.thread_idx.x < 16:
            lang.barrier()
            out[lang.thread_idx.x] = 1

    out = Tensor.from_numpy(np.zeros(16)).to(Simulator())
    with pytest.raises(FusileError, match="divergence: threads 16-63 exited"), DeviceContext(Simulator()) as context:
        context.enqueue_function(some_wait, out, grid_dim=1, block_dim=64)

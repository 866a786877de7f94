"""`enqueue_function`, for kernels, PTX and ops."""

import gc

import numpy as np
import pytest
from gpu_samples import ADD_PTX, F32, X, add_function, on

from fusile import CPU, DeviceContext, DType, FusileError, Simulator, lang, library
from fusile.engine import kernel_compiler, launches
from fusile.runtime.devices import gpu_of
from support import assert_same, gpu, random_array


@lang.kernel
def affine(out: lang.Output, x: lang.Input, scale, *, shift=0) -> None:
    i = lang.block_idx.x * lang.block_dim.x + lang.thread_idx.x
    if i < x.shape[0]:
        out[i] = x[i] * scale + shift


@lang.kernel
def row_sums(sums: lang.Output, rows: list[lang.Input]) -> None:
    row, total = rows[lang.block_idx.x], 0.0
    for i in range(row.shape[0]):
        total += row[i]
    sums[lang.block_idx.x] = total


@lang.kernel
def reverse(x: lang.InOut) -> None:
    staged, t = lang.dynamic_shared(F32), lang.thread_idx.x
    last = staged.shape[0] - 1
    staged[last - t] = x[t]
    lang.barrier()
    x[t] = staged[last - 31 + t]


@lang.op("context_test_split", shape=lambda seen, x, **_: (x, x))
def split(low: lang.Output, high: lang.Output, seen: lang.InOut, x: lang.Input, *, at: float) -> None:
    def element(index):
        seen[index] += 1
        high[index] = x[index] - at
        return x[index] * at

    lang.foreach(low, element)


@pytest.fixture
def context():
    with DeviceContext(gpu()) as context:
        yield context


@pytest.fixture
def compilations(monkeypatch):
    monkeypatch.setattr(launches, "_compiled", {})
    names, plain = [], kernel_compiler.compile_kernel
    monkeypatch.setattr(kernel_compiler, "compile_kernel", lambda *given: names.append(given[0].name) or plain(*given))
    return names


def test_a_kernel_compiles_once_for_all_sizes_grids_and_numbers(context, compilations):
    for size, scale in [(1, 2.0), (100, -0.5), (33, 3.0)]:
        x, out = random_array((size,)), context.enqueue_create_buffer(F32, [size])
        context.enqueue_function(affine, out, on(gpu(), x), scale, grid_dim=[size // 16 + 1, 1], block_dim=(16,))
        assert_same(out.to_numpy(), x * np.float32(scale))
    assert compilations == ["affine"]


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (DType.int64, -(2**40)),
        (DType.uint8, np.uint8(3)),
        (DType.bfloat16, DType.bfloat16.numpy.type(-2)),
        (DType.float64, np.float64(1 / 3)),
    ],
)
def test_numbers_arrive_whole(context, dtype, scale):
    x = X.astype(dtype.numpy)
    context.enqueue_function(affine, out := on(gpu(), x), on(gpu(), x), scale, grid_dim=1, block_dim=32)
    assert_same(out.to_numpy(), x * scale)


def test_parameters_that_python_calls_equal_are_told_apart(context):
    out = on(gpu())
    for shift in (0.0, -0.0):
        context.enqueue_function(affine, out, on(gpu()), -0.0, grid_dim=1, block_dim=32, shift=shift)
        assert (np.signbit(out.to_numpy()) == np.signbit(shift)).all()


def test_a_list_is_a_run_time_value(context, compilations):
    side = context.create_stream()
    for sizes in ([3, 0, 20], [5], [5]):
        rows, sums = [on(gpu(), X[:size]) for size in sizes], context.enqueue_create_buffer(F32, [len(sizes)])
        side.enqueue_function(row_sums, sums, rows, grid_dim=len(rows), block_dim=1)
        context.enqueue_copy(rows[0], -X[: sizes[0]])
        del rows
        assert_same(sums.to_numpy(), np.float32([X[:size].sum() for size in sizes]))
    assert compilations == ["row_sums"]


def test_a_lists_table_outlives_the_launches_that_use_it(context):
    side, rows = context.create_stream(), [on(gpu(), X[:size]) for size in (3, 4, 5)]
    sums = [context.enqueue_create_buffer(F32, [1]) for _ in range(4)]
    for stream, total, row in zip([context, side, context, context], sums, [rows[0], *rows], strict=True):
        stream.enqueue_function(row_sums, total, [row], grid_dim=1, block_dim=1)
    assert [total.to_numpy()[0] for total in sums] == [3, 3, 6, 10]


def test_kernels_on_several_streams_wait_for_each_others_tensors(context):
    x, y, z = (on(gpu()) for _ in range(3))
    for out, source in [(y, x), (z, y), (x, z), (y, x)]:
        context.create_stream().enqueue_function(affine, out, source, 2.0, grid_dim=1, block_dim=32)
    for tensor, factor in [(y, 16), (x, 8), (z, 4)]:
        assert_same(tensor.to_numpy(), X * factor)


def test_a_kernel_can_have_all_the_shared_memory_and_no_more(context):
    x, most = on(gpu()), gpu_of(gpu()).driver.shared_bytes
    for size in (128, most):
        context.enqueue_function(reverse, x, grid_dim=1, block_dim=32, shared_mem_bytes=size)
        assert_same(x.to_numpy(), X[::-1] if size == 128 else X)
    with pytest.raises(FusileError, match=f"reverse: too much shared memory: .*{most + 1:,}.* has {most:,}"):
        context.enqueue_function(reverse, x, grid_dim=1, block_dim=32, shared_mem_bytes=most + 1)


def test_shared_memory_that_follows_a_shape_is_held_to_the_limit(context):
    @lang.kernel
    def through_shared(x: lang.InOut, n) -> None:
        staged = lang.shared(F32, [x.shape[0]])
        staged[x.shape[0] - 1] = x[n]
        x[0] = staged[x.shape[0] - 1]

    context.enqueue_function(through_shared, x := on(gpu()), 5, grid_dim=1, block_dim=1)
    assert x.to_numpy()[0] == 5
    with pytest.raises(FusileError, match=r"too much shared memory: a block needs 400,\d+ bytes"):
        context.enqueue_function(through_shared, on(gpu(), X.repeat(3125)), 5, grid_dim=1, block_dim=1)
    key = id(through_shared)
    del through_shared
    gc.collect()
    assert key not in launches._compiled


def test_a_grid_of_zero_does_nothing(context):
    x = on(gpu())
    context.enqueue_function(affine, x, x, 2.0, grid_dim=(4, 0), block_dim=32)
    context.enqueue_function(row_sums, x, [], grid_dim=0, block_dim=1)
    context.enqueue_function(add_function(gpu()), x, np.float32(1), x, grid_dim=0, block_dim=32)
    assert_same(x.to_numpy(), X)


ONE = np.float32(1)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (lambda x: (affine, x, x, 1.0), {"block_dim": 1025}, "affine: too many threads: block_dim has 1025"),
        (lambda x: (affine, x, x, 1.0), {"block_dim": (32, 32, 2)}, "too many threads: block_dim has 2048"),
        (lambda x: (affine, x, x, 1.0), {"block_dim": (1, 1, 65)}, r"at most \(1024, 1024, 64\)"),
        (lambda x: (affine, x, x, 1.0), {"block_dim": 0}, "block_dim must be an integer of at least 1"),
        (lambda x: (affine, x, x, 1.0), {"grid_dim": None}, "grid_dim must be an integer"),
        (lambda x: (affine, x, x, 1.0), {"grid_dim": 2.0}, "grid_dim must be an integer"),
        (lambda x: (affine, x, x, 1.0), {"grid_dim": ()}, "grid_dim must be an integer"),
        (lambda x: (affine, x, x, 1.0), {"grid_dim": (1, 1, 1, 1)}, "or up to three"),
        (lambda x: (affine, x, x, 1.0), {"grid_dim": (1, 65536)}, "grid_dim is .* at most"),
        (lambda x: (affine, x, x, 1.0), {"shared_mem_bytes": -1}, "shared_mem_bytes must be"),
        (lambda x: (affine, x, x, 1.0), {"shfit": 1}, "no parameter 'shfit'; did you mean 'shift'"),
        (lambda x: (affine, x, x), {}, r"takes 3 arguments \(out, x, scale\), but got 2"),
        (lambda x: (affine, x, X, 1.0), {}, r"affine: 'x': it is on CPU\(\), not on .*move it with"),
        (lambda x: (affine, x, on(Simulator("sm_86")), 1.0), {}, "'x': it is on Simulator"),
        (lambda x: (affine, x, x, "2"), {}, "'scale'.*but got str"),
        (lambda x: (affine, x, x, np.complex64(1)), {}, "'scale': a kernel cannot take a complex64"),
        (lambda x: (affine, x, x, 2**64), {}, "does not fit in int64"),
        (lambda x: (affine, 1.0, x, 1.0), {}, "'out' must be a tensor, but it is a number"),
        (lambda x: (affine, x, [x], 1.0), {}, "'x' must be a tensor, but it is a list"),
        (lambda x: (affine, x, x, x), {}, "'scale' is a tensor, so annotate it"),
        (lambda x: (row_sums, x, x), {}, "'rows' must be a list, but it is a tensor"),
        (lambda x: (row_sums, x, []), {}, "holds no tensors"),
        (lambda x: (row_sums, x, [x, X]), {}, r"rows\[1\]: it is on CPU"),
        (lambda x: (row_sums, x, [x, on(gpu(), ONE)]), {}, "float32 of rank 0, float32 of rank 1"),
        (lambda x: (add_function(gpu()), x, ONE, x), {"block_dim": 65}, "add: too many threads.* can run with 64"),
        (lambda x: (add_function(gpu()), x, ONE), {}, "takes 3 arguments, but got 2"),
        (lambda x: (add_function(gpu()), x, 1.0, x), {}, "argument 1 needs a size"),
        (lambda x: (add_function(gpu()), x, np.float64(1), x), {}, "argument 1 must have 4 bytes, but it has 8"),
        (lambda x: (add_function(gpu()), x, ONE, X), {}, "argument 2: it is on CPU"),
        (lambda x: (add_function(gpu()), x, ONE, x), {"size": 3}, "no compile-time parameters"),
        (lambda x: (add_function(Simulator("sm_86")), x, ONE, x), {}, "it was loaded on Simulator"),
        (lambda x: (split, x, x, x, x), {}, "is an op, so it takes no grid_dim"),
        (lambda x: (print, x), {}, "expected a lang.kernel"),
    ],
)
def test_a_bad_launch_is_a_clear_error_and_changes_nothing(context, call, options, message):
    x = on(gpu())
    with pytest.raises(FusileError, match=message):
        context.enqueue_function(*call(x), **{"grid_dim": 1, "block_dim": 32} | options)
    assert_same(x.to_numpy(), X)


def test_bad_ptx_is_explained(context):
    with pytest.raises(FusileError, match="frobnicate"):
        context.load_ptx(ADD_PTX.replace("add.f32", "frobnicate.f32"), "add")
    with pytest.raises(FusileError, match="'subtract'"):
        context.load_ptx(ADD_PTX, "subtract")
    with pytest.raises(FusileError, match="as text"):
        context.load_ptx(ADD_PTX.encode(), "add")


def test_the_cpu_runs_no_kernels():
    with pytest.raises(FusileError, match=r"needs a GPU.*Simulator\(\)"):
        DeviceContext(CPU()).enqueue_function(affine, X, X, 1.0, grid_dim=1, block_dim=32)
    with pytest.raises(FusileError, match="needs a GPU"):
        DeviceContext(CPU()).load_ptx(ADD_PTX, "add")


def test_leaving_a_block_reports_a_kernels_failure_but_hides_no_other_error():
    def fail(context):
        context.enqueue_function(add_function(Simulator()), np.uint64(0), ONE, np.uint64(0), grid_dim=1, block_dim=1)

    with pytest.raises(FusileError, match=r"out.of.bounds"), DeviceContext(Simulator()) as context:
        fail(context)
    with pytest.raises(ZeroDivisionError), DeviceContext(Simulator()) as context:
        fail(context)
        raise ZeroDivisionError
    context.synchronize()


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_an_op_runs_directly_on_the_given_tensors(kind):
    device = CPU() if kind == "cpu" else gpu()
    context, (low, high, seen) = DeviceContext(device).create_stream(), (on(device, X * 0) for _ in range(3))
    context.enqueue_function(split, low, high, seen, on(device), at=2.0)
    context.enqueue_function(split, low, high, seen, low, at=2.0)
    for tensor, expected in [(low, X * 4), (high, X * 2 - 2), (seen, X * 0 + 2)]:
        assert_same(tensor.to_numpy(), expected)
    with pytest.raises(FusileError, match=r"\[3\].* it gives .*\[32\]"):
        context.enqueue_function(split, on(device, X[:3]), high, seen, low, at=2.0)
    with pytest.raises(FusileError, match="'x': it is on Simulator"):
        context.enqueue_function(split, low, high, seen, on(Simulator("sm_86")), at=2.0)
    with pytest.raises(FusileError, match=r"takes 4 \w+ \(low, high, seen, x\), but got 1"):
        context.enqueue_function(split, low, at=2.0)


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_an_op_takes_lists_and_the_library_and_leaves_what_it_does_not_write(kind):
    @lang.op("context_test_firsts")
    def firsts(outs: list[lang.Output], product: lang.Output, xs: list[lang.Input], a: lang.Input) -> None:
        library.matmul(product, a, a)
        for _ in lang.parallel_range(1):
            for out, x in zip(outs, xs, strict=True):
                out[0] = x[0]

    device, a = CPU() if kind == "cpu" else gpu(), X[:16].reshape(4, 4)
    outs, product = [on(device), on(device)], on(device, a)
    DeviceContext(device).enqueue_function(firsts, outs, product, [on(device, X + 5), on(device, X + 7)], on(device, a))
    assert [out.to_numpy().tolist() for out in outs] == [[5, *X[1:]], [7, *X[1:]]]
    assert_same(product.to_numpy(), a @ a)

"""Graphs and custom ops on a GPU. `make test-sim` also runs the CPU's tests there."""

import numpy as np
import pytest

from fusile import BufferType, DType, FusileError, Graph, Tensor, TensorType, lang, library, ops
from fusile.testing import check_op
from support import assert_same, gpu, graph_of, load, outputs, random_array


def on_gpu(function, *arrays, shapes=None):
    model = load(graph_of(function, *arrays, shapes=shapes), device=gpu())
    return model, *outputs(model, *arrays)


def softmax(x):
    weights = np.exp(np.float64(x) - x.max(-1, keepdims=True))
    return np.float32(weights / weights.sum(-1, keepdims=True))


def test_one_elementwise_kernel_serves_rows_that_start_anywhere():
    model, _ = on_gpu(
        lambda x, b: (x * 2 + b).T.T, *[np.ones(s, np.float16) for s in ((1, 1), 1)], shapes=[["n", "m"], ["m"]]
    )
    for shape in ((3, 16), (5, 37), (0, 4), (4, 0), (700, 1)):
        x, b = random_array(shape, DType.float16), random_array(shape[1], DType.float16)
        assert_same(outputs(model, x, b)[0], x * 2 + b)
    assert len(model.kernels) == 1


def test_rows_take_a_warp_or_a_block_by_their_length():
    model, _ = on_gpu(ops.softmax, np.ones((1, 1), np.float32), shapes=[["n", "m"]])
    assert len(model.kernels) == 1
    for shape in ((5, 1), (9, 33), (2, 1024), (3, 1025), (1, 9001)):
        x = random_array(shape) * 5
        assert_same(outputs(model, x)[0], softmax(x), rtol=1e-5)
    arrays = [random_array((3, length)) for length in (5, 100, 1000, 4099)]
    _, *results = on_gpu(lambda *xs: [*map(ops.softmax, xs)], *arrays)
    for x, result in zip(arrays, results, strict=True):
        assert_same(result, softmax(x), rtol=1e-5)


def test_a_bad_index_names_its_op_and_the_model_stays_usable():
    table = random_array((5, 3))
    model, *_ = on_gpu(lambda t, a, b: (t[a], ops.take(t, b, axis=1)), table, np.array([0, 1]), np.array([2]))
    with pytest.raises(FusileError, match=r"test_graphs\.py:\d+: take: index 3 is out of range for an axis of size 3"):
        model.execute(table, np.array([0, 1]), np.array([3]))
    assert_same(outputs(model, table, np.array([4, -5]), np.array([-1]))[0], table[[4, 0]])


def test_the_remainder_of_floats_is_exact():
    for dtype in (np.float32, np.float64):
        info = np.finfo(dtype)
        edges = [0, 0.1, 1, 3, 7e9, info.max, info.tiny, info.smallest_subnormal * 3, info.tiny * 1.7, np.inf, np.nan]
        x, y = np.meshgrid(*[np.array([*edges, *np.negative(edges)], dtype)] * 2)
        with np.errstate(all="ignore"):
            assert_same(on_gpu(lambda x, y: x % y, x, y)[1], x % y)


@lang.kernel
def add_kernel(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    i = lang.block_idx.x * lang.block_dim.x + lang.thread_idx.x
    if i < out.shape[0]:
        out[i] = a[i] + b[i]


@lang.op("gpu_vector_add", shape=lambda a, b: a)
def vector_add(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    lang.launch(add_kernel, out, a, b, grid_dim=(out.shape[0] + 255) // 256, block_dim=256)


def test_neighbours_fuse_into_a_launched_kernel():
    x = random_array(300)
    model, result = on_gpu(lambda x: vector_add(ops.exp(x), x[::-1]) * 2 + x, x, shapes=[["n"]])
    assert len(model.kernels) == 1
    assert_same(result, np.float32((np.exp(np.float64(x)) + x[::-1]) * 2 + x), rtol=1e-5, atol=1e-6)
    check_op(vector_add, np.add, x, x * 3, devices=[gpu()])


def test_code_between_parallel_loops_runs_on_the_gpu_and_can_steer_them():
    @lang.op("steered", shape=lambda x, count: x)
    def steered(out: lang.Output, x: lang.Input, count: lang.Input):
        table, first = lang.local(x.dtype, [2]), x[0] + lang.lanes(4)
        table[0], table[1] = lang.reduce_lanes(first, max), 5
        lang.foreach(out, lambda i: x[i] + table[i[0] % 2])
        for step in range(2):
            last = out[out.shape[0] - 1]
            for i in lang.parallel_range(count[()]):
                own = lang.scratch(x.dtype, [2])
                own[step] = last
                out[i] += own[step]
        if out[0] > 0:
            for j in lang.vector_range(x.shape[0]):
                out[j] = -out[j]

    x = np.arange(1, 12)
    expected = x + np.where(np.arange(11) % 2, 5, 4)
    expected[:7] += 2 * expected[-1]
    assert_same(on_gpu(steered, x, np.array(7), shapes=[["n"], []])[1], -expected)


def test_a_launch_picks_from_a_list_at_run_time_and_takes_a_value_from_data():
    @lang.op("firsts", shape=lambda xs: TensorType(xs[0].dtype, [len(xs)]))
    def firsts(out: lang.Output, xs: list[lang.Input]):
        def pick(out, xs, shift):
            x = xs[lang.thread_idx.x]
            out[lang.thread_idx.x] = x[x.shape[0] - 1] + shift

        lang.launch(pick, out, xs, xs[0][0], grid_dim=1, block_dim=len(xs))

    a, b = np.array([10, 20]), np.array([1, 2, 3])
    assert on_gpu(lambda a, b: firsts([a, b * 2, b[:1]]), a, b, shapes=[["n"], [3]])[1].tolist() == [30, 16, 11]


def test_what_a_row_does_between_phases_happens_once():
    @lang.op("count_rows")
    def count_rows(totals: lang.InOut, rows: lang.InOut, x: lang.Input):
        def add(row):
            totals[row.at] += row.reduce(library.SUM, x)

        def count(row):
            lang.atomic_add(rows, 0, row.reduce(library.MAX, x))

        library.rowwise(x, add)
        library.rowwise(x, count)

    x = np.arange(6 * 2000).reshape(6, 2000)
    types = [BufferType(DType.int64, [6]), BufferType(DType.int64, [1]), TensorType(DType.int64, [6, "m"])]
    model = load(Graph("rows", count_rows, types), device=gpu())
    for length in (40, 2000):
        totals, rows = np.ones(6, np.int64), np.ones(1, np.int64)
        model.execute(Tensor.from_numpy(totals), Tensor.from_numpy(rows), x[:, :length])
        assert_same(totals, 1 + x[:, :length].sum(1))
        assert rows == 1 + x[:, length - 1].sum()


def test_what_a_reduction_stores_is_there_for_the_rest_of_the_row():
    @lang.op("keep_and_sum", shape=lambda x: (x, TensorType(x.dtype, x.shape[:1])))
    def keep_and_sum(kept: lang.Output, sums: lang.Output, x: lang.Input):
        def keep(index):
            kept[index] = x[index]
            return x[index]

        def add(row):
            sums[row.at] = row.reduce(library.SUM, keep) + kept[row.index(row.length - 1)]

        library.rowwise(x, add)

    x = np.arange(300).reshape(3, 100)
    assert_same(on_gpu(keep_and_sum, x)[2], x.sum(1) + x[:, -1])


def launching(**options):
    @lang.op("launching", shape=lambda x: x)
    def op(out: lang.Output, x: lang.Input):
        def copy():
            lang.dynamic_shared(x.dtype)[0] = out[0] = x[0]

        settings = {"grid_dim": 1, "block_dim": 1, "shared_mem_bytes": 8} | {k: f(x) for k, f in options.items()}
        lang.launch(copy, **settings)

    return op


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"block_dim": lambda x: (64, 32)}, "the block has 2048 threads, but a GPU takes 1 to 1024"),
        ({"block_dim": lambda x: (x.shape[0], 32)}, "the block has 3200 threads, but a GPU takes at most 1024"),
        (
            {"grid_dim": lambda x: (1, x.shape[0] * 1000)},
            "the grid has 100000 blocks along y, but a GPU takes at most 65535",
        ),
        ({"shared_mem_bytes": lambda x: x.shape[0] * 8000}, "a block needs 800000 bytes of shared memory, but on sm_"),
        ({"shared_mem_bytes": lambda x: 0}, "launch the kernel with shared_mem_bytes="),
        ({"grid_dim": lambda x: x[0]}, "the size of this launch depends on data"),
        ({"grid_dim": lambda x: 1.5}, "grid_dim must be an integer or a tuple"),
    ],
)
def test_a_launch_that_cannot_be_is_an_error_at_its_line(options, reason):
    with pytest.raises(FusileError, match=rf"test_graphs\.py:\d+: launching: .*{reason}"):
        on_gpu(launching(**options), np.ones(100, np.int64), shapes=[["n"]])

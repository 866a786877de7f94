"""Loops over tensors, vectors, and a kernel's own memory."""

import itertools

import numpy as np
import pytest

from fusile import DType, TensorType, lang, ops
from support import assert_same, graph_of, load, outputs, random_array, run

SIZES = (0, 1, 7, 8, 9, 16, 33, 1000)


def same(x, *others, **parameters):
    return x


def compiled(function, *shapes, dtypes=(np.float32,) * 3):
    model = load(graph_of(function, *map(np.zeros, [1] * len(shapes), dtypes), shapes=shapes))
    return lambda *arrays: outputs(model, *arrays)


def escape_time(x, y, limit):
    real = imaginary = 0.0
    for step in range(limit):
        if real * real + imaginary * imaginary > 4:
            return step
        real, imaginary = real * real - imaginary * imaginary + x, 2 * real * imaginary + y
    return limit


def test_foreach_with_a_loop_that_each_element_leaves_in_its_own_time():
    @lang.op("mandelbrot", shape=lambda x, y: TensorType(DType.int32, [*y.shape, *x.shape]))
    def mandelbrot(out: lang.Output, x: lang.Input, y: lang.Input):
        lang.foreach(out, lambda index: escape_time(x[index[1]], y[index[0]], 12))

    model = compiled(mandelbrot, ["w"], ["h"], dtypes=[np.float64] * 2)
    for width in SIZES:
        x, y = np.linspace(-2.1, 0.6, width), np.linspace(-1.1, 1.2, 5)
        expected = np.array([[escape_time(a, b, 12) for a in x.tolist()] for b in y.tolist()], np.int32)
        assert_same(model(x, y)[0], expected)


def test_foreach_with_a_search_and_a_ragged_sum():
    @lang.op("search", shape=lambda keys, table: (keys, keys))
    def search(position: lang.Output, window: lang.Output, keys: lang.Input, table: lang.Input):
        def element(index):
            low, high = 0, table.shape[0]
            while low < high:
                middle = (low + high) // 2
                if table[middle] < keys[index]:
                    low = middle + 1
                else:
                    high = middle
            position[index] = low
            start, total = keys[index], 0
            for k in range(start, min(start + start % 5, table.shape[0])):
                if k % 2:
                    total += table[start]
                total += table[k]
            window[index] = total

        lang.foreach(keys.shape, element)

    model = compiled(search, ["n"], ["m"], dtypes=[np.int32] * 2)
    rng = np.random.default_rng(1)
    table = np.sort(rng.integers(0, 60, 50, np.int32))
    for size in SIZES:
        keys = rng.integers(0, 70, size, np.int32)
        position, window = model(keys, table)
        assert_same(position, np.searchsorted(table, keys).astype(np.int32))
        sums = [sum(table[k] + k % 2 * table[key] for k in range(key, min(key + key % 5, 50))) for key in keys]
        assert_same(window, np.array(sums, np.int32))


def test_foreach_over_no_axes_and_over_many():
    @lang.op("coordinates", shape=same)
    def coordinates(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: x[index] + sum(10**axis * i for axis, i in enumerate(index)))

    arrays = [random_array(shape, DType.float64) for shape in [(), (3, 1, 4, 5), (2, 0)]]
    for array, result in zip(arrays, run(lambda *xs: [*map(coordinates, xs)], *arrays), strict=True):
        assert_same(result, array + sum(10**axis * i for axis, i in enumerate(np.indices(array.shape))))


def test_parallel_and_vector_ranges():
    @lang.op("odd_columns", shape=same)
    def odd_columns(out: lang.Output, x: lang.Input):
        rows, columns = x.shape
        for row in lang.parallel_range(rows):
            for column in lang.vector_range(0, columns, 2):
                out[row, column] = row
            for column in lang.vector_range(1, columns, 2):
                out[row, column] = 0
                if x[row, column] < 0:
                    continue
                out[row, column] = x[row, columns - 1 - column]

    model = compiled(odd_columns, ["rows", "columns"])
    for size in SIZES:
        x = random_array((5, size))
        expected = np.where(x < 0, 0, x[:, ::-1])
        expected[:, ::2] = np.arange(5)[:, None]
        assert_same(model(x)[0], expected)


def test_explicit_vectors_with_masks():
    @lang.op("positive_part", shape=lambda x: (x, TensorType(x.dtype, [2])))
    def positive_part(out: lang.Output, summary: lang.Output, x: lang.Input):
        total, largest, where = lang.splat(0, x.dtype, 8), -np.inf, -1
        for start in range(0, x.shape[0], 8):
            i = start + lang.lanes(8)
            if i < x.shape[0]:
                out[i] = 0
                if x[i] > 0:
                    out[i] = x[i]
                    total += x[i]
                if x[i] > largest:
                    largest, where = x[i], i
        summary[0] = lang.reduce_lanes(total, lambda a, b: a + b)
        summary[1] = lang.reduce_lanes((largest, where), lambda a, b: a if a[0] >= b[0] else b)[1]

    model = compiled(positive_part, ["n"])
    for size in SIZES:
        x = random_array(size)
        out, summary = model(x)
        assert_same(out, np.maximum(x, 0))
        assert_same(summary, np.float32([np.maximum(x, 0).sum(dtype=float), x.argmax() if size else -1]), rtol=1e-6)


def test_static_range_and_local():
    @lang.op("sort_rows", shape=lambda x: (x, TensorType(DType.int32, [x.shape[0], 2])))
    def sort_rows(out: lang.Output, signs: lang.Output, x: lang.Input):
        def sort(index):
            (row,) = index
            tile, counts = lang.local(x.dtype, [4]), lang.local(DType.int32, [2])
            counts[0] = counts[1] = 0
            for i in lang.static_range(4):
                tile[i] = x[row, i]
                counts[int(tile[i] > 0)] += 1
            for k in lang.static_range(5):
                a, b = [(0, 1), (2, 3), (0, 2), (1, 3), (1, 2)][k]
                if tile[a] > tile[b]:
                    tile[a], tile[b] = tile[b], tile[a]
            out[row, lang.lanes(4)] = tile[lang.lanes(4)]
            signs[row, lang.lanes(2)] = counts[lang.lanes(2)]

        lang.foreach(x.shape[:1], sort)

    x = random_array((37, 4))
    out, signs = run(sort_rows, x)
    assert_same(out, np.sort(x))
    assert_same(signs, np.stack([(x <= 0).sum(1), (x > 0).sum(1)], 1).astype(np.int32))


def test_scratch_is_shared_between_launches_and_private_within_one():
    @lang.op("suffix_sums", shape=same)
    def suffix_sums(out: lang.Output, x: lang.Input):
        rows, columns = x.shape
        flipped = lang.scratch(x.dtype, x.shape)
        lang.foreach(flipped, lambda i: x[rows - 1 - i[0], i[1]])
        for row in lang.parallel_range(rows):
            sums = lang.scratch(x.dtype, [columns + 1])
            sums[columns] = 0
            for column in reversed(range(columns)):
                sums[column] = sums[column + 1] + flipped[row, column]
            for column in lang.vector_range(columns):
                out[row, column] = sums[column]

    model = load(graph_of(suffix_sums, np.zeros(1, np.int64), shapes=[["rows", "columns"]]))
    assert len(model.kernels) == 2
    for size in SIZES:
        x = random_array((200, size), DType.int64)
        assert_same(outputs(model, x)[0], np.cumsum(x[::-1, ::-1], axis=1)[:, ::-1])


@pytest.mark.parametrize("source", ["constant", "input", "computed"])
def test_a_packed_input_keeps_its_coordinates_and_pads_with_zeros(source):
    constant = []

    @lang.op("column_sums", shape=lambda w: TensorType(w.dtype, [(w.shape[1] + 7) // 8 * 8]))
    def column_sums(out: lang.Output, w: lang.Input):
        constant.append(w.is_constant)
        w.pack(lang.column_panels(w.shape, 8))
        for panel in lang.parallel_range(lang.ceildiv(w.shape[1], 8)):
            columns, total = panel * 8 + lang.lanes(8), 0
            for row in range(w.shape[0]):
                total += w[row, columns] * (row + 1).astype(w.dtype)
            out[columns] = total

    w = random_array((5, 19), DType.int32)
    operand = {"constant": lambda _: ops.constant(w + 1), "input": lambda x: x, "computed": lambda x: x + 1}[source]
    model = load(graph_of(lambda x: column_sums(operand(x)), w, shapes=[["rows", "columns"]]))
    (result,) = outputs(model, w + 1 if source == "input" else w)
    assert_same(result, np.pad(np.arange(1, 6, dtype=np.int32) @ (w + 1), (0, 5)))
    assert constant == [source == "constant"]
    assert len(model.kernels) == (1 if source == "constant" else 2)


def test_index_arithmetic_is_pythons():
    def formula(i, n):
        return (
            (i - 7) // 3 + 100 * ((i - n) % 5) + (i * 6364136223846793005 >> 60 & 7) + i // -2 + min(i, n - i) + (i ^ 5)
        )

    @lang.op("indices", shape=same)
    def indices(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: formula(index[0], x.shape[0]) + x[np.int64(0)])

    expected = np.array([formula(i, 21) for i in range(21)])
    assert_same(run(indices, np.zeros(21, np.int64), shapes=[["n"]]), expected)


def test_math_functions():
    unary = "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh atanh floor ceil trunc"
    binary = "atan2 pow fmod copysign minimum maximum"
    calls = [(name, 1) for name in unary.split()] + [(name, 2) for name in binary.split()]

    @lang.op("table", shape=lambda x, y: TensorType(x.dtype, [len(calls), *x.shape]))
    def table(out: lang.Output, x: lang.Input, y: lang.Input):
        for i in lang.vector_range(x.shape[0]):
            for row, (name, arity) in enumerate(calls):
                out[row, i] = getattr(lang, name)(*[x[i], y[i]][:arity])

    x, y = np.linspace(0.05, 0.95, 8, dtype=np.float32), random_array(8)
    expected = [getattr(np, name)(*[x.astype(float), y.astype(float)][:arity]) for name, arity in calls]
    assert_same(run(table, x, y), np.float32(expected), rtol=1e-6)


def test_independent_loops_nest_in_any_order():
    def foreach_range(count, body):
        lang.foreach([count], lambda index: body(index[0]))

    def in_tasks(count, body):
        for i in lang.parallel_range(count):
            body(i)

    def in_lanes(count, body):
        for i in lang.vector_range(count):
            body(i)

    pairs = list(itertools.product([foreach_range, in_tasks, in_lanes], repeat=2))

    @lang.op("nests", shape=lambda x: TensorType(x.dtype, [len(pairs), *x.shape]))
    def nests(out: lang.Output, x: lang.Input):
        def fill(number, outer, inner):
            def row(i):
                def element(j):
                    out[number, i, j] = x[i, j] + number

                inner(x.shape[1], element)

            outer(x.shape[0], row)

        for number, (outer, inner) in enumerate(pairs):
            fill(number, outer, inner)

    x = random_array((35, 19), DType.int32)
    assert_same(run(nests, x, shapes=[["m", "n"]]), np.stack([x + number for number in range(len(pairs))]))


@pytest.mark.parametrize("dtype", [DType.bool, DType.uint8, DType.uint64, DType.bfloat16], ids=str)
def test_any_dtype_can_be_returned_from_a_loop(dtype):
    @lang.op("last_marked", shape=same)
    def last_marked(out: lang.Output, x: lang.Input, marks: lang.Input):
        def element(index):
            for i in range(index[0], -1, -1):
                if marks[i]:
                    return x[i]
            return x[0]

        lang.foreach(out, element)

    x, marks = random_array(37, dtype), random_array(37, DType.bool, seed=2)
    assert_same(run(last_marked, x, marks), x[np.maximum.accumulate(np.arange(37) * marks)])

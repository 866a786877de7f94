"""A matmul, improved one step at a time and timed against the built-in. Give a size, or it takes 512."""

import sys
import timeit
from functools import partial

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType, lang, ops

TILE_ROWS, TILE_VECTORS = 6, 2  # Twelve sums, two vectors of b and one element of a fit in sixteen registers.


def product_type(a: TensorType, b: TensorType) -> TensorType:
    (rows, depth), (b_depth, columns) = a.shape, b.shape
    if depth != b_depth:
        raise ValueError(f"the inner dimensions differ: {a} @ {b}")
    return TensorType(a.dtype, [rows, columns])


def dot(a: lang.Input, b: lang.Input, row: lang.Index, column: lang.Index) -> lang.Scalar:
    total = 0
    for k in range(a.shape[1]):
        total += a[row, k] * b[k, column]
    return total


@lang.op("matmul_naive", shape=product_type)
def naive(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = dot(a, b, row, column)


@lang.op("matmul_threads", shape=product_type)
def threads(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """Each row is a task."""
    for row in lang.parallel_range(out.shape[0]):
        for column in range(out.shape[1]):
            out[row, column] = dot(a, b, row, column)


@lang.op("matmul_vectors", shape=product_type)
def vectors(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """Neighbouring columns share a vector."""
    for row in lang.parallel_range(out.shape[0]):
        for column in lang.vector_range(out.shape[1]):
            out[row, column] = dot(a, b, row, column)


def sum_tile(out: lang.Output, a: lang.Input, b: lang.Input, top: lang.Index, left: lang.Index, lanes: int) -> None:
    rows = [min(top + r, out.shape[0] - 1) for r in lang.static_range(TILE_ROWS)]  # The last row may repeat.
    columns = [left + v * lanes + lang.lanes(lanes) for v in lang.static_range(TILE_VECTORS)]
    sums = [[0 for _ in columns] for _ in rows]
    for k in range(a.shape[1]):
        right = [b[k, column] for column in columns]
        sums = [[lang.fma(a[row, k], y, sums[r][v]) for v, y in enumerate(right)] for r, row in enumerate(rows)]
    for r, row in enumerate(rows):
        for v, column in enumerate(columns):
            out[row, column] = sums[r][v]


@lang.op("matmul_register_tile", shape=product_type)
def register_tile(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """A tile of sums stays in registers, so each element that is loaded is used several times."""
    lanes = lang.target().lanes(out.dtype.itemsize)
    width = TILE_VECTORS * lanes
    for left in lang.parallel_range(0, out.shape[1], width):
        if left + width <= out.shape[1]:
            for top in range(0, out.shape[0], TILE_ROWS):
                sum_tile(out, a, b, top, left, lanes)
        else:
            for row in range(out.shape[0]):
                for column in lang.vector_range(left, out.shape[1]):
                    out[row, column] = dot(a, b, row, column)


@lang.op("matmul_packed", shape=product_type)
def packed(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    """The columns that a tile walks down lie together in memory. Constant weights are packed at compile time."""
    b.pack(lang.column_panels(b.shape, TILE_VECTORS * lang.target().lanes(out.dtype.itemsize)))
    register_tile(out, a, b)


STEPS = {"naive": naive, "threads": threads, "vectors": vectors, "register tile": register_tile, "packing": packed}


def main(size: int = 512) -> None:
    a, weights = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    expected = a.astype(np.float64) @ weights
    for name, matmul in (STEPS | {"built-in": ops.matmul}).items():
        with Graph("product", input_types=[TensorType(DType.float32, a.shape)]) as graph:
            graph.output(matmul(graph.inputs[0], ops.constant(weights)))
        run = partial(InferenceSession().load(graph).execute, a)
        np.testing.assert_allclose(run()[0].to_numpy(), expected, atol=1e-5 * size)
        seconds = min(timeit.repeat(run, number=1, repeat=10))
        print(f"{name:<14}{seconds * 1e3:9.2f} ms{2 * size**3 / seconds / 1e9:8.1f} GFLOP/s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

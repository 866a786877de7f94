"""The CPU matmul against NumPy in float64, on every path and over every kind of edge."""

import dataclasses
import platform

import numpy as np
import pytest

from fusile import DType, ops
from fusile.base.target import Target, named_target
from fusile.codegen.machine import host_target
from fusile.library.linalg.tiles import Tiles
from support import INTEGERS, assert_same, graph_of, load, outputs, random_array

SIZES = [(1, 1, 1), (1, 700, 300), (2, 3, 5), (3, 0, 4), (0, 3, 4), (4, 3, 0), (5, 17, 16), (7, 513, 33), (13, 64, 129)]
SIZES += [(128, 384, 100), (265, 1030, 17), (531, 9, 300), *((rows, 8, 20) for rows in range(1, 20))]


def check(actual, a, b):
    expected = a.astype(np.float64) @ b.astype(np.float64)
    bound = (np.abs(a).astype(np.float64) @ np.abs(b).astype(np.float64)) * 1e-6
    assert actual.shape == expected.shape
    assert (np.abs(actual - expected) <= bound).all()


class WideRegisters(Target):
    """AVX-512's tiles on any CPU: LLVM splits the vectors."""

    vector_bytes, vector_registers = 64, 32


def runnable_targets():
    """The host, also with tiny caches and with wide registers, and the named targets that it can run."""
    host = host_target()
    named = [named_target(name) for name in ("x86-64", "x86-64-v3", "x86-64-v4") if platform.machine() == "x86_64"]
    small_caches = dataclasses.replace(host, name="small-caches", l1_bytes=2048, l2_bytes=16384)
    wide = WideRegisters(**vars(host) | {"name": "wide"})
    return [host, small_caches, wide, *(target for target in named if target.features <= host.features)]


@pytest.mark.parametrize("target", runnable_targets(), ids=lambda target: target.name)
def test_any_sizes_from_one_model(target):
    a, b = random_array((1, 1)), random_array((1, 1))
    model = load(graph_of(ops.matmul, a, b, shapes=[["m", "k"], ["k", "n"]]), target=target)
    for m, k, n in SIZES:
        a, b = random_array((m, k)), random_array((k, n), seed=1)
        check(*outputs(model, a, b), a, b)


@pytest.mark.parametrize(("columns", "width"), [(16, 16), (17, 32), (96, 48), (129, 48), (384, 64), (1000, 64)])
def test_tiles_are_narrower_where_that_saves_padding(columns, width):
    assert Tiles.choose(named_target("x86-64-v4"), 4, 256, columns).columns == width


@pytest.mark.parametrize("constant", [False, True])
def test_tiles_of_three_vectors(constant):
    a, b = random_array((101, 40)), random_array((40, 129), seed=1)
    inputs = [a] if constant else [a, b]
    graph = graph_of(lambda x, y=b: x @ y, *inputs)
    check(*outputs(load(graph, target=WideRegisters(**vars(host_target()))), *inputs), a, b)


@pytest.mark.parametrize(("k", "n"), [(1, 2), (384, 1536), (1100, 35), (70, 1), (0, 7)])
def test_constant_weights_with_any_rows(k, n):
    weights = random_array((k, n), seed=1)
    model = load(graph_of(lambda x: x @ weights, weights, shapes=[["batch", "rows", k]]))
    assert len(model.kernels) == 1
    for batch, rows in [(1, 1), (1, 2), (3, 5), (0, 4), (2, 131)]:
        x = random_array((batch, rows, k))
        check(*outputs(model, x), x, weights)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 2, 9, 20), (3, 2, 20, 7)),
        ((3, 1, 9, 20), (4, 20, 7)),
        ((20,), (3, 20, 7)),
        ((3, 9, 20), (20,)),
        ((20,), (20,)),
    ],
)
@pytest.mark.parametrize("constant", [False, True])
def test_batches_and_vectors(left, right, constant):
    a, b = random_array(left), random_array(right, seed=1)
    graph = graph_of(lambda x, y: x @ (b if constant else y), a, b)
    check(*outputs(load(graph), a, b), a, b)


@pytest.mark.parametrize("dtype", [DType.float16, DType.bfloat16, DType.float64, *INTEGERS], ids=str)
def test_every_dtype(dtype):
    a, b = random_array((9, 600), dtype), random_array((600, 21), dtype, seed=1)
    results = outputs(load(graph_of(lambda x, y: (x @ y, x @ b), a, b)), a, b)
    wide = np.float64 if dtype.is_float else dtype.numpy  # Integers wrap.
    expected = (a.astype(wide) @ b.astype(wide)).astype(dtype.numpy)
    # One rounding of a float32 sum. A 16-bit accumulator would be far outside it.
    rtol, atol = {DType.float16: (2**-10, 1e-4), DType.bfloat16: (2**-7, 1e-4)}.get(dtype, (0, 1e-12))
    for actual in results:
        assert_same(actual, expected, rtol, atol)


def test_a_row_has_the_same_bits_for_any_thread_count_and_any_company():
    a, b = random_array((300, 1100)), random_array((1100, 150), seed=1)
    graph = graph_of(lambda x: x @ b, a, shapes=[["m", 1100]])
    (expected,) = outputs(load(graph, threads=1), a)
    for threads in (2, 3, 7):
        model = load(graph, threads=threads)
        for rows in (1, 5, 300):
            assert_same(*outputs(model, a[:rows]), expected[:rows])


def test_padding_never_leaks_nan_or_infinity():
    a, b = np.ones((7, 5), np.float32), np.ones((5, 19), np.float32)
    a[6, 0], b[0, 18] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(1)
    for actual in outputs(load(graph_of(lambda x, y: (x @ y, x @ b), a, b)), a, b):
        assert_same(actual, expected)

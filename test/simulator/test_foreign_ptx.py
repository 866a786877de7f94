"""PTX that nvcc and Triton wrote, so that the simulator and our compiler cannot share a mistake."""

import math
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

from fusile import Simulator

RNG = np.random.default_rng
int32 = np.int32


@pytest.fixture(scope="module", params=["-lineinfo", pytest.param("-G", marks=pytest.mark.long)])
def cuda(request, nvcc, launch):
    return partial(launch, Simulator(), nvcc("kernels.cu", request.param))


def test_saxpy(cuda):
    x, y = RNG(0).standard_normal((2, 4000), np.float32)
    result, _ = cuda("saxpy", y, x, np.float32(4), int32(1000), grid=3, block=100)
    np.testing.assert_array_equal(result, 4 * x + y)


def test_tiled_matmul(cuda):
    a, b, c = RNG(0).standard_normal((3, 41, 41), np.float32)
    result, *_ = cuda("tiled_matmul", c, a, b, int32(41), grid=(3, 3), block=(16, 16))
    np.testing.assert_allclose(result, a.astype(float) @ b, atol=1e-5)


def test_bitonic_sort(cuda):
    keys = RNG(0).integers(-30000, 30000, 1024, np.int16)
    np.testing.assert_array_equal(cuda("bitonic_sort", keys, block=1024, shared=2048)[0], np.sort(keys))


def test_histogram(cuda):
    data = RNG(0).integers(0, 256, 5001, np.uint8)
    counts, _ = cuda("histogram", np.zeros(256, int32), data, int32(5001), grid=4, block=256)
    np.testing.assert_array_equal(counts, np.bincount(data, minlength=256))


def test_the_last_block_sums(cuda):
    x = RNG(0).integers(-1000, 1000, 7 * 128, int32)
    assert cuda("sum_in_last_block", np.zeros(1, int32), np.zeros(7, int32), x, grid=7, block=128)[0] == x.sum()


def test_a_lock(cuda):
    count, lock = cuda("count_under_lock", *np.zeros((2, 1), int32), grid=3, block=70)
    assert (count, lock) == (3 * sum(range(70)), 0)


def test_spin_waits_make_progress(cuda):
    order, _ = cuda("take_turns", np.zeros(3 * 70, int32), np.zeros(1, int32), grid=3, block=70)
    np.testing.assert_array_equal(order, np.cumsum(np.tile(np.arange(70)[::-1], 3)) - 69)


def test_warp_scan(cuda):
    x = RNG(0).integers(-99, 99, (4, 32), int32)
    np.testing.assert_array_equal(cuda("warp_scan", x, grid=2, block=64)[0], x.cumsum(axis=1))


def test_groups_of_two_warps(cuda):
    assert list(cuda("shuffle_across_warps", np.arange(128, dtype=int32), block=128)[0]) == [35] * 64 + [99] * 64


def test_coalesced_groups(cuda):
    x = RNG(0).integers(-99, 99, 200, int32)
    kept, (count,), _ = cuda("keep_positive", np.zeros_like(x), np.zeros(1, int32), x, grid=2, block=100)
    assert sorted(kept[:count]) == sorted(x[x > 0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice(cuda, dtype):
    x = RNG(0).uniform(0.01, 20, 64).astype(dtype)
    result, _ = cuda(f"mathematics_{dtype.__name__}", np.zeros((64, 16), dtype), x, block=64)
    expected = [
        [
            *(math.sin(a * 10000), math.cos(a), math.tan(a), math.exp(a), math.log(a), math.pow(a, a), math.tanh(a)),
            *(math.erf(a), math.atan2(a, 2), math.sqrt(a), math.cbrt(a), math.fmod(a, 0.25), math.lgamma(a + 3)),
            *(round(a * 7), 1 / a, math.log1p(a)),
        ]
        for a in x
    ]
    np.testing.assert_allclose(result, expected, rtol=6 * np.finfo(dtype).eps)  # CUDA's bound for lgamma, the loosest.


def test_narrow_floats(cuda):
    values = RNG(0).standard_normal((32, 2))
    h, b = values.astype(np.float16), values.astype(bfloat16)
    halves, brains = cuda("narrow_floats", h, b, block=32)
    np.testing.assert_array_equal(halves, np.maximum((h.astype(float) ** 2 - 1).astype(np.float16), -h))
    np.testing.assert_array_equal(brains, (b.astype(float) * 2 + b[:, ::-1].astype(float)).astype(bfloat16))


def test_calls_and_variables(cuda):
    pair = np.array([(3, 2**33)], np.dtype("i1, i8", align=True))[0]
    (result,) = cuda("calls", np.zeros(6, np.int64), pair, block=6)
    fibonacci = [2, 3, 5, 8, 13, 21]
    assert list(result) == [fibonacci[i] * 2**33 + (i * i if i % 2 else 2 * i) * 10 ** (i % 3) + 100 for i in range(6)]


def test_a_pipeline_of_copies(cuda):
    x = np.arange(512, dtype=int32).reshape(2, 64, 4)
    np.testing.assert_array_equal(cuda("reverse_through_pipeline", np.zeros_like(x), x, block=64)[0], x[:, ::-1])


@pytest.mark.parametrize(
    ("name", "rows", "columns", "factor", "total"),
    [
        ("f16", 16, 16, np.float16, np.float32),
        ("f16_sums", 8, 32, np.float16, np.float16),
        ("bf16", 32, 8, bfloat16, np.float32),
        ("tf32", 16, 16, np.float32, np.float32),
        ("s8", 16, 16, np.int8, int32),
    ],
)
def test_wmma(cuda, name, rows, columns, factor, total):
    rng = RNG(0)
    a, b, c = (rng.integers(-5, 6, shape) for shape in [(rows, 32), (columns, 32), (rows, columns)])
    result, *_ = cuda(f"wmma_{name}", (2 * c).astype(total), a.astype(factor), b.astype(factor), block=32)
    np.testing.assert_array_equal(result, a @ b.T + c)


def test_printf(cuda, capsys):
    cuda("greet", np.float64(2.5), grid=2, block=2)
    lines = [f"hello {b}.{t}:  2.50 -2.500000e+00 {-(2**40)} 0xff z %" for b in range(2) for t in range(2)]
    assert capsys.readouterr().out.splitlines() == lines


@pytest.fixture(params=[True, False], ids=["checked", "unchecked"])
def triton(request, launch):
    def run(name, *arguments, grid):
        ptx = (Path(__file__).with_name("foreign") / f"triton_{name}.ptx").read_text()
        shared, scratch = int(re.search(r"(\d+) bytes", ptx)[1]), [np.int64(0)] * 2
        return launch(
            Simulator(checks=request.param), ptx, name, *arguments, *scratch, grid=grid, block=128, shared=shared
        )[0]

    return run


def test_tritons_tensor_core_matmul(triton):
    rng = RNG(0)
    a, b = rng.standard_normal((100, 208)).astype(np.float16), rng.standard_normal((208, 80)).astype(np.float16)
    result = triton("matmul", np.zeros((100, 80), np.float16), a, b, int32(100), int32(80), int32(208), grid=(2, 2))
    np.testing.assert_allclose(result, a.astype(float) @ b, rtol=2**-11, atol=1e-4)


def test_tritons_softmax(triton):
    x = RNG(0).standard_normal((3, 777), np.float32)
    powers = np.exp(x.astype(float))
    result = triton("softmax", np.zeros_like(x), x, int32(777), grid=3)
    np.testing.assert_allclose(result, powers / powers.sum(axis=1, keepdims=True), rtol=2e-6)

"""The GPU matmuls against NumPy in float64, and as ptxas sees them."""

import collections
import itertools
import math
import re

import numpy as np
import pytest

from fusile import DType, Graph, Simulator, TensorType, lang, library, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from fusile.library.linalg import gpu as choice
from fusile.library.linalg.tensor_cores import swizzle_for
from nvidia_tools import assemble
from support import assert_same, gpu, graph_of, load, outputs, random_array

F16, BF16, F32, F64 = DType.float16, DType.bfloat16, DType.float32, DType.float64
ROUNDING = {F16: 2**-11, BF16: 2**-8, F32: 0, F64: 0}
long = pytest.mark.long


@pytest.fixture
def large_tiles_early(monkeypatch):
    """Three blocks are enough for a large tile, which saves simulating a hundred."""
    monkeypatch.setattr(choice, "_ENOUGH_BLOCKS", 3)


def compiled(function, *arrays, shapes=None, device=None, **options):
    return load(graph_of(function, *arrays, shapes=shapes), device=device or gpu(), **options)


def operands(left, right, dtype):
    return random_array(left, dtype), random_array(right, dtype, seed=1)


def check(actual, a, b):
    """Floats are within one rounding of an accurate sum, and integers wrap."""
    dtype = DType.of(actual.dtype)
    if dtype.is_integer:
        return assert_same(actual, a.astype(dtype.numpy) @ b.astype(dtype.numpy))
    a, b = a.astype(np.float64), b.astype(np.float64)
    expected = a @ b
    bound = (np.abs(a) @ np.abs(b)) * (1e-14 if dtype is F64 else 1e-6) + np.abs(expected) * ROUNDING[dtype]
    assert actual.shape == expected.shape
    assert (np.abs(actual.astype(np.float64) - expected) <= bound + 2**-25 * (dtype is F16)).all()


# Batches, rows, depth and columns. The last three have enough blocks for the large tile.
SIZES = [(1, 1, 1, 1), (2, 3, 0, 4), (1, 0, 3, 4), (1, 4, 3, 0), (0, 4, 3, 4), (1, 64, 64, 64), (2, 33, 8, 72)]
SIZES += [(1, 37, 53, 45), (1, 20, 1100, 27), (1, 1, 40, 300), (1, 1150, 8, 264), (2, 130, 552, 136), (3, 65, 35, 131)]


@pytest.mark.usefixtures("large_tiles_early")
@pytest.mark.parametrize("dtype", [F32, F16, pytest.param(BF16, marks=long), pytest.param(F64, marks=long)], ids=str)
def test_any_sizes_from_one_model(dtype):
    shapes = [["batch", "m", "k"], ["batch", "k", "n"]]
    model = compiled(ops.matmul, *operands((1, 1, 1), (1, 1, 1), dtype), shapes=shapes)
    for batches, m, k, n in SIZES:
        a, b = operands((batches, m, k), (batches, k, n), dtype)
        check(*outputs(model, a, b), a, b)


@pytest.mark.parametrize(
    ("left", "right", "dtype"),
    [
        ((16, 384), (384, 96), F32),
        ((3, 2, 9, 20), (20, 7), F32),
        ((70000, 2, 3), (70000, 3, 2), F32),
        ((3, 1, 9000), (3, 9000, 45), F32),
        ((1, 5), (5, 300), F16),
        ((33, 700), (700,), F32),
        ((19, 53), (53, 45), DType.int8),
        ((70, 264), (264, 72), BF16),
        *(
            pytest.param(*case, marks=long)
            for case in [
                ((96, 40, 20), (96, 20, 36), F32),
                ((19, 53), (53, 45), F64),
                ((1540, 40), (40, 2056), F16),
                ((1540, 20), (20, 1030), F32),
                ((96, 66, 300), (96, 300, 70), BF16),
                ((96, 66, 24), (96, 24, 70), DType.int16),
                ((96, 40, 24), (96, 24, 36), DType.int64),
                ((19, 52), (52, 44), DType.uint8),
                ((19, 53), (53, 45), DType.uint32),
                ((300_000, 3), (3, 3), F32),
            ]
        ),
    ],
    ids=str,
)
def test_static_sizes(left, right, dtype):
    a, b = operands(left, right, dtype)
    check(*outputs(compiled(ops.matmul, a, b), a, b), a, b)


@pytest.mark.usefixtures("large_tiles_early")
def test_the_large_tile_with_deep_stages():
    a, b = operands((3, 72, 328), (3, 328, 136), BF16)
    check(*outputs(compiled(ops.matmul, a, b, device=Simulator("sm_90")), a, b), a, b)


@long
@pytest.mark.parametrize(("rows", "dtype", "rtol"), [(1, F32, 1e-5), (2, F32, 1e-5), (2, F16, 1e-4)], ids=str)
def test_long_sums_stay_accurate(rows, dtype, rtol):
    @lang.op("wide_product", shape=lambda a, b: TensorType(F32, [a.shape[0], b.shape[1]]))
    def wide_product(out: lang.Output, a: lang.Input, b: lang.Input):
        library.matmul(out, a, b)

    depth = 200_000  # One running float32 sum of these is off by over 1e-3.
    a, b = np.full((rows, depth), 0.1, dtype.numpy), np.ones((depth, 8), dtype.numpy)
    (actual,) = outputs(compiled(wide_product, a, b), a, b)
    np.testing.assert_allclose(actual, float(a[0, 0]) * depth, rtol)


@pytest.mark.parametrize("dtype", [F32, F16], ids=str)
def test_transposed_operands_are_views(dtype):
    a, b = operands((136, 70), (72, 136), dtype)
    model = compiled(lambda x, y: x.T @ y.T, a, b)
    assert len(model.kernels) == 1
    check(*outputs(model, a, b), a.T, b.T)


@pytest.mark.usefixtures("large_tiles_early")
@pytest.mark.parametrize("dtype", [F32, pytest.param(BF16, marks=long)], ids=str)
def test_bias_and_gelu_fuse(dtype):
    def layer(x):
        product = x @ weights
        return ops.gelu(product + bias), product

    weights, bias = random_array((40, 136), dtype, seed=1), random_array((136,), dtype, seed=2)
    model = compiled(layer, random_array((1, 1, 40), dtype), shapes=[["batch", "rows", 40]])
    assert len(model.kernels) == 1
    for batch, rows in [(1, 16), (3, 19), (5, 61)]:
        x = random_array((batch, rows, 40), dtype)
        actual, product = outputs(model, x)
        check(product, x, weights)
        z, tolerance = (product + bias).astype(np.float64), 1e-5 + 2 * ROUNDING[dtype]
        expected = z * (1 + np.vectorize(math.erf)(z / 2**0.5)) / 2
        np.testing.assert_allclose(actual.astype(np.float64), expected, tolerance, tolerance)


def test_casts_are_prologues_and_padding_stays_zero_after_them():
    a, codes = random_array((40, 52)), random_array((52, 72), DType.int8, seed=1)
    model = compiled(lambda x, y: ops.astype(x, F16) @ (ops.astype(y, F16) + 3), a, codes)
    assert len(model.kernels) == 1
    check(*outputs(model, a, codes), a.astype(np.float16), codes.astype(np.float16) + 3)


@pytest.mark.parametrize("dtype", [pytest.param(F32, marks=long), F16], ids=str)
def test_padding_never_leaks_nan_or_infinity(dtype):
    a, b = np.ones((17, 5), dtype.numpy), np.ones((5, 19), dtype.numpy)
    a[16, 4], b[4, 18] = np.inf, np.nan
    assert_same(*outputs(compiled(ops.matmul, a, b, checked=True), a, b), (a[:, :, None] * b).sum(1))


def test_inside_a_parallel_loop_or_a_kernel_one_thread_multiplies():
    @lang.op("on_one_thread", shape=lambda a, b: [TensorType(F32, [a.shape[0], b.shape[1]])] * 2)
    def on_one_thread(first: lang.Output, second: lang.Output, a: lang.Input, b: lang.Input):
        for _ in lang.parallel_range(1):
            library.matmul(first, a, b)
        lang.launch(lambda: library.matmul(second, a, b), grid_dim=1, block_dim=1)

    a, b = operands((9, 600), (600, 21), F32)
    for actual in outputs(compiled(on_one_thread, a, b), a, b):
        check(actual, a, b)


@pytest.mark.parametrize("width", [32, 64, 128, 256])
def test_the_rows_that_a_warp_loads_at_once_share_no_bank(width):
    swizzle = swizzle_for(width)
    for top in range(0, 64, 8):
        for column in range(0, width, 8):
            starts = [swizzle(row * width + column) * 2 for row in range(top, top + 8)]
            assert sorted(start % 128 for start in starts) == list(range(0, 128, 16))


def ptx_of(function, dtype, shapes, target):
    """Compiling also holds the shared memory to the target's limit."""
    graph = Graph("test", function, [TensorType(dtype, shape) for shape in shapes])
    return compile_source(import_source(graph), NAMED_TARGETS[target])[1].ptx


@pytest.mark.parametrize("shapes", [[[70000, 20, 20]] * 2, [[1 << 24, 20], [20, 20]]], ids=["batches", "rows"])
def test_tiles_are_counted_along_the_one_axis_that_takes_over_65535_blocks(shapes):
    assert set(re.findall(r"%ctaid\.(\w)", ptx_of(ops.matmul, F32, shapes, "sm_80"))) == {"x"}


def main_loop(machine_code):
    """How many of each instruction the one loop has that both copies and waits."""
    branches = re.finditer(r"BRA `\((\S+)\)", machine_code)
    loops = [machine_code[machine_code.index(f"{branch[1]}:") : branch.end()] for branch in branches]
    (loop,) = [loop for loop in loops if "BAR" in loop and "LDGSTS" in loop]
    return collections.Counter(re.findall(r"\*/\s+(?:@!?U?P\w )?([A-Z0-9]+)", loop))


@pytest.mark.parametrize(("target", "dtype", "products"), [("sm_86", F16, 64), ("sm_90", BF16, 128)], ids=str)
def test_the_main_loop_on_tensor_cores_has_little_else(target, dtype, products):
    assembled = assemble(ptx_of(ops.matmul, dtype, [[4096, 4096]] * 2, target), target)
    loop = main_loop(assembled.machine_code())
    assert assembled.spilled_bytes == 0
    assert (loop["HMMA"], loop["LDSM"], loop["LDGSTS"]) == (products, products // 4, products * 3 // 32)
    assert (loop["BAR"], loop["BRA"], loop["LDG"], loop["STS"], loop["CALL"]) == (1, 1, 0, 0, 0)
    assert loop.total() < 2.25 * products


VARIANTS = {
    "symbolic": [["m", "k"], ["k", "n"]],
    "symbolic rows": [["batch", "rows", 1536], [1536, 384]],
    "large": [[4096, 4096], [4096, 4096]],
    "medium": [[1280, 1024], [1024, 1280]],
    "medium, in registers": [[768, 1024], [1024, 768]],
    "odd": [[2001, 1001], [1001, 2001]],
    "few rows": [[16, 384], [384, 384]],
    "one row": [[1, "k"], ["k", "n"]],
    "one column": [["m", "k"], ["k", 1]],
    "tiny": [["batch", 4, 4], ["batch", 4, 4]],
}


@long
@pytest.mark.parametrize(
    ("dtype", "target"),
    [
        *itertools.product([F32, F16], ["sm_80", "sm_86", "sm_89", "sm_90"]),
        *itertools.product([BF16, F64, DType.int8, DType.int64], ["sm_86", "sm_90"]),
    ],
    ids=str,
)
def test_no_variant_spills(dtype, target):
    def all_products(*matrices):
        return [a @ b for a, b in zip(matrices[::2], matrices[1::2], strict=True)]

    shapes = [shape for pair in VARIANTS.values() for shape in pair]
    assembled = assemble(ptx_of(all_products, dtype, shapes, target), target)
    assert assembled.spilled_bytes == 0, assembled.log


@pytest.mark.parametrize(("dtype", "target"), [(F32, "sm_80"), pytest.param(F16, "sm_89", marks=long)], ids=str)
def test_a_fused_layer_does_not_spill(dtype, target):
    shapes = [["rows", 1536], [1536, 384], [384]]
    assert assemble(ptx_of(lambda x, w, bias: ops.relu(x @ w + bias), dtype, shapes, target), target).spilled_bytes == 0

"""The matmul and the attention for sm_90a, against NumPy in float64, and as ptxas sees them."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fusile import DType, Graph, TensorType, lang, library, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from fusile.engine.starting import target_of
from nvidia_tools import assemble
from support import assert_same, graph_of, hopper, load, outputs, random_array

F16, BF16 = DType.float16, DType.bfloat16
ROUNDING = {F16: 2**-11, BF16: 2**-8, DType.float32: 0}
long = pytest.mark.long


def compiled(function, *arrays, shapes=None, multiprocessors=2, **options):
    """With so few multiprocessors, small products get wide tiles, and several for each block."""
    target = replace(target_of(hopper()), multiprocessors=multiprocessors)
    return load(graph_of(function, *arrays, shapes=shapes), device=hopper(), target=target, **options)


def ptx_of(function, shapes, dtype=BF16, target="sm_90a"):
    graph = Graph("test", function, [TensorType(dtype, shape) for shape in shapes])
    return compile_source(import_source(graph), NAMED_TARGETS[target])[1].ptx


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def check_product(actual, a, b):
    a, b = wide(a, b)
    error = abs(actual.astype(np.float64) - a @ b)
    assert (error <= ROUNDING[DType.of(actual.dtype)] * abs(a @ b) + 2**-21 * (abs(a) @ abs(b))).all()


@pytest.mark.parametrize(
    ("left", "right", "dtype", "multiprocessors"),
    [
        ((300, 328), (328, 520), BF16, 2),  # Clusters, in one of which a block has no rows.
        ((129, 8), (8, 136), F16, 2),  # One step, for a ring of four.
        ((65, 136), (136, 120), F16, 1),
        ((3, 70, 72), (3, 72, 24), BF16, 2),
        ((2, 50, 200), (200, 264), F16, 132),
        pytest.param((1100, 1032), (1032, 776), BF16, 6, marks=long),
    ],
    ids=str,
)
def test_ragged_products(left, right, dtype, multiprocessors):
    a, b = random_array(left, dtype), random_array(right, dtype, seed=1)
    check_product(outputs(compiled(ops.matmul, a, b, multiprocessors=multiprocessors), a, b)[0], a, b)
    assert "wgmma" in ptx_of(ops.matmul, [left, right], dtype)


def test_one_model_turns_to_the_older_kernels_for_what_tma_cannot_take():
    model = compiled(ops.matmul, *[random_array((1, 1), F16)] * 2, shapes=[["m", "k"], ["k", "n"]])
    for rows, depth, columns in [(130, 72, 40), (130, 70, 40), (130, 72, 41), (64, 72, 40), (130, 0, 8), (0, 8, 8)]:
        a, b = random_array((rows, depth), F16), random_array((depth, columns), F16, seed=1)
        check_product(outputs(model, a, b)[0], a, b)


@pytest.mark.parametrize(
    ("shapes", "dtype", "target"),
    [
        ([[256, 70], [70, 256]], F16, "sm_90a"),
        ([[256, 256]] * 2, DType.float32, "sm_90a"),
        ([[256, 256]] * 2, F16, "sm_90"),
    ],
)
def test_other_shapes_dtypes_and_targets_have_no_hopper_kernel(shapes, dtype, target):
    assert not re.search("wgmma|cp.async.bulk", ptx_of(ops.matmul, shapes, dtype, target))


@pytest.mark.parametrize("checked", [False, pytest.param(True, marks=long)])
def test_an_epilogue_fuses(checked):
    def layer(x, w, bias, skipped):
        return ops.astype(ops.relu(x @ w + bias), DType.float32) + skipped

    rng = np.random.default_rng(0)
    x, w, bias = (rng.integers(-3, 4, shape).astype(np.float16) for shape in [(150, 72), (72, 200), 200])
    skipped = random_array((150, 200))
    model = compiled(layer, x, w, bias, skipped, checked=checked)
    assert len({kernel.name for kernel in model.kernels}) == 1
    assert_same(outputs(model, x, w, bias, skipped)[0], np.maximum(x @ w + bias, 0).astype(np.float32) + skipped)


def test_a_custom_op_can_keep_the_sums_in_float32():
    @lang.op("wide_product", shape=lambda a, b: TensorType(DType.float32, [a.shape[0], b.shape[1]]))
    def wide_product(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
        library.matmul(out, a, b)

    a, b = random_array((140, 80), BF16), random_array((80, 72), BF16, seed=1)
    check_product(outputs(compiled(wide_product, a, b), a, b)[0], a, b)


def attended(q, k, v, causal=False, window=None):
    q, k, v = wide(q, *(np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v)))
    behind = np.arange(k.shape[2] - q.shape[2], k.shape[2])[:, None] - np.arange(k.shape[2])
    seen = ((behind >= 0) | (not causal)) & (abs(behind) < (window or np.inf))
    weights = np.exp(q @ k.swapaxes(2, 3) / q.shape[3] ** 0.5) * seen
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1e-300)


@pytest.mark.parametrize(
    ("heads", "queries", "keys", "sizes", "dtype", "options"),
    [
        ((1, 1), 300, 300, (128, 128), BF16, {"causal": True}),
        ((4, 2), 70, 5, (64, 64), F16, {}),  # One step, for a ring of four.
        ((1, 1), 270, 100, (40, 72), F16, {"causal": True}),  # The first block sees no key.
        ((2, 1), 130, 700, (64, 24), F16, {"causal": True, "window": 200}),
        pytest.param((1, 1), 400, 400, (96, 96), BF16, {"window": 70}, marks=long),
    ],
    ids=str,
)
def test_ragged_attention(heads, queries, keys, sizes, dtype, options):
    shapes = [(2, heads[0], queries, sizes[0]), (2, heads[1], keys, sizes[0]), (2, heads[1], keys, sizes[1])]
    q, k, v = (random_array(shape, dtype, seed) for seed, shape in enumerate(shapes))

    def attend(q, k, v):
        return ops.attention(q, k, v, **options) * 2

    model, tolerance = compiled(attend, q, k, v), {F16: 2e-3, BF16: 2e-2}[dtype]
    assert len(model.kernels) == 1 and "wgmma" in ptx_of(attend, shapes, dtype)
    assert_same(outputs(model, q, k, v)[0].astype(np.float64) / 2, attended(q, k, v, **options), tolerance, tolerance)


def test_attention_chooses_its_kernel_as_it_runs():
    shapes = [[1, 1, "queries", 64], *[[1, 1, "keys", 64]] * 2]
    model = compiled(lambda *x: ops.attention(*x, causal=True), *[np.float16(0)] * 3, shapes=shapes)
    for queries, keys in [(65, 140), (64, 140), (1, 140), (70, 0)]:
        q, k, v = (random_array((1, 1, n, 64), F16, seed) for seed, n in enumerate((queries, keys, keys)))
        assert_same(outputs(model, q, k, v)[0].astype(np.float64), attended(q, k, v, causal=True), 2e-3, 2e-3)


def layer(x, w, bias):
    return ops.gelu(x @ w + bias)


def causal(q, k, v):
    return ops.attention(q, k, v, causal=True)


@pytest.mark.parametrize(
    ("function", "shapes", "in_flight"),
    [
        (ops.matmul, [[4096, 4096]] * 2, 1),
        (layer, [[4096, 4096], [4096, 4096], [4096]], 1),
        (causal, [[4, 16, 4096, 128]] * 3, 0),
        pytest.param(layer, [["m", "k"], ["k", "n"], ["n"]], 1, marks=long),
        pytest.param(layer, [["batch", 197, 768], [768, 128], [128]], 1, marks=long),
        pytest.param(layer, [[200, 768], [768, 768], [768]], 1, marks=long),
        pytest.param(causal, [["batch", 16, "n", 64], *[["batch", 4, "keys", 64]] * 2], 0, marks=long),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_ptxas_neither_spills_nor_serialises(function, shapes, in_flight):
    assembled = assemble(ptx_of(function, shapes), "sm_90a")
    assert assembled.spilled_bytes == 0 and not re.search("(?i)warning|serializ|ignored|loss", assembled.log)
    code = assembled.machine_code()
    assert all(name in code for name in ("HGMMA", "UTMALDG", "USETMAXREG", "STSM"))
    assert max(map(int, re.findall(r"WARPGROUP.DEPBAR.LE gsb0, 0x(\d)", code))) == in_flight
    # Serialised, each would be a group of its own.
    assert len(re.findall(r"HGMMA.*gsb0", code)) * 4 <= code.count("HGMMA")

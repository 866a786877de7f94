"""Triton's PTX for sm_90. It is the one check of descriptors, swizzles and fragments that we did not write."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from fusile import DeviceContext, FusileError, Simulator, Tensor

ROWS, COLUMNS = 150, 272  # No multiples of a tile.


def ptx_of(name):
    return (Path(__file__).with_name("foreign") / f"triton_{name}.ptx").read_text()


def run(ptx, arrays, sizes, grid, checks=True):
    """The first array after the kernel has run. The PTX's heading says which arrays go as tensor maps."""
    context = DeviceContext(Simulator("sm_90a", checks=checks))
    tensors = [Tensor.from_numpy(np.ascontiguousarray(each)).to(context.device) for each in arrays]
    maps, arguments = re.findall(r"box (\[.*\]), swizzle (\d+)", ptx), []
    for tensor, (box, swizzle) in zip(tensors, maps, strict=False):
        strides = np.cumprod([1, *tensor.shape[:0:-1]])[::-1]
        arguments += [context.create_tensor_map(tensor, json.loads(box), swizzle=int(swizzle))]
        arguments += [*np.int32(tensor.shape), *np.int64(strides)]
    context.enqueue_function(
        context.load_ptx(ptx, re.search(r"\.entry (\w+)", ptx)[1]),
        *(arguments or tensors),
        *np.int32(sizes),
        *np.int64([0, 0]),  # Triton's scratch memory.
        grid_dim=grid,
        block_dim=int(re.search(r"\.reqntid (\d+)", ptx)[1]),
        shared_mem_bytes=int(re.search(r"(\d+) bytes", ptx)[1]),
    )
    return tensors[0].to_numpy()


def factors(dtype, depth, rows=ROWS):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((rows, depth)).astype(dtype), rng.standard_normal((depth, COLUMNS)).astype(dtype)
    return np.zeros((rows, COLUMNS), dtype), a, b


def assert_product(result, a, b):
    exact = a.astype(float) @ b.astype(float)
    np.testing.assert_allclose(result.astype(float), exact, rtol=float(finfo(result.dtype).eps) / 2, atol=1e-4)


@pytest.mark.parametrize(("depth", "checks"), [(16, True), (208, True), (208, False)])
@pytest.mark.parametrize(
    ("name", "dtype"), [("wgmma", np.float16), ("wgmma_by_rows", np.float16), ("wgmma_tf32", np.float32)]
)
def test_wgmma_after_cp_async(name, dtype, depth, checks):
    c, a, b = factors(dtype, depth)
    if dtype == np.float32:
        a, b = (each.astype(np.float16).astype(dtype) for each in (a, b))  # Exact as tf32.
    stored = b if name == "wgmma" else b.T
    assert_product(run(ptx_of(name), [c, a, stored], [ROWS, COLUMNS, depth], (3, 5), checks), a, b)


@pytest.mark.parametrize(("depth", "checks"), [(8, True), (328, True), (328, False)])
@pytest.mark.parametrize(
    ("name", "dtype", "grid"),
    [
        ("tma", bfloat16, (2, 2)),
        ("tma_by_rows", np.float16, (3, 5)),
        ("tma_narrow", np.float16, (3, 9)),
        ("tma_by_columns", np.float16, (3, 17)),
        ("tma_cluster", np.float16, (4, 5)),
    ],
)
def test_wgmma_after_tma(name, dtype, grid, depth, checks):
    c, a, b = factors(dtype, depth, ROWS + 2)
    stored = [c, a.T if name == "tma_by_columns" else a, b.T if name == "tma_by_rows" else b]
    assert_product(run(ptx_of(name), stored, [depth], grid, checks), a, b)


@pytest.mark.parametrize("length", [40, 300])
def test_attention_with_a_in_registers(length):
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, length, 64)).astype(np.float16)
    q /= 8
    result = run(ptx_of("attention"), [np.zeros_like(q), q, k, v], [length], (-(-length // 64), 2))
    powers = np.exp(q.astype(float) @ k.astype(float).swapaxes(1, 2))
    # The weights and the result are each rounded to float16.
    np.testing.assert_allclose(result, powers / powers.sum(axis=2, keepdims=True) @ v.astype(float), atol=2**-10)


@pytest.mark.parametrize(
    ("instruction", "replacement", "report"),
    [
        (r"mbarrier\.try_wait\S* (\w+),.*", r"setp.eq.u32 \1, 0, 0;", "race with an asynchronous copy: read"),
        (r"(wgmma\.wait_group\S*) 1;", r"\1 2;", "race with a wgmma: write"),
        (r"(wgmma\.wait_group\S*) 0;", r"\1 1;", "race with a wgmma: `cvt"),
        (r"wgmma\.fence.*", "", "missing `wgmma.fence`"),
        (r"fence\.proxy\.async.*", "", "missing proxy fence"),
        (r"cp\.async\.bulk\.wait_group.*", "", "race with a block's exit"),
    ],
)
def test_no_wait_or_fence_can_be_left_out(instruction, replacement, report):
    c, a, b = factors(np.float16, 328)
    with pytest.raises(FusileError, match=rf"^make_triton_ptx.py:\d+: {report}"):
        run(re.sub(instruction, replacement, ptx_of("tma_by_rows")), [c, a, b.T], [328], 1)

"""Kernels that read quantized blocks, against the `gguf` package and NumPy in float64."""

import re
from itertools import pairwise

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, ops
from fusile.base.target import baseline_of, named_target
from fusile.codegen.machine import host_target
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from quantized import ENCODINGS, assert_is_product, random_blocks
from support import graph_of, interpreted, load, outputs, random_array, run


@pytest.mark.parametrize("name", ENCODINGS)
def test_decoding_is_bit_exact_and_products_are_within_their_bound(name):
    blocks, weights = random_blocks(name, (37, 768))
    x = random_array((9, 768)) * np.exp(random_array((9, 768), seed=1) * 3)

    def forward(x):
        decoded = ops.dequantize_blocks(blocks, name)
        return x @ decoded.T, decoded

    model = load(graph_of(forward, x, shapes=[["m", 768]]))
    for rows in (9, 4, 1, 0):
        product, decoded = outputs(model, x[:rows])
        assert_is_product(product, x[:rows], weights)
    assert decoded.tobytes() == weights.tobytes()


@pytest.mark.cpu_only
def test_a_row_has_the_same_bits_alone_in_bands_and_on_any_number_of_threads():
    blocks, weights = random_blocks("q4_0", (50, 4096 + 32))
    x = random_array((2, 70, 4096 + 32))
    graph = graph_of(lambda x: x @ ops.dequantize_blocks(blocks, "q4_0").T, x, shapes=[["b", "m", 4096 + 32]])
    one, three = load(graph, threads=1, checked=True), load(graph, threads=3)
    (whole,) = outputs(three, x)
    assert_is_product(whole, x, weights)
    assert outputs(one, x)[0].tobytes() == whole.tobytes()
    assert outputs(three, x[1:, 69:])[0].tobytes() == whole[1:, 69:].tobytes()


@pytest.mark.cpu_only
@pytest.mark.parametrize("target", [host_target(), baseline_of(host_target())], ids=["host", "baseline"])
def test_extreme_rows_do_not_overflow_or_hide_nan(target):
    blocks, _ = random_blocks("q8_0", (5, 64))
    blocks[0, 2:34], blocks[1, 2:34] = 128, 127
    weights = run(lambda: ops.dequantize_blocks(blocks, "q8_0"))
    x = random_array((8, 64))
    x[0], x[1], x[2], x[3], x[4] = -1, 0, x[2] * 1e-30, x[3] * 1e37, 1
    x[6, 3], x[7, 40] = np.nan, -np.inf
    product = run(lambda x: x @ ops.dequantize_blocks(blocks, "q8_0").T, x, target=target)
    assert_is_product(product[:6], x[:6], weights)
    assert not np.isfinite(product[6:]).any()


def test_blocks_may_be_an_input_with_any_number_of_rows():
    blocks, weights = random_blocks("q4_0", (21, 96))
    x = random_array((3, 96))

    def forward(x, blocks):
        return x @ ops.dequantize_blocks(blocks, "q4_0").T

    model = load(graph_of(forward, x, blocks, shapes=[["m", 96], ["n", 54]]))
    for rows, columns in [(3, 21), (1, 1), (2, 0)]:
        assert_is_product(outputs(model, x[:rows], blocks[:columns])[0], x[:rows], weights[:columns])


@pytest.mark.parametrize("name", ["q4_0", "q6_k"])
def test_each_expert_multiplies_its_own_rows(name):
    blocks, weights = random_blocks(name, (4, 21, 256))
    x = random_array((23, 256))

    def forward(x, offsets):
        return ops.grouped_matmul(x, ops.dequantize_blocks(blocks, name).mT, offsets)

    graph = graph_of(forward, x, np.zeros(5, np.int32), shapes=[["m", 256], [5]])
    model = load(graph, checked=name == "q4_0")
    assert {kernel.ops for kernel in model.kernels} == {("grouped_matmul",)}
    with pytest.raises(FusileError, match="offsets must rise from 0 to the number of rows, 23"):
        model.execute(x, np.int32([0, 5, 30, 20, 23]))
    for offsets in np.int32([[0, 1, 1, 18, 23], [0, 0, 0, 1, 1], [0, 0, 2, 2, 2], [0] * 5]):
        for (product,) in (outputs(model, x[: offsets[-1]], offsets), interpreted(graph, x[: offsets[-1]], offsets)):
            for (start, end), matrix in zip(pairwise(offsets), weights, strict=True):
                assert_is_product(product[start:end], x[start:end], matrix)


def test_a_product_of_no_depth_is_zero():
    product = run(
        lambda x: x @ ops.dequantize_blocks(np.zeros((3, 0), np.uint8), "q8_0").T, np.zeros((2, 0), np.float32)
    )
    assert product.tolist() == [[0] * 3] * 2


def _assembly(target, name):
    blocks, _ = random_blocks(name, (64, 256))
    graph = Graph("g", lambda x: x @ ops.dequantize_blocks(blocks, name).T, [TensorType(DType.float32, ["m", 256])])
    return compile_source(import_source(graph), named_target(target))[1].assembly()


@pytest.mark.cpu_only
@pytest.mark.parametrize(("target", "register"), [("x86-64-v3", "ymm"), ("x86-64-v4", "zmm")])
def test_the_loops_are_integer_dot_products_and_little_else(target, register):
    loops = [block.partition("\tj")[0] for block in re.split(r"^\.LBB\w+:", _assembly(target, "q4_0"), flags=re.M)]
    counts = {
        len(re.findall(rf"vpmaddwd.*{register}", loop)): len(re.findall(r"^\t[a-z]", loop, re.M)) for loop in loops
    }
    assert counts[32] < 170  # One row: a group of two vectors.
    assert counts[128] < 430  # Four rows.


@pytest.mark.cpu_only
def test_arm_multiplies_in_integers_too():
    assert len(re.findall(r"\tsm(?:ull|lal)2?\t", _assembly("aarch64", "q8_0"))) >= 128

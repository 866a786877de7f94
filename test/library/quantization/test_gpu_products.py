"""The GPU's products with quantized blocks, against the `gguf` package and NumPy in float64, and as ptxas sees them."""

import re

import numpy as np
import pytest

from fusile import DType, Graph, TensorType, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from fusile.library.linalg import gpu as choice
from nvidia_tools import assemble
from quantized import ENCODINGS, assert_is_product, random_blocks
from support import gpu, graph_of, load, outputs, random_array

long = pytest.mark.long


def check(actual, x, weights):
    """Unlike a CPU, a GPU does not round `x`."""
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    assert actual.shape == (*x.shape[:-1], len(weights))
    assert (np.abs(actual - x @ weights.T) <= 1e-6 * (np.abs(x) @ np.abs(weights).T)).all()


def test_a_row_of_every_encoding_meets_the_exact_weights():
    stored = {name: random_blocks(name, (5, 768)) for name in ENCODINGS}

    def products(x):
        return [x @ ops.dequantize_blocks(blocks, name).T for name, (blocks, _) in stored.items()]

    x = random_array((1, 768))
    model = load(graph_of(products, x), device=gpu())
    for actual, (_, weights) in zip(outputs(model, x), stored.values(), strict=True):
        check(actual, x, weights)
    for k in (0, 333, 767):
        for actual, (_, weights) in zip(outputs(model, np.eye(1, 768, k, np.float32)), stored.values(), strict=True):
            assert (actual[0] == weights[:, k]).all()


@pytest.mark.parametrize("name", [x if x == "q4_0" else pytest.param(x, marks=long) for x in ENCODINGS])
def test_any_number_of_rows_with_an_epilogue(name, monkeypatch):
    monkeypatch.setattr(choice, "_ENOUGH_BLOCKS", 2)  # That saves simulating a hundred.
    depth = 256 if name.endswith("_k") else 192
    blocks, weights = random_blocks(name, (131, depth))
    x = random_array((1, 1, depth))
    graph = graph_of(lambda x: -(x @ ops.dequantize_blocks(blocks, name).T), x, shapes=[["b", "m", depth]])
    model = load(graph, device=gpu(), verify=False)
    assert len(model.kernels) == 1
    for batch, rows in [(1, 1), (1, 0), (2, 3), (1, 8), (3, 3), (1, 35), (1, 66)]:
        x = random_array((batch, rows, depth))
        check(-outputs(model, x)[0], x, weights)


@pytest.mark.parametrize(
    ("name", "target"),
    [("q4_0", "sm_80"), *(pytest.param(x, target, marks=long) for x in ENCODINGS for target in ("sm_86", "sm_90"))],
)
def test_no_variant_spills_or_loads_codes_one_by_one(name, target):
    types = [
        TensorType(DType.float32, ["m", 1536]),
        TensorType(DType.uint8, ["n", random_blocks(name, (1, 1536))[0].size]),
    ]
    graph = Graph("test", lambda x, blocks: x @ ops.dequantize_blocks(blocks, name).T, types)
    code = assemble(compile_source(import_source(graph), NAMED_TARGETS[target])[1].ptx, target)
    assert code.spilled_bytes == 0, code.log
    machine_code = code.machine_code()
    singles, pairs = (len(re.findall(rf"LDG\.E\.[US]{bits}\b", machine_code)) for bits in (8, 16))
    assert singles < pairs if name.endswith("_k") else singles == 0  # The K-quants have scales of one byte.


def test_quantized_experts_run_on_the_simulator_and_do_not_spill():
    blocks, weights = random_blocks("q4_k", (3, 20, 256))
    x, offsets = random_array((7, 256)), np.int32([0, 1, 1, 7])
    graph = graph_of(lambda x, at: ops.grouped_matmul(x, ops.dequantize_blocks(blocks, "q4_k").mT, at), x, offsets)
    (product,) = outputs(load(graph, device=gpu()), x, offsets)
    assert_is_product(product[:1], x[:1], weights[0])
    assert_is_product(product[1:], x[1:], weights[2])
    code = assemble(compile_source(import_source(graph), NAMED_TARGETS["sm_80"])[1].ptx, "sm_80")
    assert code.spilled_bytes == 0, code.log

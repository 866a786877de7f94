"""Every target gets vector code for its own registers, and needs nothing but the C library."""

import re

import pytest

from fusile import DType, Graph, TensorType, ops
from fusile.base.target import named_target
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from support import random_array

WEIGHTS = random_array((64, 128))


def forward(x, half, ids):
    hidden = ops.softmax(ops.gelu(x @ WEIGHTS))
    return hidden.astype(DType.bfloat16), ops.sin(half * half), x[ids], x.T


def code_for(name):
    types = [TensorType(DType.float32, ["n", 64]), TensorType(DType.float16, ["k"]), TensorType(DType.int32, ["k"])]
    return compile_source(import_source(Graph("g", forward, types)), named_target(name), verify_each=True)[1]


@pytest.mark.parametrize(
    ("target", "multiply", "accumulators"),
    [
        ("x86-64", r"mulps\s.*%xmm\d+", 12),
        ("x86-64-v3", r"vfmadd\d+ps\s.*%ymm\d+", 12),
        ("x86-64-v4", r"vfmadd\d+ps\s.*%zmm\d+", 24),
        ("aarch64", r"fmla\s+v\d+\.4s", 24),
    ],
)
def test_the_matmul_fills_the_registers_and_no_math_library_is_called(target, multiply, accumulators):
    assembly = code_for(target).assembly()
    blocks = re.split(r"^\.?LBB\w+:", assembly, flags=re.MULTILINE)
    # The register tile's loop has one multiplication for each accumulator, and is unrolled four times.
    tiles = [
        block
        for block in blocks
        if len(re.findall(multiply, block.partition("jne")[0].partition("b.ne")[0])) == 4 * accumulators
    ]
    assert tiles
    called = set(re.findall(r"\t(?:callq|bl)\t([A-Za-z_][\w.]*)", assembly))
    assert "snprintf" in called
    assert {name for name in called if not name.startswith("kernel.")} <= {"snprintf", "memset", "memcpy"}


@pytest.mark.parametrize(
    ("layer", "shapes", "products", "prefetches"),
    [
        (lambda x: x @ random_array((768, 256)), [["n", 768]], 48, 2),
        (lambda x: x @ random_array((768, 256)), [["n", 768]], 96, 1),
        (ops.matmul, [["n", "m", 128], ["n", 128, 32]], 48, 1),
        (lambda x: ops.conv(x, random_array((64, 64, 3, 3)), padding=1, strides=2), [["n", 64, 28, 28]], 48, 1),
        (lambda x: ops.conv(x, random_array((64, 64, 3, 3)), padding=1), [["n", 64, 24, 24]], 48, 1),
    ],
    ids=["few rows", "many rows", "narrow", "conv", "winograd"],
)
def test_the_inner_loop_prefetches_and_computes_no_addresses(layer, shapes, products, prefetches):
    (tile,) = [loop for loop in _vector_loops(layer, *shapes) if loop.count("vfmadd") == products]
    assert tile.count("prefetch") == prefetches and "%rsp" not in tile
    assert len(re.findall(r"^\t(?!v|prefetch)[a-z]", tile, flags=re.MULTILINE)) <= 5


def test_attention_asks_for_its_next_keys_values_and_queries():
    source = import_source(Graph("g", ops.attention, [TensorType(DType.float32, ["n", 4, 128, 64])] * 3))
    assembly = compile_source(source, named_target("x86-64-v3"))[1].assembly()
    assert assembly.count("prefetch") >= 3 * 4  # Each has rows of four lines.


def _vector_loops(forward, *shapes):
    source = import_source(Graph("g", forward, [TensorType(DType.float32, shape) for shape in shapes]))
    assembly = compile_source(source, named_target("x86-64-v3"))[1].assembly()
    return [body for _, body in re.findall(r"^(\.LBB\w+):.*\n((?:\t[^j].*\n)+)\tj\w+\t\1\n", assembly, re.MULTILINE)]


def test_softmax_fetches_the_next_row_while_it_computes():
    loops = _vector_loops(lambda x, mask: ops.softmax(x + mask), ["heads", "rows", 512], [512])
    (peak,), (powers,) = ([loop for loop in loops if name in loop] for name in ("vmaxps", "vpslld"))
    assert "blend" not in peak and "prefetch" not in peak
    assert powers.count("prefetch") == 2  # A line of the input and one of the result. All rows share the mask.


@pytest.mark.parametrize(("forward", "stores"), [(ops.gelu, 2), (ops.silu, 2), (ops.relu, 1)])
def test_a_math_function_works_on_two_registers_at_a_time(forward, stores):
    (loop,) = _vector_loops(forward, ["rows", 1024])
    assert len(re.findall(r"vmovups\t%ymm\d+, \d*\((?!%rsp)", loop)) == stores

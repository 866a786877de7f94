"""The GPU's flash attention against NumPy in float64, on the simulator with its checks, and as ptxas sees it."""

import collections
import itertools
import re

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, dim, ops
from fusile.base.target import NAMED_TARGETS
from fusile.engine.compiler import compile_source
from fusile.engine.sources import import_source
from fusile.frontend.graph.attention import make_attention
from nvidia_tools import assemble
from support import gpu, graph_of, load, outputs, random_array

F16, BF16, F32, F64 = DType.float16, DType.bfloat16, DType.float32, DType.float64
# Tensor cores round each weight to 16 bits, and then the result is rounded.
TOLERANCE = {F16: 2**-9, BF16: 2**-6, F32: 3e-6, F64: 1e-14}
long = pytest.mark.long


def expected(q, k, v, *, mask=None, causal=False, window=None):
    """Of one sequence, `[heads, length, size]`."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    k, v = (np.repeat(x, len(q) // len(k), axis=0) for x in (k, v))
    scores = np.einsum("hqd,hkd->hqk", q, k) / max(q.shape[-1], 1) ** 0.5
    if mask is not None:
        scores += np.where(mask, 0, -np.inf) if mask.dtype == bool else mask.astype(np.float64)
    distance = np.arange(-q.shape[1], 0)[:, None] - np.arange(-k.shape[1], 0)
    scores[:, (causal & (distance < 0)) | (abs(distance) >= (window or np.inf))] = -np.inf
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=np.finfo(np.float64).min))
    return weights @ v / np.maximum(weights.sum(-1, keepdims=True), 1)


def check(actual, wanted):
    tolerance = TOLERANCE[DType.of(actual.dtype)]
    assert actual.shape == wanted.shape
    np.testing.assert_allclose(actual.astype(np.float64), wanted, tolerance, tolerance, equal_nan=False)


def compiled(function, *arrays, shapes=None):
    return load(graph_of(function, *arrays, shapes=shapes), device=gpu(), verify=False)


def operands(batch, heads, key_heads, queries, keys, size, dtype, value_size=None):
    shapes = (
        (heads, queries, size),
        (key_heads, keys, size),
        (key_heads, keys, size if value_size is None else value_size),
    )
    return [random_array((batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def check_batch(actual, q, k, v, mask=None, **options):
    assert actual.shape == (*q.shape[:-1], v.shape[-1])
    for b in range(len(q)):
        check(actual[b], expected(q[b], k[b], v[b], mask=None if mask is None else mask[b], **options))


# Batch, queries and keys. Few queries split their keys, and more queries than keys leave the first with none to see.
LENGTHS = [
    (1, 1, 1),
    (2, 1, 200),
    (1, 3, 131),
    (1, 150, 150),
    (2, 45, 20),
    (1, 20, 140),
    (0, 3, 3),
    (1, 0, 3),
    (1, 9, 0),
]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (F16, {"causal": True}),
        pytest.param(F32, {"causal": True, "window": 100}, marks=long),
        *(
            pytest.param(dtype, options, marks=long)
            for dtype in (BF16, F32, F64)
            for options in ({}, {"causal": True}, {"window": 37}, {"causal": True, "window": 1})
        ),
    ],
    ids=str,
)
def test_any_lengths_from_one_model(dtype, options):
    shapes = [["batch", 6, "queries", 32], *[["batch", 2, "keys", 32]] * 2]
    model = compiled(lambda *qkv: ops.attention(*qkv, **options), *operands(1, 6, 2, 1, 1, 32, dtype), shapes=shapes)
    for batch, queries, keys in LENGTHS:
        qkv = operands(batch, 6, 2, queries, keys, 32, dtype)
        check_batch(*outputs(model, *qkv), *qkv, **options)


@pytest.mark.parametrize(
    ("size", "value_size", "dtype", "queries"),
    [
        (7, 5, F32, 1),
        pytest.param(80, 80, BF16, 70, marks=long),
        *(
            pytest.param(*sizes, dtype, queries, marks=long)
            for sizes in [(64, 64), (80, 80), (96, 96), (128, 128), (256, 256), (33, 17), (40, 72), (576, 512), (0, 3)]
            for dtype, queries in [(F16, 70), (BF16, 1), (F32, 20), (F32, 1)]
        ),
        *(pytest.param(256, 256, F64, queries, marks=long) for queries in (1, 20)),
    ],
    ids=str,
)
def test_head_sizes(size, value_size, dtype, queries):
    qkv = operands(1, 2, 1, queries, 135, size, dtype, value_size)
    check_batch(*outputs(compiled(lambda *qkv: ops.attention(*qkv, causal=True), *qkv), *qkv), *qkv, causal=True)


@long
@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_symbolic_heads_and_head_sizes(dtype):
    shapes = [[1, "heads", "queries", "size"], [1, "shared", "keys", "size"], [1, "shared", "keys", "columns"]]
    model = compiled(ops.attention, *operands(1, 1, 1, 1, 1, 1, dtype), shapes=shapes)
    for heads, shared, size, columns in [(1, 1, 1, 1), (4, 2, 64, 64), (3, 1, 133, 70), (2, 2, 0, 8), (2, 2, 8, 0)]:
        for queries in (1, 19):
            qkv = operands(1, heads, shared, queries, 130, size, dtype, columns)
            check_batch(*outputs(model, *qkv), *qkv)


@long
@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize(("group", "queries"), [(1, 1), (5, 1), (20, 1), (71, 1), (71, 3), (140, 2)])
def test_groups_of_any_size(group, queries, dtype):
    qkv = operands(1, 2 * group, 2, queries, 130, 16, dtype)
    check_batch(*outputs(compiled(lambda *qkv: ops.attention(*qkv, causal=True), *qkv), *qkv), *qkv, causal=True)


@pytest.mark.parametrize(
    ("dtype", "mask_type", "queries"),
    [
        (BF16, BF16, 21),
        *(pytest.param(*case, marks=long) for case in itertools.product([BF16, F32], [F32, DType.bool], [1, 21])),
    ],
    ids=str,
)
def test_masks_and_an_epilogue(dtype, mask_type, queries):
    def negated(q, k, v, mask):
        return -ops.attention(q, k, v, mask=mask)

    qkv, mask = operands(4, 2, 1, queries, 135, 16, dtype), random_array((4, 2, queries, 135), mask_type, seed=3)
    hidden = False if mask_type is DType.bool else -np.inf
    mask[1, :, :, :100], mask[2, 0] = hidden, hidden
    mask[3, 1] = -(2.0**127)  # It swamps the scores, so the weights are all alike.
    model = compiled(negated, *qkv, mask)
    assert {kernel.ops for kernel in model.kernels} == {("attention", "negative")}
    (actual,) = outputs(model, *qkv, mask)
    check_batch(-actual, *qkv, mask)


@long
@pytest.mark.parametrize(("dtype", "queries"), [(F16, 30), (F32, 1)], ids=str)
def test_prologues_and_a_padded_batch_with_nan_beyond_its_lengths(dtype, queries):
    def attend(q, k, v, lengths, mask):
        return ops.attention(ops.permute_dims(q, (0, 2, 1, 3)), k.mT, ops.astype(v, dtype), lengths=lengths, mask=mask)

    (q, k, v), mask = operands(2, 2, 2, queries, 140, 16, dtype), random_array((2, 2, queries, 140))
    k[0, :, 77:] = v[0, :, 77:] = k[1] = v[1] = mask[0, ..., 77:] = np.nan
    arrays = [q.swapaxes(1, 2), k.swapaxes(2, 3), v.astype(np.float64), np.int32([77, 0]), mask]
    model = load(graph_of(attend, *arrays), device=gpu(), checked=True)
    assert all("attention" in kernel.ops for kernel in model.kernels)
    (actual,) = outputs(model, *arrays)
    check(actual[0], expected(q[0], k[0, :, :77], v[0, :, :77], mask=mask[0, ..., :77]))
    assert not actual[1].any()


@long
@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (17, 1), (20, 0), (1, 0), (0, 3)])
def test_static_lengths_of_none_and_one(queries, keys, dtype):
    qkv = operands(1, 2, 2, queries, keys, 8, dtype)
    check_batch(*outputs(compiled(lambda *qkv: ops.attention(*qkv, window=5), *qkv), *qkv), *qkv, window=5)


@pytest.mark.parametrize("dtype", [pytest.param(F16, marks=long), F32], ids=str)
def test_lengths_within_a_static_room_that_is_less_than_a_tile(dtype):
    q, k, v = operands(1, 2, 2, 3, 8, 8, dtype)
    inputs = q, k, v, np.array([5])
    model = compiled(lambda q, k, v, lengths: ops.attention(q, k, v, lengths=lengths), *inputs)
    check_batch(*outputs(model, *inputs), q, k[:, :, :5], v[:, :, :5])


@long
def test_the_workspace_is_at_most_linear_in_length():
    def workspace(queries, keys):
        types = [TensorType(F16, [1, 4, length, 64]) for length in (queries, keys, keys)]
        return load(Graph("test", ops.attention, types), device=gpu()).explain().partition("Workspace:")[2]

    def size(text):
        return float(re.search(r"([\d.]+) KiB", text)[1])

    assert workspace(8192, 8192).split() == ["none"]
    assert size(workspace(1, 512)) < size(workspace(1, 8192)) <= 16 * size(workspace(1, 512))


def paged_graph(size, dtype, cache_type):
    def attend(q, k, v, offsets, lengths, pages):
        return make_attention(q, k, v, causal=True, window=150, offsets=offsets, lengths=lengths, pages=pages)

    cache = [TensorType(cache_type, ["pages", 2, "page_size", size])] * 2
    tables = [(DType.int64, [dim("batch") + 1]), (DType.int32, ["batch"]), (DType.int64, ["batch", "width"])]
    return Graph("paged", attend, [TensorType(dtype, ["tokens", 6, size]), *cache, *(TensorType(*x) for x in tables)])


def paged_batch(counts, lengths, page_size, dtype, cache_type):
    """The operands and the result. The cache is NaN wherever no query may look, and unused pages do not exist."""
    rng, width = np.random.default_rng(0), -(-max(lengths) // page_size) + 1
    k, v = np.full((2, len(counts) * width, 2, page_size, 32), np.nan, cache_type.numpy)
    pages, rows, results = rng.permutation(len(k)).reshape(-1, width), [], []
    for count, length, own in zip(counts, lengths, pages, strict=True):
        q = rng.standard_normal((6, count, 32)).astype(dtype.numpy)
        keys, values = rng.standard_normal((2, 2, length, 32)).astype(cache_type.numpy)
        for position in range(max(length - count - 149, 0), length):
            at = (own[position // page_size], slice(None), position % page_size)
            k[at], v[at] = keys[:, position], values[:, position]
        own[-(-length // page_size) :] = -1
        rows.append(q.swapaxes(0, 1))
        results.append(expected(q, keys, values, causal=True, window=150).swapaxes(0, 1))
    return [np.concatenate(rows), k, v, np.cumsum([0, *counts]), np.int32(lengths), pages], np.concatenate(results)


@pytest.mark.parametrize(
    ("dtype", "cache_type"),
    [(F32, F16), pytest.param(BF16, BF16, marks=long), pytest.param(F16, F32, marks=long)],
    ids=str,
)
def test_a_ragged_batch_in_a_paged_cache_full_of_nan(dtype, cache_type):
    model = load(paged_graph(32, dtype, cache_type), device=gpu())
    for counts, lengths, page_size in [
        ([1, 1, 0, 1], [200, 1, 5, 70], 16),
        ([1, 9, 1], [33, 140, 64], 7),
        ([50, 0, 1, 22], [50, 0, 170, 201], 5),
    ]:
        arrays, wanted = paged_batch(counts, lengths, page_size, dtype, cache_type)
        check(*outputs(model, *arrays), wanted)
    for operand, at, value, message in [(5, (3, 20), 9999, "no page 9999"), (3, 2, 74, "offsets must rise")]:
        wrong = [x.copy() for x in arrays]
        wrong[operand][at] = value
        with pytest.raises(FusileError, match=message):
            model.execute(*wrong)


@long
def test_a_static_page_table_that_is_less_than_a_tile():
    def attend(q, k, v, offsets, lengths, pages):
        return make_attention(q, k, v, causal=True, offsets=offsets, lengths=lengths, pages=pages)

    arrays, wanted = paged_batch([2, 9], [7, 9], 3, F32, F32)
    check(*outputs(compiled(attend, *arrays), *arrays), wanted)


@long
@pytest.mark.parametrize("dtype", [F16, F32], ids=str)
def test_packed_keys(dtype):
    def attend(q, k, v, offsets, key_offsets):
        return ops.attention(q, k, v, offsets=offsets, key_offsets=key_offsets, causal=True)

    for ends in np.int32([[0, 1, 2, 3], [0, 140, 140, 150]]), np.int32([[0, 70, 70, 200], [0, 90, 95, 225]]):
        q, k, v = (x[0] for x in operands(1, 2, 2, ends[0, -1], ends[1, -1], 16, dtype))
        arrays = [*(x.swapaxes(0, 1) for x in (q, k, v)), *ends]
        (actual,) = outputs(compiled(attend, *arrays), *arrays)
        for b in range(3):
            rows, keys = (slice(*each[b : b + 2]) for each in ends)
            check(actual[rows].swapaxes(0, 1), expected(q[:, rows], k[:, keys], v[:, keys], causal=True))


def padded_graph(size, dtype, *, masked=False, heads=8):
    def attend(q, k, v, mask=None):
        return ops.attention(q, k, v, mask=mask, causal=not masked) * 2

    shapes = [["batch", heads, "queries", size], *[["batch", 2, "keys", size]] * 2]
    shapes += [["batch", 1, "queries", "keys"]] * masked
    return Graph("padded", attend, [TensorType(dtype, shape) for shape in shapes])


def assembled(graph, target):
    """Compiling also holds the shared memory to the target's limit."""
    return assemble(compile_source(import_source(graph), NAMED_TARGETS[target])[1].ptx, target)


def main_loops(machine_code):
    """For each kernel's loop over keys, how many of each instruction lie between its label and its backward branch."""
    branches = re.finditer(r"BRA `\((\S+)\)", machine_code)
    loops = [machine_code[machine_code.index(f"{branch[1]}:") : branch.end()] for branch in branches]
    return [collections.Counter(re.findall(r"\*/\s+(?:@!?U?P\w )?([A-Z0-9]+)", x)) for x in loops if "BAR" in x]


def test_both_products_run_on_tensor_cores_from_registers():
    code = assembled(padded_graph(128, BF16), "sm_80")
    assert code.spilled_bytes == 0
    for loop, products in zip(main_loops(code.machine_code()), (64, 128), strict=True):
        assert (loop["HMMA"], loop["BAR"], loop["LDG"], loop["STG"]) == (products, 2, 0, 0)
        assert loop["LDGSTS"] > 0


def test_float32_does_not_spill():
    assert assembled(paged_graph(64, F32, F16), "sm_90").spilled_bytes == 0


@long
@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("dtype", [F16, BF16, F32], ids=str)
def test_no_variant_spills(dtype, size, target):
    for graph in padded_graph(size, dtype), padded_graph(size, dtype, masked=True), paged_graph(size, dtype, dtype):
        code = assembled(graph, target)
        assert code.spilled_bytes == 0, code.log


@long
@pytest.mark.parametrize("size", [32, 80, 96, 256])
@pytest.mark.parametrize("dtype", [F16, F32, F64], ids=str)
def test_other_heads_fit_the_smallest_shared_memory(dtype, size):
    code = assembled(padded_graph(size, dtype, heads=64), "sm_86")
    assert code.spilled_bytes == 0, code.log

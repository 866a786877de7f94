"""Attention against its definition, written out for one query at a time in float64."""

import re
from pathlib import Path

import numpy as np
import pytest

from fusile import CPU, DType, FusileError, Graph, TensorType, dim, ops
from fusile.base.target import Target, baseline_of
from fusile.codegen.machine import host_target
from fusile.engine.sources import import_source
from fusile.frontend.graph.attention import make_attention
from fusile.ir.graph import AttentionOp
from support import assert_same, graph_of, interpreted, load, outputs, random_array

TOLERANCE = {DType.float64: 1e-13, DType.float32: 3e-6, DType.float16: 2e-3, DType.bfloat16: 2e-2}


def expected(q, k, v, mask=None, causal=False, window=None, scale=None):
    """One sequence, as `[heads, length, size]`."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    (heads, queries, size), (key_heads, keys, _) = q.shape, k.shape
    result = np.zeros((heads, queries, v.shape[-1]))
    mask = np.broadcast_to(True if mask is None else mask, (heads, queries, keys))
    for head, query in np.ndindex(heads, queries):
        position, shared = keys - queries + query, head // (heads // key_heads)
        scores = k[shared] @ q[head, query] * (1 / np.sqrt(max(size, 1)) if scale is None else scale)
        row = mask[head, query]
        scores = np.where(row, scores, -np.inf) if row.dtype == bool else scores + row.astype(np.float64)
        if causal:
            scores[max(position + 1, 0) :] = -np.inf
        if window:
            scores[abs(np.arange(keys) - position) >= window] = -np.inf
        if keys and scores.max() != -np.inf:
            weights = np.exp(scores - scores.max())
            result[head, query] = weights / weights.sum() @ v[shared]
    return result


def check(actual, wanted, dtype=DType.float32):
    assert actual.dtype == dtype.numpy
    assert_same(actual.astype(np.float64), wanted, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])


def check_batch(actual, q, k, v, mask=None, **options):
    masks = [None] * len(q) if mask is None else np.broadcast_to(mask, (*q.shape[:3], k.shape[2]))
    wanted = [expected(*each, **options) for each in zip(q, k, v, masks, strict=True)]
    check(actual, np.reshape(wanted, (*q.shape[:3], v.shape[3])), DType.of(q.dtype))


def tensors(batch, heads, key_heads, queries, keys, size, value_size, dtype=DType.float32, key_type=None):
    shapes = [(batch, heads, queries, size), (batch, key_heads, keys, size), (batch, key_heads, keys, value_size)]
    dtypes = [dtype, key_type or dtype, key_type or dtype]
    return [random_array(shape, each, seed) for seed, (shape, each) in enumerate(zip(shapes, dtypes, strict=True))]


def dense_graph(heads, key_heads, size, value_size, dtype=DType.float32, key_type=None, extras=None, **options):
    """`extras` has the type of each further keyword's tensor."""
    extras = extras or {}
    types = [
        TensorType(dtype, ["batch", heads, "queries", size]),
        TensorType(key_type or dtype, ["batch", key_heads, "keys", size]),
        TensorType(key_type or dtype, ["batch", key_heads, "keys", value_size]),
    ]

    def forward(q, k, v, *rest):
        return ops.attention(q, k, v, **dict(zip(extras, rest, strict=True)), **options)

    return Graph("dense", forward, [*types, *extras.values()])


# Pairs of queries and keys, on both sides of each change of path, tile, block and part.
LENGTHS = [
    (1, 1),
    (1, 9),
    (1, 32),
    (2, 70),
    (5, 5),
    (37, 37),
    (20, 150),
    (9, 4),
    (3, 2),
    (0, 3),
    (3, 0),
    (20, 0),
    (1, 1100),
]


def check_lengths(model, heads, key_heads, size, value_size, *dtypes, lengths=LENGTHS, **options):
    for batch, (queries, keys) in [*((1 + sum(pair) % 2, pair) for pair in lengths), (0, (2, 2))]:
        inputs = tensors(batch, heads, key_heads, queries, keys, size, value_size, *dtypes)
        check_batch(outputs(model, *inputs)[0], *inputs, **options)


@pytest.fixture(scope="module")
def causal():
    return load(dense_graph(6, 2, 16, 16, causal=True))


def test_causal_grouped_heads_at_every_length(causal):
    check_lengths(causal, 6, 2, 16, 16, causal=True)


def test_large_scores_do_not_overflow_and_nan_reaches_only_the_queries_that_see_it(causal):
    for queries in (2, 30):
        q, k, v = tensors(1, 6, 2, queries, 70, 16, 16)
        q, k = np.round(q * 16), np.round(k * 16)  # So the scores are exact.
        q[0, 1, 0, 3] = k[0, 1, -1, 0] = np.nan
        (result,) = outputs(causal, q, k, v)
        assert np.isnan(result).all(-1).sum() == 1 + 3
        check_batch(result, q, k, v, causal=True)


def test_the_workspace_is_linear_in_length():
    model, sizes = load(dense_graph(1, 1, 8, 8, causal=True), device=CPU(), verify=False), []
    for length in (512, 8192):
        q, k, v = tensors(1, 1, 1, length, length, 8, 8)
        check_batch(outputs(model, q, k, v)[0][:, :, -2:], q[:, :, -2:], k, v, causal=True)
        sizes.append(max(call.state.workspace_bytes for call in model._executable._idle))
    assert 0 < sizes[1] <= 16 * sizes[0] < 8192 * 8192 // 16


def test_a_costly_mask_that_layers_share_is_not_stored():
    @ops.subgraph
    def layer(x, positions):
        return ops.attention(x, x, x, mask=-ops.log1p(ops.abs(positions[:, None] - positions)))

    types = [TensorType(DType.float32, [1, 1, "length", 8]), TensorType(DType.float32, ["length"])]
    model = load(Graph("layers", lambda x, at: layer(layer(x, at), at), types), device=CPU(), verify=False)
    model.execute(random_array((1, 1, 1024, 8)), np.arange(1024, dtype=np.float32))
    assert 0 < max(call.state.workspace_bytes for call in model._executable._idle) < 1024 * 1024


def test_additive_masks_and_lengths_with_odd_sizes():
    extras = {"mask": TensorType(DType.float32, [5, "queries", "keys"]), "lengths": TensorType(DType.int32, ["batch"])}
    graph = dense_graph(5, 1, 7, 19, extras=extras, scale=0.3)
    model = load(graph)
    for queries, keys in [(2, 300), (25, 150)]:
        q, k, v = tensors(3, 5, 1, queries, keys, 7, 19)
        mask, lengths = random_array((5, queries, keys), seed=3), np.int32([keys, 0, 77])
        mask[:, :, :70] = mask[1, 1] = mask[3, :, 73:] = -np.inf
        mask[2, 0] = np.finfo(np.float32).min * (np.arange(keys) != 75)
        for number, length in enumerate(lengths):
            k[number, :, length:] = v[number, :, length:] = np.nan
        parts = zip(q, k, v, lengths, strict=True)
        wanted = np.stack([expected(a, b[:, :n], c[:, :n], mask[..., :n], scale=0.3) for a, b, c, n in parts])
        assert not wanted[:, 1, 1].any()
        check(outputs(model, q, k, v, mask, lengths)[0], wanted)
        check(interpreted(graph, q, k, v, mask, lengths)[0], wanted)


def test_a_broadcast_mask_of_bools_with_a_window_in_bfloat16():
    extras = {"mask": TensorType(DType.bool, ["batch", 1, 1, "keys"])}
    model = load(dense_graph(2, 2, 16, 8, DType.bfloat16, extras=extras, window=100), verify=False)
    assert {kernel.name for kernel in model.kernels} == {"attention"}
    for queries, keys in [(3, 140), (130, 260), (140, 20)]:
        inputs = tensors(2, 2, 2, queries, keys, 16, 8, DType.bfloat16)
        mask = np.stack([np.arange(keys) < keys // 2, random_array((keys,), DType.bool)])[:, None, None]
        check_batch(outputs(model, *inputs, mask)[0], *inputs, mask, window=100)


def packed_case(counts, key_counts, heads, key_heads, size, value_size, **options):
    offsets, key_offsets = np.cumsum([0, *counts]), np.cumsum([0, *key_counts])
    shapes = heads, key_heads, offsets[-1], key_offsets[-1], size, value_size
    q, k, v = (x[0] for x in tensors(1, *shapes, DType.float64))
    parts = [np.split(x, cuts[1:-1], axis=1) for x, cuts in ((q, offsets), (k, key_offsets), (v, key_offsets))]
    wanted = np.concatenate([expected(*each, **options) for each in zip(*parts, strict=True)], axis=1)
    return [*(x.swapaxes(0, 1) for x in (q, k, v)), offsets, key_offsets], wanted.swapaxes(0, 1)


def test_a_packed_batch_in_float64_whose_every_size_is_symbolic():
    def forward(q, k, v, offsets, key_offsets):
        return ops.attention(q, k, v, offsets=offsets, key_offsets=key_offsets, causal=True, window=20)

    shapes = [["tokens", "heads", "size"], ["keys", "key_heads", "size"], ["keys", "key_heads", "value_size"]]
    types = [*(TensorType(DType.float64, shape) for shape in shapes), *[TensorType(DType.int64, ["n"])] * 2]
    graph = Graph("packed", forward, types)
    model = load(graph, verify=False)
    for sizes in [(3, 1, 9, 5), (2, 2, 1, 1), (4, 2, 0, 3), (2, 1, 4, 0), (0, 2, 4, 4), (0, 0, 4, 4)]:
        inputs, wanted = packed_case([1, 0, 40, 3, 14], [50, 2, 45, 0, 9], *sizes, causal=True, window=20)
        check(outputs(model, *inputs)[0], wanted, DType.float64)
        check(interpreted(graph, *inputs)[0], wanted, DType.float64)
    inputs, _ = packed_case([1, 2], [3, 3], 3, 1, 2, 2)
    with pytest.raises(FusileError, match="attention: key_offsets must rise from 0 to the number of tokens, 6"):
        model.execute(*inputs[:4], np.array([0, 7, 6]))
    with pytest.raises(FusileError, match=r"3 \(heads\) query heads cannot share 2 \(key_heads\) key heads"):
        model.execute(inputs[0], *(np.repeat(x, 2, axis=1) for x in inputs[1:3]), *inputs[3:])
    with pytest.raises(FusileError, match="offsets are too few"):
        model.execute(*inputs[:3], np.array([0]), np.array([0]))


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": 3}, {"causal": True, "window": 1, "scale": -2}])
def test_the_reference_and_the_count_of_scores(options):
    for queries, keys in [(1, 6), (4, 4), (3, 9), (7, 2), (2, 0)]:
        inputs = tensors(2, 4, 2, queries, keys, 3, 5)
        graph = graph_of(lambda q, k, v: ops.attention(q, k, v, **options), *inputs)
        check_batch(interpreted(graph, *inputs)[0], *inputs, **options)
        weights = expected(np.ones((1, queries, 1)), np.ones((1, keys, 1)), np.eye(keys)[None], **options)
        (op,) = [op for op in import_source(graph).module.walk() if isinstance(op, AttentionOp)]
        scores, seen = op.least_work[0], 2 * 4 * np.count_nonzero(weights)
        assert scores <= seen if options == {"window": 3} else scores == seen


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.attention(x[0], x[0], x[0]), r"needs q, k and v as \[batch, heads, length, size\]"),
        (lambda x: ops.attention(x, x[..., :2], x), "do not fit together"),
        (lambda x: ops.attention(x, x, x[:, :, :2]), "do not fit together"),
        (lambda x: ops.attention(x, x[:1], x[:1]), "do not fit together"),
        (lambda x: ops.attention(x, x[:, :2], x[:, :2]), "3 query heads cannot share 2 key heads"),
        (lambda x: ops.attention(x, x.astype(DType.int8), x), "expected floats"),
        (lambda x: ops.attention(x, x, x.astype(DType.float64)), "only for float64 queries"),
        (lambda x: ops.attention(x, x, x, window=0), "the window must be a positive number"),
        (lambda x: ops.attention(x, x, x, scale=x), "the scale must be a finite float"),
        (lambda x: ops.attention(x, x, x, causal=x), "causal must be True or False"),
        (lambda x: ops.attention(x, x, x, mask=np.ones((4, 3), bool)), "does not broadcast"),
        (lambda x: ops.attention(x, x, x, mask=np.ones(4, int)), "a mask holds bools or floats"),
        (lambda x: ops.attention(x, x, x, lengths=[1, 2, 3]), "lengths"),
        (lambda x: ops.attention(x, x, x, lengths=[1.0, 2.0]), "lengths must be int32 or int64"),
        (lambda x: ops.attention(x, x, x, key_offsets=[0, 2]), "key_offsets needs offsets"),
        (lambda x: ops.attention(x[0], x[0], x[0], offsets=[0, 3], mask=True), "takes no mask"),
        (lambda x: ops.attention(x[0], x[0], x[0], offsets=[0]), "offsets are too few"),
    ],
)
def test_mistakes(build, message):
    with pytest.raises(FusileError, match=f"attention: .*{message}"):
        graph_of(build, random_array((2, 3, 4, 5)))


def test_the_manual_runs():
    manual = (Path(__file__).parents[2] / "docs/attention.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), {})


@pytest.mark.long
@pytest.mark.parametrize(
    ("sizes", "dtypes", "how"),
    [
        ((7, 1, 40, 24), (DType.float16, DType.float16), {"checked": True}),
        ((4, 4, 3, 33), (DType.float32, DType.bfloat16), {"checked": True}),
        ((8, 2, 64, 64), (DType.float64, DType.float32), {}),
        ((100, 1, 8, 8), (DType.bfloat16, DType.float32), {}),
        ((4, 2, 20, 12), (DType.float32, DType.float16), {"target": baseline_of(host_target())}),
        ((4, 2, 6, 6), (DType.float64, DType.float64), {"target": baseline_of(host_target())}),
    ],
)
@pytest.mark.parametrize("options", [{}, {"causal": True, "window": 40}])
def test_other_sizes_types_and_targets(sizes, dtypes, how, options):
    check_lengths(load(dense_graph(*sizes, *dtypes, **options), **how), *sizes, *dtypes, **options)


@pytest.mark.long
def test_neither_the_threads_nor_the_rest_of_the_batch_change_a_result():
    models = [load(dense_graph(6, 2, 16, 16, causal=True), device=CPU(), threads=threads) for threads in (1, 3)]
    for queries, keys in [(1, 3000), (200, 200)]:
        inputs = tensors(3, 6, 2, queries, keys, 16, 16)
        assert_same(outputs(models[0], *(x[1:2] for x in inputs))[0], outputs(models[1], *inputs)[0][1:2])


@pytest.mark.long
@pytest.mark.parametrize(("vector_bytes", "registers"), [(64, 32), (16, 32)])
def test_the_tiles_of_other_processors(monkeypatch, vector_bytes, registers):
    """LLVM makes vectors of any width from this CPU's, so the tiles for AVX-512 and NEON run here."""
    monkeypatch.setattr(Target, "vector_bytes", vector_bytes)
    monkeypatch.setattr(Target, "vector_registers", registers)
    extras = {"mask": TensorType(DType.bool, ["queries", "keys"])}
    model = load(dense_graph(6, 2, 24, 40, extras=extras, causal=True), device=CPU(), checked=True)
    for queries, keys in LENGTHS:
        inputs, mask = tensors(2, 6, 2, queries, keys, 24, 40), random_array((queries, keys), DType.bool)
        check_batch(outputs(model, *inputs, mask)[0], *inputs, mask, causal=True)


@pytest.mark.long
def test_random_indices_give_the_reference_or_an_error_and_never_a_stray_access():
    graph, rng = paged_graph(window=6), np.random.default_rng(0)
    model, errors = load(graph, checked=True), 0
    good, _ = paged_case([1, 9, 0, 3], [12, 20, 4, 3], 4)
    good[1] = np.nan_to_num(good[1])
    for _ in range(200):
        inputs = [x.copy() for x in good]
        changed = inputs[rng.integers(2, 6)]
        changed.flat[rng.integers(changed.size)] = rng.choice([rng.integers(-2, 22), np.iinfo(changed.dtype).max])
        try:
            wanted = interpreted(graph, *inputs)[0]
        except FusileError:
            wanted = None
        try:
            (result,) = outputs(model, *inputs)
        except FusileError as error:
            assert wanted is None
            assert re.search("must rise|cannot have|there is no", str(error))
            errors += 1
        else:
            assert wanted is not None
            check(result, wanted.astype(np.float64))
    assert 20 < errors < 180


def paged_graph(dtype=DType.float16, **options):
    def forward(q, cache, offsets, lengths, pages, layer):
        extras = {"offsets": offsets, "lengths": lengths, "pages": pages, "layer": layer}
        return make_attention(q, cache[:, 0], cache[:, 1], causal=True, **extras, **options)

    types = [
        TensorType(DType.float32, ["tokens", 6, 16]),
        TensorType(dtype, [3, 2, "page_count", 2, "page_size", 16]),
        TensorType(DType.int32, [dim("batch") + 1]),
        TensorType(DType.int64, ["batch"]),
        TensorType(DType.int32, ["batch", "n"]),
        TensorType(DType.int64, []),
    ]
    return Graph("paged", forward, types)


def paged_case(counts, lengths, page_size, **options):
    """The inputs, with NaN wherever the cache holds no key and -1 for unused pages, and the result."""
    width = -(-max(lengths) // page_size)
    pages = np.random.default_rng(0).permutation(len(counts) * width).reshape(len(counts), width).astype(np.int32)
    cache = np.full((3, 2, pages.size, 2, page_size, 16), np.nan, np.float16)
    offsets = np.cumsum([0, *counts], dtype=np.int32)
    q, results = random_array((offsets[-1], 6, 16)), []
    for number, length in enumerate(lengths):
        kv = random_array((2, 2, length, 16), DType.float16, seed=number + 1)
        for key in range(length):
            cache[1, :, pages[number, key // page_size], :, key % page_size] = kv[:, :, key]
        pages[number, -(-length // page_size) :] = -1
        queries = q[offsets[number] : offsets[number + 1]].swapaxes(0, 1)
        results.append(expected(queries, *kv, causal=True, **options).swapaxes(0, 1))
    return [q, cache, offsets, np.int64(lengths), pages, np.array(1)], np.concatenate(results)


@pytest.fixture(scope="module")
def paged():
    return load(paged_graph())


@pytest.mark.parametrize("page_size", [1, 5, 16, 700])
def test_a_paged_cache_is_read_in_place_and_only_up_to_each_length(paged, page_size):
    assert {kernel.name for kernel in paged.kernels} == {"attention"}
    for counts, lengths in [([1], [33]), ([1, 0, 30, 2, 1], [18, 4, 71, 2, 0]), ([1, 2], [640, 3])]:
        inputs, wanted = paged_case(counts, lengths, page_size)
        check(outputs(paged, *inputs)[0], wanted)
        check(interpreted(paged_graph(), *inputs)[0], wanted)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (2, [1, 2, 3, 4], "offsets must rise from 0 to the number of tokens, 4, but"),
        (2, [0, 4, 2, 4], "offsets must rise"),
        (2, [0, 1, 2, 3], "offsets must rise"),
        (2, [0, -(2**31), 2**31 - 1, 4], "offsets must rise"),
        (3, [5, 9, 2], "cannot have 9 keys, where there is room for 8"),
        (3, [5, 3, -(2**63)], "cannot have -9223372036854775808 keys"),
        (4, [[0, 1], [2, 6], [4, 5]], "there is no page 6 among the keys' 6"),
        (4, [[0, -1], [2, 3], [4, 5]], "there is no page -1"),
        (5, 3, "there is no layer 3 among the keys' 3"),
    ],
)
def test_bad_indices_in_the_data_are_errors(paged, position, value, message):
    good, wanted = paged_case([1, 2, 1], [5, 8, 2], 4)
    bad = [np.array(value, x.dtype) if number == position else x for number, x in enumerate(good)]
    with pytest.raises(FusileError, match=message):
        paged.execute(*bad)
    with pytest.raises(FusileError, match=message):
        interpreted(paged_graph(), *bad)
    check(outputs(paged, *good)[0], wanted)

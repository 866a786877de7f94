"""Attention against its definition, written out for one query at a time in float64."""

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, dim, ops
from fusile.frontend.graph.attention import make_attention
from support import assert_same, interpreted, load, outputs, random_array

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


def dense_model(heads, key_heads, size, value_size, dtype=DType.float32, key_type=None, how=None, **options):
    types = [
        TensorType(dtype, ["batch", heads, "queries", size]),
        TensorType(key_type or dtype, ["batch", key_heads, "keys", size]),
        TensorType(key_type or dtype, ["batch", key_heads, "keys", value_size]),
    ]
    return load(Graph("dense", lambda q, k, v: ops.attention(q, k, v, **options), types), **(how or {}))


def test_causal_grouped_heads_at_every_length():
    model = dense_model(6, 2, 16, 16, causal=True)
    lengths = [(1, 1), (1, 9), (2, 70), (5, 5), (37, 37), (20, 150), (9, 4), (0, 3), (3, 0), (1, 1100)]
    for batch, (queries, keys) in [*((1 + sum(pair) % 2, pair) for pair in lengths), (0, (2, 2))]:
        inputs = tensors(batch, 6, 2, queries, keys, 16, 16)
        check_batch(outputs(model, *inputs)[0], *inputs, causal=True)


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
    assert len(paged.kernels) == 1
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

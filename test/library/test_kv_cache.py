"""Cached decoding of a small random transformer, against its full recomputation in NumPy's float64."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from fusile import CPU, BufferType, DType, FusileError, Graph, InferenceSession, PageManager, Tensor, TensorType, ops
from nvidia_tools import assemble
from support import assert_same, gpu, interpreted, load, random_array

F32, I32, I64 = DType.float32, DType.int32, DType.int64
LAYERS, HEADS, KV_HEADS, SIZE = 2, 4, 2, 8
WIDTH = HEADS * SIZE
FREQUENCIES = 10000.0 ** -np.linspace(0, 1, SIZE // 2, endpoint=False)
WEIGHTS = [random_array((WIDTH, (HEADS + 2 * KV_HEADS) * SIZE), seed=n) / 4 for n in range(LAYERS)]


def recomputed(x, window=None):
    positions, x = np.arange(len(x)), x.astype(np.float64)
    distance = positions[:, None] - positions
    for weights in WEIGHTS:
        q, k, v = np.split((x @ weights).reshape(len(x), -1, SIZE), [HEADS, HEADS + KV_HEADS], axis=1)
        turn = np.exp(1j * positions[:, None, None] * FREQUENCIES)
        q, k = ((y[..., : SIZE // 2] + 1j * y[..., SIZE // 2 :]) * turn for y in (q, k))
        k, v = (y.repeat(HEADS // KV_HEADS, axis=1) for y in (k, v))
        scores = np.einsum("qhd,khd->hqk", q, k.conj()).real / np.sqrt(SIZE)
        shares = np.exp(scores) * ((distance >= 0) & (distance < (window or len(x))))
        x = x + np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v).reshape(-1, WIDTH)
    return x.astype(np.float32)


def transformer(paged, *, dtype=F32, integers=I32, in_subgraphs=False, window=None):
    def forward(x, cache, offsets, lengths, pages=None):
        positions = ops.token_positions(offsets, lengths, x.shape[0])

        def block(x, weights, layer):
            q, k, v = ops.split((x @ weights).reshape(-1, HEADS + 2 * KV_HEADS, SIZE), [HEADS, KV_HEADS, KV_HEADS], 1)
            q, k = (ops.rotary_embedding(y, positions, FREQUENCIES) for y in (q, k))
            batch = {"offsets": offsets, "lengths": lengths, "pages": pages}
            return x + ops.cached_attention(q, k, v, cache, layer=layer, window=window, **batch).reshape(-1, WIDTH)

        run = ops.subgraph(block) if in_subgraphs else block
        for layer, weights in enumerate(WEIGHTS):
            x = run(x, weights, np.array(layer) if in_subgraphs else layer)
        return x

    types = [
        TensorType(F32, ["tokens", WIDTH]),
        BufferType(dtype, [LAYERS, 2, "page_count", KV_HEADS, "page_size", SIZE], "cache"),
        TensorType(integers, ["edges"]),
        TensorType(integers, ["batch"]),
    ]
    return Graph("transformer", forward, types + [TensorType(integers, ["batch", "most_pages"])] * paged)


class Interpreted:
    def __init__(self, graph):
        self.graph = graph

    def execute(self, x, cache, *batch):
        return [Tensor(interpreted(self.graph, x, cache.to_numpy(), *batch)[0])]


@functools.cache
def model(paged, way):
    """The contiguous model takes int64, and the paged one int32 and has its layers in subgraphs."""
    graph = transformer(paged, integers=I32 if paged else I64, in_subgraphs=paged)
    if way == "interpreted":
        return Interpreted(graph)
    return load(graph, device=gpu() if way == "gpu" else None, checked=way == "checked", verify=way == "checked")


def new_cache(page_count, page_size, dtype=F32):
    """NaN shows any read of a slot that holds no token."""
    return Tensor(np.full((LAYERS, 2, page_count, KV_HEADS, page_size, SIZE), np.nan, dtype.numpy))


def step(model, cache, x, *batch):
    return model.execute(x, cache, *batch)[0].to_numpy()


def decode(model, cache, x, counts, integers=np.int64):
    ends = np.cumsum(counts)
    steps = [
        (x[end - count : end], integers([0, count]), integers([end - count]))
        for count, end in zip(counts, ends, strict=True)
    ]
    return np.concatenate([step(model, cache, *each) for each in steps])


WAYS = ["compiled", "interpreted", "gpu"]


@pytest.mark.parametrize("way", ["compiled", "interpreted", pytest.param("gpu", marks=pytest.mark.long)])
def test_cached_decoding_equals_recomputation(way):
    x = random_array((45, WIDTH))
    assert_same(decode(model(False, way), new_cache(1, 45), x, [19, 1, 1, 0, 22, 1, 1]), recomputed(x), atol=1e-4)


@pytest.mark.parametrize("way", WAYS)
def test_a_paged_batch_that_sequences_join_and_leave_equals_each_alone(way):
    texts = {name: random_array((24, WIDTH), seed=ord(name)) for name in "abcd"}
    expected = {name: recomputed(text) for name, text in texts.items()}
    manager, cache = PageManager(11, 3), new_cache(11, 3)

    def advance(**counts):
        for name in counts.keys() - manager.lengths.keys():
            manager.add(name)
        *batch, positions = manager.step(counts)
        rows = list(zip(np.repeat(list(counts), list(counts.values())), positions, strict=True))
        x, wanted = (np.float32([table[n][at] for n, at in rows]).reshape(-1, WIDTH) for table in (texts, expected))
        assert_same(step(model(True, way), cache, x, *batch), wanted, atol=1e-4)

    advance(a=7, b=2)
    advance(b=1, a=1, c=13)
    advance(a=1, b=0, c=1)
    manager.remove("a")
    advance(c=1, d=10, b=1)  # This fits only in the pages that were freed.
    manager.truncate("c", 4)
    advance(d=1, c=2, b=8)
    advance(b=0)
    advance()


def test_sequences_can_share_the_full_pages_of_a_prefix():
    first, second, cache = random_array((6, WIDTH)), random_array((7, WIDTH), seed=1), new_cache(3, 4)
    second[:4] = first[:4]
    step(model(True, "compiled"), cache, first[:4], np.int32([0, 4]), np.int32([0]), np.int32([[2]]))
    batch = np.int32([0, 2, 5]), np.int32([4, 4]), np.int32([[2, 0], [2, 1]])
    expected = np.concatenate([recomputed(first)[4:], recomputed(second)[4:]])
    assert_same(
        step(model(True, "compiled"), cache, np.concatenate([first[4:], second[4:]]), *batch), expected, atol=1e-4
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(DType.float16, 2e-2), (DType.bfloat16, 2e-1)], ids=str)
@pytest.mark.parametrize("way", ["interpreted", pytest.param("compiled", marks=pytest.mark.long)])
def test_a_narrow_cache_and_a_window(dtype, tolerance, way):
    graph, x = transformer(False, dtype=dtype, window=5), random_array((14, WIDTH))
    narrow = Interpreted(graph) if way == "interpreted" else load(graph)
    assert_same(decode(narrow, new_cache(1, 16, dtype), x, [8, 1, 5], np.int32), recomputed(x, 5), atol=tolerance)


HUGE = 2**63 - 1
CONTIGUOUS_MISTAKES = [
    ("offsets must start at 0, but they start at 1", [1, 2, 3], [2, 0]),
    (r"offsets must not decrease, but offsets\[2\] is less", [0, HUGE, 3], [2, 0]),
    (r"offsets must not decrease, but offsets\[1\] is less", [0, -HUGE, 3], [2, 0]),
    ("offsets end at 2, but there are 3 tokens", [0, 1, 2], [2, 0]),
    ("offsets .*(end at 0|are too few)", [0], []),
    ("length cannot be negative, but one is -1", [0, 1, 3], [2, -1]),
    ("the cache is full: a sequence would have 5 tokens, but there is room for 4", [0, 3, 3], [2, 0]),
    ("the cache is full", [0, 1, 3], [2, HUGE]),
    (r"there are 4 \(batch\) sequences, but the cache has room for 3", [0, 1, 2, 3, 3], [2, 0, 0, 0]),
    (r"offsets must be \[batch \+ 1\]", [0, 3], [2, 0]),
]
PAGED_MISTAKES = [
    ("offsets end at 4, but there are 3 tokens", [0, 1, 4], [2, 0], [[0], [1]]),
    ("a sequence would have 5 tokens, but its pages have room for 4", [0, 3, 3], [2, 0], [[0], [1]]),
    ("a sequence would have 5 tokens, but its pages have room for 0", [0, 3], [2], [[]]),
    ("page 3 is not among the cache's 3 pages", [0, 1, 3], [2, 0], [[0], [3]]),
    ("page -1 is not among the cache's 3 pages", [0, 1, 3], [2, 4], [[0, 9], [-1, 1]]),
    ("page 0 would get a new token, but it is used twice", [0, 1, 3], [2, 0], [[0], [0]]),
    ("page 1 would get a new token, but it is used twice", [0, 3], [4], [[1, 1]]),
]


@pytest.mark.parametrize(
    ("paged", "way"),
    [(True, way) for way in WAYS]
    + [
        (False, "compiled"),
        (False, "interpreted"),
    ]
    + [pytest.param(*case, marks=pytest.mark.long) for case in [(False, "gpu"), (False, "checked"), (True, "checked")]],
)
def test_a_step_that_does_not_fit_writes_nothing_and_the_cache_stays_usable(paged, way):
    x, cache, integers = random_array((4, WIDTH)), new_cache(3, 4), np.int32 if paged else np.int64
    decoder, table = model(paged, way), [integers([[0]])] * paged
    step(decoder, cache, x[:2], integers([0, 2]), integers([0]), *table)
    if way == "gpu":
        cache = cache.to(decoder.device)
    before = cache.to_numpy().copy()
    for message, *batch in PAGED_MISTAKES if paged else CONTIGUOUS_MISTAKES:
        with pytest.raises(FusileError, match=rf"test_kv_cache.py:\d+: \w+: .*{message}"):
            step(decoder, cache, x[:3], *map(integers, batch))
        assert_same(cache.to_numpy(), before)
    assert_same(step(decoder, cache, x[2:], integers([0, 2]), integers([2]), *table), recomputed(x)[2:], atol=1e-4)


def one_layer(q, cache, layer, offsets=(0, 1), **options):
    return ops.cached_attention(
        q, q, q, cache, layer=layer, offsets=np.array(offsets), lengths=np.array([0]), **options
    )


@pytest.mark.parametrize("start", [Interpreted, pytest.param(load, marks=pytest.mark.long)])
def test_a_layer_from_data_is_checked(start):
    types = [TensorType(F32, [1, KV_HEADS, SIZE]), BufferType(F32, new_cache(1, 4).shape), TensorType(I32, [])]
    graph, q, cache = Graph("test", one_layer, types), random_array((1, KV_HEADS, SIZE)), new_cache(1, 4)
    decoder = start(graph)
    for layer in (-1, 2):
        with pytest.raises(FusileError, match=f"cached_attention: layer {layer} is not among the cache's 2 layers"):
            step(decoder, cache, q, np.array(layer, np.int32))
    assert np.isnan(cache.to_numpy()).all()
    assert_same(step(decoder, cache, q, np.array(1, np.int32)), q, atol=1e-6)


@pytest.mark.parametrize(
    ("message", "build"),
    [
        ("must be an input of this graph that is a BufferType", lambda q, cache: one_layer(q, cache + 1, 0)),
        ("layer 2 is not among the cache's 2 layers", lambda q, cache: one_layer(q, cache, 2)),
        ("layer -1 is not among", lambda q, cache: one_layer(q, cache, -1)),
        ("layer must be int32 or int64 of rank 0", lambda q, cache: one_layer(q, cache, 0.0)),
        (r"q must be \[tokens, heads, size\], but it is", lambda q, cache: one_layer(q[0], cache, 0)),
        ("where size is 8, not 4", lambda q, cache: one_layer(q[..., :4], cache, 0)),
        ("k must be .* where kv_heads is 2, not 1", lambda q, cache: one_layer(q[:, :1], cache, 0)),
        ("needs float operands", lambda q, cache: one_layer(q.astype(I32), cache, 0)),
        ("offsets must be int32 or int64", lambda q, cache: one_layer(q, cache, 0, offsets=(0.0, 1.0))),
        ("where batch is 1, not 2", lambda q, cache: one_layer(q, cache, 0, pages=np.array([[0], [1]]))),
        ("window must be a positive number", lambda q, cache: one_layer(q, cache, 0, window=0)),
    ],
)
def test_mistakes_in_the_graph(message, build):
    with pytest.raises(FusileError, match=f"cached_attention: .*{message}"):
        Graph("test", build, [TensorType(F32, [1, KV_HEADS, SIZE]), BufferType(F32, new_cache(1, 4).shape)])


@pytest.mark.parametrize("paged", [False, True], ids=["inline", "subgraphs"])
def test_the_cache_is_never_copied_and_layers_share_the_checks_and_the_sines(paged):
    compiled = model(paged, "compiled")
    # Once: the positions, the sines and the checks. In each layer: a product, the append and attention, which on a GPU
    # takes a second launch to join its splits.
    explanation, in_layer = compiled.explain(), 3 if compiled.device == CPU() else 4
    assert len(re.findall(r"^ +\d+\. ", explanation, re.MULTILINE)) == 3 + in_layer * LAYERS
    assert explanation.count("the same code as") == in_layer * (LAYERS - 1)
    writes = re.findall(r"writes +(.*page_size.*)", explanation)
    assert len(writes) == LAYERS
    assert all("in buffer 'cache'" in line for line in writes)


@pytest.mark.long
@pytest.mark.cpu_only
def test_an_exported_library_has_the_same_errors(tmp_path):
    model(False, "compiled").export(tmp_path / "libdecoder.so")
    library, x, cache = InferenceSession().load(tmp_path / "libdecoder.so"), random_array((5, WIDTH)), new_cache(1, 4)
    with pytest.raises(FusileError, match="cached_attention: the cache is full"):
        decode(library, cache, x, [3, 2])
    assert_same(step(library, cache, x[3:4], np.array([0, 1]), np.array([3])), recomputed(x)[3:4], atol=1e-4)


def test_token_positions():
    types = [TensorType(I32, ["edges"]), TensorType(I64, ["batch"]), TensorType(I64, ["tokens"])]
    graph = Graph("test", lambda offsets, lengths, ids: ops.token_positions(offsets, lengths, ids.shape[0]), types)
    (positions,) = interpreted(graph, np.int32([0, 0, 3, 3, 4]), np.array([9, 5, 1, 2**40]), np.zeros(4, np.int64))
    assert_same(positions, [5, 6, 7, 2**40])


def test_the_gpu_kernels_do_not_spill():
    assembled = assemble(model(True, "gpu")._artifact.device_code.ptx, "sm_80")
    assert assembled.spilled_bytes == 0, assembled.log


@pytest.mark.long
def test_the_manual_runs():
    manual = (Path(__file__).parents[2] / "docs/kv-cache.md").read_text()
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert names["manager"].lengths == {"short": 34, "late": 60}

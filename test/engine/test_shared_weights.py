"""A weight is held once in each layout, however many models use it, and only for as long as they do."""

import gc
import os
import re
import tracemalloc
import weakref
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from fusile import CPU, DType, FusileError, Graph, InferenceSession, Simulator, TensorType, Weight, load_weights, ops
from fusile.engine import loading
from fusile.engine.sources import import_source
from fusile.ir import constants
from fusile.passes.graph.fold_constants import FoldConstants
from support import assert_same, graph_of, interpreted, load, outputs, random_array

ARRAYS = {"table": random_array((1000, 64)), "gain": random_array((1000,), seed=1)}
X, TOKENS = random_array((3, 64), seed=2), np.array([999, 0, -3])


@pytest.fixture
def path(tmp_path):
    save_file(ARRAYS, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def work(monkeypatch):
    """It grows whenever a model is compiled or a constant is packed."""
    done = []
    for module, name in ((loading, "compile_source"), (constants, "pack")):
        plain = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a, f=plain, name=name, **k: done.append(name) or f(*a, **k))
    return done


def layer(weights, rows="n"):
    table, gain = weights["table"], weights["gain"]
    return Graph("layer", lambda x: (x @ table.T) * gain, [TensorType(DType.float32, [rows, 64])])


def check_layer(model, arrays=ARRAYS):
    assert_same(*outputs(model, X), (X @ arrays["table"].T) * arrays["gain"], atol=1e-4)


def addresses(model):
    """Those that its code reads, the smallest constant's first."""
    program = model._executable
    table = program._table if model.device == CPU() else program.constant_table
    return [address for _, address in sorted(zip((x.nbytes for x in model._artifact.constants), table, strict=True))]


def entries_with_table(folder):
    return [file for file in folder.iterdir() if ARRAYS["table"][0, 0].tobytes() in file.read_bytes()]


def resident_bytes(path):
    """Of this process's mappings of a file, or None if it has none."""
    mappings = Path("/proc/self/smaps").read_text().split(f"{path}\n")[1:]
    return sum(int(each.partition("\nRss:")[2].split()[0]) for each in mappings) * 1024 if mappings else None


def anonymous_bytes():
    return int(Path("/proc/self/smaps_rollup").read_text().partition("\nAnonymous:")[2].split()[0]) * 1024


def test_a_weight_is_an_operand_like_any_other(path):
    weights = load_weights(path)
    table, narrow = weights["table"], Weight.from_numpy(ARRAYS["table"].astype(DType.bfloat16.numpy))
    project = ops.subgraph(lambda x, w: x @ w.T)

    def forward(x, table, narrow):
        yield from (project(x, table), ops.concat([table, table[::-2]]) + 1, ops.astype(narrow, DType.float64))
        yield from (ops.constant(narrow), ops.constant(table, DType.float16), ops.argmax(table, axis=1))
        yield from (ops.take(table, np.arange(7)[::-1], axis=0), x * table[5], ops.reshape(table, [-1, 8])[4:40])

    graph = graph_of(lambda x: [*forward(x, table, narrow)], X)
    plain = graph_of(lambda x: [*forward(x, ops.constant(table.to_numpy()), ops.constant(narrow.to_numpy()))], X)
    for results in (outputs(load(graph), X), interpreted(graph, X)):
        for actual, expected in zip(results, interpreted(plain, X), strict=True):
            assert_same(actual, expected, atol=1e-4)


def test_a_weight_is_an_index_or_a_mask():
    order = np.random.default_rng(0).integers(-len(X), len(X), 200)
    mask = np.arange(X.shape[1]) % 3 == 0
    graph = graph_of(lambda x: [x[Weight.from_numpy(order)], x[:, Weight.from_numpy(mask)]], X)
    for actual, expected in zip(interpreted(graph, X), (X[order], X[:, mask]), strict=True):
        assert_same(actual, expected)


def test_a_graph_prints_saves_and_loads_back(path, tmp_path):
    table = load_weights(path)["table"]
    small = table.quantize("q4_0")
    graph = graph_of(lambda tokens: table[tokens] + small[tokens] + table[tokens], TOKENS)
    assert str(graph).count('weights "table"') == 2
    graph.save(tmp_path / "saved.mlir")
    assert sorted(weight.shape for weight in load_weights(tmp_path / "saved.safetensors").values()) == [
        (1000, 36),
        (1000, 64),
    ]
    assert_same(*interpreted(tmp_path / "saved.mlir", TOKENS), *interpreted(graph, TOKENS))
    with pytest.raises(FusileError, match="holds other weights, which would be lost"):
        graph.save(tmp_path / "model.mlir")


@pytest.mark.cpu_only
@pytest.mark.parametrize("device", [CPU, Simulator])
def test_models_share_weights_cold_and_warm(path, device, work, cache_folder):
    session, weights = InferenceSession([device()]), load_weights(path)
    models = [session.load(layer(weights)), session.load(layer(load_weights(path), 3)), session.load(layer(weights))]
    assert work.count("compile_source") == 2 and work.count("pack") <= 1
    assert addresses(models[0]) == addresses(models[1]) == addresses(models[2])
    assert len(entries_with_table(cache_folder)) == 1
    held = [weakref.ref(each) for each in (*models[0]._artifact.constants, *models[0]._executable._constants)]
    del models[:2]
    check_layer(models[0])
    models.clear()
    gc.collect()
    assert not any(each() is not None for each in held)

    work.clear()
    models = [session.load(layer(weights, rows)) for rows in ("n", 3)]
    assert not work and addresses(models[0]) == addresses(models[1])
    check_layer(models[1])
    if device is CPU:
        assert addresses(models[0])[0] == weights["gain"].to_numpy().ctypes.data


@pytest.mark.cpu_only
def test_memory_is_one_packed_copy_and_goes_with_the_model(tmp_path):
    count, one = 12, np.ones((1024, 1024), DType.bfloat16.numpy)
    save_file({f"w{n}": one for n in range(count)}, path := tmp_path / "big.safetensors")
    weights, types = load_weights(path), [TensorType(DType.float32, [1, 1024])]
    graph = Graph("big", lambda x: [x @ weight.T for weight in weights.values()], types)  # noqa: F821
    assert resident_bytes(path) <= 2 << 20  # The header is read, and a system may map a huge page for it.
    InferenceSession().load(graph)
    model = InferenceSession().load(graph)
    assert [each.nbytes for each in model._artifact.constants] == [one.nbytes] * count
    assert resident_bytes(path) == 0
    assert_same(outputs(model, np.ones((1, 1024), np.float32))[-1], np.full((1, 1024), 1024, np.float32))
    before = anonymous_bytes()
    del model
    gc.collect()
    assert before - anonymous_bytes() > 0.9 * count * one.nbytes
    del graph, weights
    gc.collect()
    assert resident_bytes(path) is None


def test_intermediates_are_made_once_and_do_not_pile_up():
    one = np.ones((512, 512), np.float16)
    weights = [Weight.from_numpy(one * n) for n in range(12)]

    def forward():
        doubled = ops.constant(weights[1])
        for _ in range(40):  # Each step uses the one before twice.
            doubled = ops.maximum(doubled, doubled[::-1])[:8]
        return doubled, *((ops.astype(weight, DType.float32) + 1).T for weight in weights)

    FoldConstants().apply(None, module := import_source(Graph("folded", forward)).module)
    wanted = [op.data.data.contents for op in module.walk() if op.name == "graph.constant"]
    tracemalloc.start()
    results = loading.materialize(wanted)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sorted(result[0, 0] for result in results) == [1, *range(1, 13)]
    assert peak < len(weights) * one.size * 4 / 2  # Each weight has two intermediates of four bytes an element.


@pytest.mark.cpu_only
def test_a_changed_file_never_gives_stale_weights(path, tmp_path):
    session, old = InferenceSession(), load_weights(path)
    model, status = session.load(layer(old)), path.stat()
    changed = {**ARRAYS, "table": ARRAYS["table"].copy()}
    changed["table"][300, 7] += 100
    save_file(changed, other := tmp_path / "other.safetensors")
    with open(path, "r+b") as file:
        file.write(other.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(FusileError, match=r"model.safetensors has changed since it was opened"):
        session.load(layer(old))
    check_layer(session.load(layer(new := load_weights(path))), changed)
    check_layer(model)

    save_file(ARRAYS, other)
    path.chmod(0o400)
    assert_same(new["gain"].to_numpy(), ARRAYS["gain"])
    other.replace(path)
    assert_same(new["table"].to_numpy(), changed["table"])
    assert_same((newest := load_weights(path))["table"].to_numpy(), ARRAYS["table"])
    os.truncate(path, 100)
    with pytest.raises(FusileError, match="has changed since it was opened"):
        newest["gain"].to_numpy()


@pytest.mark.cpu_only
def test_a_lost_or_damaged_weight_in_the_cache_is_made_again(path, work, cache_folder):
    graph = layer(load_weights(path))
    InferenceSession().load(graph)
    (entry,) = entries_with_table(cache_folder)
    for spoil in (lambda: entry.write_bytes(bytes(entry.stat().st_size)), entry.unlink):
        spoil()
        work.clear()
        for _ in range(2):
            gc.collect()
            check_layer(InferenceSession().load(graph))
        assert work == ["compile_source", "pack"]


@pytest.mark.parametrize("kind", ["array", "transposed", "bfloat16", "q8_0", "subgraph"])
def test_tied_embeddings_are_stored_once(kind):
    weight = Weight.from_numpy(ARRAYS["table"].astype(DType.bfloat16.numpy if kind == "bfloat16" else np.float32))
    weight = weight.quantize(kind) if kind == "q8_0" else weight
    table = weight.to_numpy().astype(np.float32)

    def forward(tokens):
        w = ops.constant(table) if kind == "array" else ops.constant(table.T).T if kind == "transposed" else weight
        rows = w[tokens].astype(DType.float32)
        return rows, ops.subgraph(ops.matmul)(rows, w.T) if kind == "subgraph" else rows @ w.T

    model = load(graph_of(forward, TOKENS, shapes=[["n"]]))
    rows, logits = outputs(model, TOKENS)
    assert_same(rows, table[TOKENS])
    assert_same(logits, table[TOKENS] @ table.T, atol=0.5 if kind == "q8_0" else 1e-4)
    assert (
        sum(each.nbytes for each in model._artifact.constants)
        < 1.1 * weight._stored.size * weight._stored.dtype.itemsize
    )
    with pytest.raises(FusileError, match=r"1000 is out of range"):
        model.execute(np.array([1000]))


@pytest.mark.cpu_only
def test_an_export_has_tied_embeddings_once(path, tmp_path):
    table = load_weights(path)["table"]
    load(graph_of(lambda tokens: table[tokens] @ table.T, TOKENS)).export(
        tmp_path / "libtied.so", external_weights=True
    )
    assert (tmp_path / "libtied.weights").stat().st_size < 1.1 * ARRAYS["table"].nbytes
    exported = InferenceSession().load(tmp_path / "libtied.so")
    assert_same(*outputs(exported, TOKENS), ARRAYS["table"][TOKENS] @ ARRAYS["table"].T, atol=1e-4)


def test_the_manual_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/weights.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names := {})
    (_, table), (_, again) = addresses(names["prefill"]), addresses(names["decode"])
    assert table == again


def test_a_convolution_with_batch_norm_is_shared():
    filters, x = random_array((16, 4, 3, 3)), random_array((1, 4, 5, 5))
    weight, scale = Weight.from_numpy(filters), random_array((16, 1, 1), seed=1)
    graphs = [graph_of(lambda x: ops.conv(x, weight) * scale + 1, x, shapes=[[n, 4, 5, 5]]) for n in (1, "n")]
    first, second = map(load, graphs)
    assert addresses(first)[-1] == addresses(second)[-1]
    assert_same(*outputs(first, x), *interpreted(graphs[0], x), atol=1e-4)

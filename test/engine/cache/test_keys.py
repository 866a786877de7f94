"""What is unchanged hits, and whatever could change the model misses."""

import dataclasses
import linecache
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from xdsl.passes import ModulePass

import fusile
from fusile import BufferType, DType, FusileError, Graph, InferenceSession, Simulator, Tensor, TensorType, lang, ops
from fusile.engine import session, sources, starting
from fusile.engine.cache import versions
from fusile.frontend.onnx import files as onnx_files
from fusile.ir.digest import ir_digest
from fusile.passes import default_pipeline
from support import assert_same, graph_of, outputs

X = np.arange(40, dtype=np.float32)
pytestmark = pytest.mark.cpu_only


def load(source, **options):
    return InferenceSession(num_threads=2).load(source, **options)


def result(source, **options):
    return outputs(load(source, **options), X)[0]


def adding(weights):
    return graph_of(lambda x: x + ops.constant(weights), X)


def onnx_model(body, weights=X):
    imports = '["" : 18, "my" : 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 8, opset_import: {imports}> g (float[n] x) => (float[m] y) {{{body}}}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def test_a_hit_is_the_same_model(compiles):
    def forward(x, total, half):
        total[...] = total[...] + ops.sum(x)
        return x @ ops.constant(np.eye(40, dtype=np.float32) * 2), half * ops.constant(X.astype(DType.bfloat16.numpy))

    types = [TensorType(DType.float32, ["n", 40], "é"), BufferType(DType.float32, []), TensorType(DType.bfloat16, [])]
    graph = Graph("g", forward, types)
    first, second = load(graph), load(graph)
    assert len(compiles) == 1
    for name in ("input_names", "output_names", "kernels"):
        assert getattr(first, name) == getattr(second, name)
    assert first.explain() == second.explain()
    assert repr(first._artifact) == repr(second._artifact)
    total = Tensor.from_numpy(np.ones((), np.float32))
    doubled, halved = outputs(second, X[None], total, np.array(0.5, DType.bfloat16.numpy))
    assert_same(doubled, 2 * X[None])
    assert_same(halved, (X / 2).astype(DType.bfloat16.numpy))
    assert total.to_numpy() == 781


def test_a_gpu_has_its_own_entries(compiles):
    for device in (fusile.CPU(), Simulator(), Simulator()):
        assert_same(*outputs(InferenceSession([device]).load(adding(X)), X), 2 * X)
    assert [target.is_gpu for target in compiles] == [False, True]


def test_weights_count(compiles):
    for last in (1, 2, 1):
        weights = np.append(X[1:], np.float32(last))
        assert_same(result(adding(weights)), X + weights)
        assert_same(result(onnx_model("y = Add(x, w)", weights)), X + weights)
    assert len(compiles) == 4


def test_the_digest_tells_apart_what_prints_or_compares_alike():
    def digest(forward):
        return ir_digest([sources.import_source(graph_of(forward, X)).module])

    nans = np.array([0x7FC00000, 0x7FC00001, 0xFFC00000], np.uint32).view(np.float32)
    found = [digest(lambda x, value=value: x * value) for value in (0.0, -0.0, *nans, *nans[:, None], 0.0)]
    assert found[0] == found[-1] and len(set(found)) == len(found) - 1
    on_one_line = digest(lambda x: -x)
    assert on_one_line != digest(lambda x: -x)


def test_the_settings_count(tmp_path, compiles, monkeypatch):
    onnx.save(onnx_model("y = Neg(x)"), path := tmp_path / "m.onnx")
    host = starting.host_target()
    for _ in range(2):
        assert load(path).execute(X[:3])[0].shape == (3,)
        for size in (40, 39):
            with pytest.raises(FusileError, match=str(size)):
                load(path, input_shapes={"x": (size,)}).execute(X[:3])
        load(path, checked=True)
        load(path, pipeline=(step for step in default_pipeline() if step.name != "cse"))
        load(path, pipeline=default_pipeline())
        InferenceSession(num_threads=3).load(path)
        for change in ({"l2_bytes": host.l2_bytes // 2}, {"features": host.features - {max(host.features)}}):
            with monkeypatch.context() as patch:
                patch.setattr(session, "target_of", lambda _, change=change: dataclasses.replace(host, **change))
                load(path)
        assert len(compiles) == 9
    with pytest.raises(FusileError, match="must be a tuple of sizes"):
        load(path, input_shapes={"x": (40.0,)})


def test_a_users_pass_always_runs(compiles):
    runs = []

    class Counting(ModulePass):
        name = "cse"

        def apply(self, ctx, op):
            runs.append(op)

    for _ in range(2):
        load(adding(X), pipeline=default_pipeline().insert_before("form-fusions", Counting()))
    assert len(runs) == len(compiles) == 2


def save_whole(folder, weights):
    onnx.save(onnx_model("y = Add(x, w)", weights), folder / "m.onnx")
    return folder / "m.onnx"


def save_with_external_data(folder, weights):
    (folder / "w.bin").unlink(missing_ok=True)
    options = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(onnx_model("y = Add(x, w)", weights), folder / "m.onnx", **options)
    return folder / "m.onnx"


def save_ir(folder, weights):
    graph_of(lambda x: x + ops.constant(np.tile(weights, 10))[:40], X).save(folder / "m.mlir")
    return folder / "m.mlir"


@pytest.mark.parametrize("save", [save_whole, save_with_external_data, save_ir])
def test_every_file_of_a_model_counts(tmp_path, compiles, save):
    for weights in (X, -X, X):
        path = save(tmp_path, weights)
        for file in tmp_path.iterdir():
            os.utime(file, (0, 0))
        assert_same(result(path), X + weights)
    assert len(compiles) == 2
    side_files = [file for file in tmp_path.iterdir() if file != path]
    assert len(side_files) == (save is not save_whole)
    (side_files or [path])[0].unlink()
    with pytest.raises(FusileError):
        load(path)


@pytest.mark.parametrize("save", [save_whole, save_with_external_data])
def test_a_file_that_changes_during_its_import_is_not_kept(tmp_path, monkeypatch, save):
    path, import_model = save(tmp_path, X), onnx_files.import_model
    with monkeypatch.context() as patch:
        patch.setattr(onnx_files, "import_model", lambda *given: (save(tmp_path, -X), import_model(*given))[1])
        load(path)
    assert_same(result(path), X - X)
    assert_same(result(save(tmp_path, X)), X + X)


def test_a_hit_on_a_file_needs_no_compiler(tmp_path):
    load(path := save_with_external_data(tmp_path, X))
    starting.thread_pool_object()
    np.save(x := tmp_path / "x.npy", X)
    script = f"""
import os, sys, numpy, fusile, fusile.tools.cli
os.sched_getaffinity = lambda process: range(2)
fusile.tools.cli.main(["run", {str(path)!r}, "--input", "x={x}", "-o", {str(tmp_path / "y.npz")!r}])
print(fusile.InferenceSession(num_threads=2).load({str(path)!r}).execute(numpy.ones(40, "f"))[0].to_numpy().sum())
print([name for name in ("xdsl", "onnx", "ml_dtypes", "fusile.codegen.thread_pool") if name in sys.modules])
"""
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("820.0\n[]\n", "")
    assert_same(np.load(tmp_path / "y.npz")["y"], 2 * X)


def test_an_op_is_keyed_by_its_trace_and_traced_once(compiles, capsys):
    state = {}

    def helper(value):
        return value * state["factor"]

    @lang.op("cached_scale", shape=lambda x: x)
    def scale(out: lang.Output, x: lang.Input):
        print("traced")
        lang.foreach(out, lambda index: helper(x[index]))

    graph = graph_of(scale, X)
    for state["factor"] in (2.0, 3.0, 2.0):
        assert_same(result(graph), X * state["factor"])
    assert (len(compiles), capsys.readouterr().out) == (2, "traced\n" * 3)
    state.clear()
    with pytest.raises(FusileError, match="KeyError: 'factor'"):
        load(graph)


def define_shift(amount, shape=lambda x: x):
    @lang.op("CachedShift", shape=shape)
    def shift(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: x[index] + amount)

    return shift


def test_a_file_gets_the_op_that_its_name_now_means(tmp_path, compiles):
    onnx.save(onnx_model("y = my.CachedShift(x)"), tmp_path / "m.onnx")
    graph_of(define_shift(0.0), X).save(tmp_path / "m.mlir")
    for amount in (1.0, 2.0, 1.0):
        define_shift(amount)
        for name in ("m.onnx", "m.mlir"):
            assert_same(result(tmp_path / name), X + amount)
    assert len(compiles) == 4


def test_an_op_that_only_decides_a_shape_counts(tmp_path):
    onnx.save(onnx_model("t = my.CachedShift(x) s = Shape(t) y = Cast<to=1>(s)"), tmp_path / "m.onnx")
    for size in (3, 4):
        define_shift(0.0, lambda x, size=size: TensorType(x.dtype, [size]))
        assert result(tmp_path / "m.onnx").tolist() == [size]


def test_a_message_quotes_the_line_as_it_is_now(tmp_path):
    onnx.save(onnx_model("y = my.CachedStray(x)"), tmp_path / "m.onnx")
    for remark in ("one", "another"):
        (tmp_path / "stray.py").write_text(f"""
from fusile import lang
@lang.op("CachedStray", shape=lambda x: x)
def stray(out: lang.Output, x: lang.Input):
    lang.foreach(out, lambda index: x[index[0] + 1])  # {remark}
""")
        linecache.checkcache()
        with pytest.raises(FusileError, match=f"# {remark}"):
            result(tmp_path / "m.onnx", custom_ops_path=tmp_path / "stray.py", checked=True)


def test_the_compilers_source_and_its_packages_count(tmp_path, monkeypatch):
    for folder in versions._FOLDERS:
        shutil.copytree(Path(versions._ROOT, folder), tmp_path / folder, ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(versions, "_ROOT", str(tmp_path))
    monkeypatch.setattr(versions, "_package_records", versions._package_records.__wrapped__)
    monkeypatch.syspath_prepend(tmp_path)

    def in_a_new_process():
        monkeypatch.setattr(fusile.base, "IMPORTED_AT", time.time_ns())
        return versions.compiler_digest.__wrapped__()

    digests = [in_a_new_process()]
    assert in_a_new_process() == digests[0]
    assert {os.path.basename(path).partition("-")[0] for path in versions._package_records()} == {*versions._PACKAGES}
    for package in ("xdsl", "llvmlite"):
        (tmp_path / f"{package}-99.0.dist-info").mkdir()
        digests.append(in_a_new_process())
    time.sleep(0.02)  # Files' times come from a coarser clock.
    with (tmp_path / "passes/kernel/math/power.py").open("a") as file:
        file.write("\n")
    assert versions.compiler_digest.__wrapped__() is None  # This process may have imported either version.
    digests.append(in_a_new_process())
    assert None not in digests and len(set(digests)) == 4


def test_a_process_whose_compiler_was_edited_keeps_nothing(cache_folder, monkeypatch):
    assert versions.compiler_digest() is not None
    monkeypatch.setattr(fusile.base, "IMPORTED_AT", 0)
    assert_same(result(adding(X)), 2 * X)
    assert not cache_folder.exists()

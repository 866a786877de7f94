"""`session.load` of an exported library."""

import gc
import os
import platform
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from exporting import check_net, execute_net, net_inputs, output_of

from fusile import DType, FusileError, Graph, InferenceSession, Simulator, Tensor, TensorType, ops
from fusile.base.exported import FORMAT_WITHOUT_DATA_SIZES
from support import assert_same, outputs

RELEASED = Path(__file__).with_name("released")


def load(path, **options):
    return InferenceSession(num_threads=2).load(path, **options)


def test_it_is_the_model_that_was_exported(jit, linked):
    model = load(linked / "libnet.so")
    for ask in (repr, lambda x: x.kernels, lambda x: x.explain()):
        assert ask(model) == ask(jit)
    with ThreadPoolExecutor(8) as threads:
        for rows, results in enumerate(threads.map(lambda n: execute_net(model, 37 * n), range(24))):
            check_net(results, 37 * rows)
    x, ids, calls = net_inputs(3)
    with pytest.raises(FusileError, match="input 'x' must be float32, but it is float64"):
        model.execute(x.astype(float), ids, Tensor.from_numpy(calls))
    with pytest.raises(FusileError, match="index 17 is out of range"):
        model.execute(x, np.array([17]), Tensor.from_numpy(calls))
    with pytest.raises(FusileError, match="copy that file"):
        model.export(linked / "libagain.so")


def test_it_imports_no_compiler_and_works_in_a_forked_child(linked):
    code = """if True:
        import os, sys, numpy as np, fusile
        model = fusile.InferenceSession(num_threads=2).load("libnet.so")
        inputs = np.ones((600, 16), "f"), np.array([3]), fusile.Tensor.from_numpy(np.zeros(4, "i"))
        y, picked = (each.to_numpy() for each in model.execute(*inputs))
        if not os.fork():
            same = (model.execute(*inputs)[0].to_numpy() == y).all()
            del model
            os._exit(not same)
        print(picked, os.wait()[1], {"xdsl", "onnx"} & set(sys.modules))"""
    assert output_of(sys.executable, "-c", code, cwd=linked) == "[9] 0 set()\n"


def test_a_dropped_model_leaves_nothing_behind(linked):
    gc.collect()
    before = set(os.listdir("/proc/self/fd"))
    for _ in range(5):
        execute_net(load(linked / "libnet.so"), 600)
    assert set(os.listdir("/proc/self/fd")) <= before and "memfd:libnet.so" not in Path("/proc/self/maps").read_text()


def test_a_new_file_at_the_same_path_is_seen_and_the_old_model_goes_on(linked, tmp_path):
    path, models = tmp_path / "libnet.so", {}
    for factor in (2, 3):
        weights = np.full(200, factor, ml_dtypes.bfloat16)
        graph = Graph("scale", lambda x, w=weights: x * ops.constant(w), [TensorType(DType.bfloat16, [])])
        load(graph).export(path, external_weights=True)
        models[factor] = load(path)
        (tmp_path / "libnet.weights").rename(tmp_path / f"{factor}")
    shutil.copyfile(linked / "libnet.so", path)  # In place, unlike an export.
    check_net(execute_net(load(path), 3), 3)
    for factor, model in models.items():
        model._idle.clear()  # As when another thread has the handle.
        assert_same(*outputs(model, np.array(5, ml_dtypes.bfloat16)), np.full(200, 5 * factor, ml_dtypes.bfloat16))


def test_files_that_cannot_be_loaded(linked, tmp_path):
    good, path = (linked / "libnet.so").read_bytes(), tmp_path / "libbad.so"
    other_machine = b"\xb7" if platform.machine() == "x86_64" else b"\x3e"
    for content, message in [
        (b"", "not a 64-bit shared library"),
        (b"INPUT(libc.so.6)", "not a 64-bit shared library"),
        *((good[:size], "cut short") for size in (10, 100, len(good) // 2, len(good) - 1)),
        (good.replace(b".fusile.description", b".others.description"), "not one that Fusile exported"),
        (good[:18] + other_machine + good[19:], f"but this machine is {platform.machine()}"),
        (
            good.replace(f'"format": {FORMAT_WITHOUT_DATA_SIZES}'.encode(), b'"format": 9'),
            "version 9, .* upgrade Fusile",
        ),
        (good.replace(b'"inputs"', b'"inputs '), "its description is damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(FusileError, match=f"cannot load .*libbad.so: .*{message}"):
            load(path)
    with pytest.raises(FusileError, match="there is no such file"):
        load(tmp_path / "libnone.so")
    with pytest.raises(FusileError, match=r"runs on CPU\(\), not on Simulator"):
        InferenceSession([Simulator()]).load(linked / "libnet.so")
    with pytest.raises(FusileError, match="is compiled already"):
        load(linked / "libnet.so", input_shapes={"x": (1, 16)})


@pytest.mark.parametrize("name", ["v1.mlir", "libv1.so", "libv1_external.so"])
def test_what_earlier_releases_exported(name):
    if name.endswith(".so") and platform.machine() != "x86_64":
        with pytest.raises(FusileError, match="it is for x86_64"):
            load(RELEASED / name)
        return
    model, x, total = load(RELEASED / name), np.arange(15, dtype=np.float32).reshape(5, 3), np.ones(2, np.float32)
    assert (model.input_names, model.output_names) == (["x", "bias", "total"], ["y"])
    assert "matmul" in model.explain() and "matmul" in str(model.kernels)
    product = x @ np.array([[1, 2], [-3, 4], [5, 6]], np.float32)
    given = {"x": x, "total": Tensor.from_numpy(total)}
    assert_same(*outputs(model, given), product + np.float32([10, 20]))
    assert_same(*outputs(model, given | {"bias": np.float32([1, 2])}), product + np.float32([1, 2]))
    assert_same(total, np.float32([12, 23]))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the released library is for x86-64")
def test_c_leaves_out_an_input_with_a_default_and_python_names_bad_weights(tmp_path):
    (tmp_path / "main.c").write_text("""
        #include "v1.h"
        int main(void) {
            float x[] = {1, 0, 0}, total[2] = {0}, y[2];
            fusile_tensor in[] = {{x, FUSILE_FLOAT32, 2, {1, 3}}, {0}, {total, FUSILE_FLOAT32, 1, {2}}}, out = {y};
            v1_model *m;
            return v1_create(&m, NULL) || v1_output_shapes(m, in, &out) || v1_run(m, in, &out) || y[1] != 22;
        }""")
    output_of("cc", f"-I{RELEASED}", "main.c", RELEASED / "libv1.so", cwd=tmp_path)
    output_of("./a.out", cwd=tmp_path)
    library = shutil.copy(RELEASED / "libv1_external.so", tmp_path)
    with pytest.raises(FusileError, match=r"cannot open the weights file .*libv1_external\.weights: No such file"):
        load(library)
    (tmp_path / "libv1_external.weights").write_bytes((RELEASED / "libv1_external.weights").read_bytes()[:-1])
    with pytest.raises(FusileError, match=r"libv1_external\.weights is cut short"):
        load(library)

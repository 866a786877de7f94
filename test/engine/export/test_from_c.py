"""Exported libraries, called by C programs."""

import platform
import re
import shutil
import subprocess

import numpy as np
import pytest
from exporting import STRICT, build, check_net, execute_net, net, net_inputs, output_of, run_from_c, tool
from huggingface_hub import hf_hub_download

from fusile import DType, FusileError, Graph, InferenceSession, TensorType, ops
from fusile.base.target import NAMED_TARGETS, baseline_of
from fusile.codegen.export import features
from fusile.codegen.machine import host_target
from fusile.engine.export import export, plan_export
from fusile.engine.loading import build_artifact
from fusile.engine.sources import import_source
from support import outputs

SCENARIOS = ["bad_options", "bad_arguments", "threads", "forked", "two_libraries_and_dlclose", "no_memory"]
DOUBLE = Graph("double", lambda x: x * 2, [TensorType(DType.float32, ["n"])])


def export_for(target, graph, path, prefix=None, **options):
    export(build_artifact(import_source(graph), target, 2), plan_export(path, target, prefix), **options)


def scenarios_in(folder, target):
    (folder / "other").mkdir()
    export_for(target, DOUBLE, folder / "other/libother.so", "net")
    shutil.move(folder / "other/libother.so", folder)
    return build("scenarios.c", folder)


@pytest.mark.parametrize("rows", [0, 1, 7, 600])
def test_c_gets_the_bits_of_the_jit(jit, linked, rows):
    results = run_from_c([linked / "run"], net_inputs(rows))
    check_net(results, rows)
    assert [x.tobytes() for x in results] == [x.tobytes() for x in execute_net(jit, rows)]


def test_errors_threads_forks_and_unloading(linked, tmp_path):
    shutil.copytree(linked, tmp_path, dirs_exist_ok=True)
    assert output_of(scenarios_in(tmp_path, host_target()), *SCENARIOS, cwd=tmp_path).split() == SCENARIOS


def test_it_needs_only_the_c_library_and_shows_only_its_own_names(linked):
    defined = output_of("nm", "--dynamic", "--defined-only", "--format=just-symbols", linked / "libnet.so").split()
    assert defined == [f"net_{x}" for x in ("create", "description", "destroy", "last_error", "output_shapes", "run")]
    layout = output_of("readelf", "--dynamic", "--program-headers", "--wide", linked / "libnet.so")
    needed = re.findall(r"Shared library: \[(\w+)", layout)
    assert "libc" in needed and set(needed) <= {"libc", "libm", "libdl", "libpthread"}
    assert re.search(r"GNU_STACK .* RW  ", layout) and "TEXTREL" not in layout


def test_headers_with_any_names_compile_together_as_c_and_cxx(linked, tmp_path):
    names = ["count", "a.b", "a/b", "*/ no /*", "??/", "é\n", "7"]
    odd = Graph("odd", lambda *xs: sum(xs[1:], xs[0]), [TensorType(DType.int8, ["rows"], name) for name in names])
    InferenceSession().load(odd).export(tmp_path / "lib3d-net.so")
    assert "/* a.b: int8[rows] */" in (tmp_path / "_3d_net.h").read_text()
    assert "#define NET_INPUT_CALLS 2 /* calls: int32[4]; updated in place */" in (linked / "net.h").read_text()
    (tmp_path / "both.c").write_text(
        '#include "net.h"\n#include "_3d_net.h"\n#include "net.h"\n'
        "int main(void) { net_destroy(NULL); _3d_net_destroy(NULL); return _3D_NET_INPUT_COUNT != 7; }\n"
    )
    libraries = [linked / "libnet.so", tmp_path / "lib3d-net.so"]
    output_of("cc", "-std=c99", *STRICT, f"-I{linked}", "both.c", *libraries, cwd=tmp_path)
    output_of("./a.out", cwd=tmp_path)
    output_of(tool("c++", "g++"), "-std=c++11", *STRICT, f"-I{linked}", "both.c", *libraries, cwd=tmp_path)


def test_weights_beside_a_link_are_found_and_a_strangers_are_not_replaced(jit, tmp_path):
    (tmp_path / "libnet.weights").write_text("another tool's")
    with pytest.raises(FusileError, match="not a Fusile weights file; move it"):
        jit.export(tmp_path / "libnet.so", external_weights=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["another tool's"]
    (tmp_path / "libnet.weights").unlink()
    jit.export(tmp_path / "libnet.so", external_weights=True)
    (store := tmp_path / "store").mkdir()
    for number, name in enumerate(("libnet.so", "libnet.weights")):
        (tmp_path / name).symlink_to((tmp_path / name).rename(store / str(number)))
    check_net(run_from_c([build("run.c", tmp_path)], net_inputs(3)), 3)
    check_net(execute_net(InferenceSession().load(tmp_path / "libnet.so"), 3), 3)


def test_weights_in_a_file_of_their_own(jit, tmp_path):
    jit.export(tmp_path / "libnet.so", external_weights=True)
    program, weights, elsewhere = build("run.c", tmp_path), tmp_path / "libnet.weights", tmp_path / "moved"
    check_net(run_from_c([program], net_inputs(9)), 9)
    right = weights.read_bytes()
    weights.rename(elsewhere)
    check_net(run_from_c([program, elsewhere], net_inputs(9)), 9)

    def complaint():
        finished = subprocess.run([program], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert finished.returncode == 1 and "libnet.weights" in finished.stderr
        return finished.stderr

    assert "No such file" in complaint()
    for content, message in [
        (b"", "not a Fusile weights file"),
        (b"x" + right[1:], "not a Fusile weights file"),
        (right[:8] + b"\2" + right[9:], "has format version 2"),
        (right[:30] + bytes([right[30] ^ 1]) + right[31:], "does not match this library"),
        (right[:-1], "cut short"),
    ]:
        weights.write_bytes(content)
        assert message in complaint()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the features are those of x86")
def test_the_check_finds_the_features_that_llvm_finds(jit, tmp_path, monkeypatch):
    monkeypatch.setitem(features._IMPLIED, host_target().cpu, {each.name for each in features._X86})
    jit.export(tmp_path / "libnet.so")
    finished = subprocess.run([build("run.c", tmp_path)], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    found = re.match(r"this CPU lacks (.*), which the library needs", finished.stderr)
    lacking = found[1].split(", ") if found else []
    assert lacking == [each.name for each in features._X86 if each.name not in host_target().features]
    assert {each.name for each in features._X86} <= host_target().features | host_target().missing


@pytest.mark.long
@pytest.mark.parametrize(
    ("target", "cpu", "lacking"),
    [
        ("aarch64", "cortex-a53", None),
        ("x86-64", "qemu64", None),
        ("x86-64-v3", "Haswell", None),
        ("x86-64-v3", "qemu64", "avx2"),
        ("x86-64-v4", "Haswell", "avx512f"),
    ],
)
def test_targets_under_qemu(target, cpu, lacking, tmp_path, monkeypatch):
    machine = "aarch64" if target == "aarch64" else "x86_64"
    compiler = tool(f"{machine}-linux-gnu-gcc", f"gcc-{machine.replace('_', '-')}-linux-gnu")
    monkeypatch.setenv("CC", compiler)
    export_for(NAMED_TARGETS[target], net(), tmp_path / "libnet.so")
    libraries = [] if machine == platform.machine() else ["-L", f"/usr/{machine}-linux-gnu"]
    command = [
        tool(f"qemu-{machine}", "qemu-user"),
        *libraries,
        "-cpu",
        cpu,
        build("run.c", tmp_path, compiler=compiler),
    ]
    if lacking is None:
        return check_net(run_from_c(command, net_inputs(600)), 600)
    with pytest.raises(AssertionError, match=rf"(?s)status 1: .*this CPU lacks .*{lacking}.* compiled for {target}"):
        run_from_c(command, net_inputs(1))


@pytest.mark.long
def test_valgrind_finds_no_error_and_no_leak(tmp_path):
    # Its own CPU has AVX2, but not all that this machine's may have.
    target = NAMED_TARGETS["x86-64-v3"] if "avx2" in host_target().features else baseline_of(host_target())
    checks = ["--quiet", "--error-exitcode=9", "--leak-check=full", "--fair-sched=yes"]
    valgrind = [tool("valgrind", "valgrind"), *checks]
    export_for(target, net(), tmp_path / "libnet.so")
    assert output_of(*valgrind, scenarios_in(tmp_path, target), *SCENARIOS[:-1], cwd=tmp_path).split() == SCENARIOS[:-1]
    export_for(target, net(), tmp_path / "libnet.so", external_weights=True)
    command = [*valgrind, "--errors-for-leak-kinds=all", build("run.c", tmp_path)]
    check_net(run_from_c(command, net_inputs(131)), 131)


@pytest.mark.long
def test_minilm_from_c_has_the_bits_of_the_jit(tmp_path):
    model = InferenceSession().load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    model.export(tmp_path / "libnet.so")
    program, rng = build("run.c", tmp_path), np.random.default_rng(0)
    for shape in [(1, 1), (1, 16), (3, 37), (1, 128), (2, 512)]:
        inputs = [rng.integers(0, 30522, shape), np.ones(shape, np.int64), rng.integers(0, 2, shape)]
        (ours,), (expected,) = run_from_c([program], inputs), outputs(model, *inputs)
        assert ours.shape == (*shape, 384) and ours.tobytes() == expected.tobytes()


@pytest.mark.long
def test_weights_past_2_gib_go_to_a_file_by_themselves(tmp_path):
    big, small = np.arange(2**28 + 2**24, dtype=np.int64), np.arange(1000, dtype=np.int64) * 3

    def forward(ids):
        return ops.take(ops.constant(big), ids, axis=0), ops.take(ops.constant(small), ids % 1000, axis=0)

    InferenceSession().load(Graph("big", forward, [TensorType(DType.int64, ["n"])])).export(tmp_path / "libnet.so")
    assert (tmp_path / "libnet.weights").stat().st_size > 2**31 and (tmp_path / "libnet.so").stat().st_size < 2**20
    ids = np.array([0, 2**28 - 1, 2**28 + 1, big.size - 1])
    from_c = run_from_c([build("run.c", tmp_path)], [ids])
    for results in (from_c, outputs(InferenceSession().load(tmp_path / "libnet.so"), ids)):
        assert [each.tolist() for each in results] == [ids.tolist(), (ids % 1000 * 3).tolist()]
    (tmp_path / "libnet.weights").unlink()

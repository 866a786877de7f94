import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np
import onnx
import pytest
import safetensors.numpy

from fusile import DType, __version__
from fusile.base.target import NAMED_TARGETS
from fusile.tools import cli
from support import assert_same, random_array

HEADER = '<ir_version: 10, opset_import: ["": 18]>\n'
NET = (
    HEADER + "net (float[n,3] x) => (float[n,2] y) <float[3,2] w = {1, 2, -3, 4, 5, 6}> {p = MatMul(x, w) y = Relu(p)}"
)
X = np.arange(6, dtype=np.float32).reshape(2, 3)
Y = np.maximum(X @ np.array([[1, 2], [-3, 4], [5, 6]], np.float32), 0)

SCRIPT = """
import argparse
import numpy as np
from fusile import DType, Graph, TensorType, ops

argparse.ArgumentParser().parse_args()
weights = np.arange(300, dtype=np.float32).reshape(3, 100)
def make():
    return Graph("wide", lambda x: x @ ops.constant(weights), [TensorType(DType.float32, ["n", 3], "x")])
graph = make()
"""
OPS = """
from fusile import lang

@lang.op("TripledByCliTest", shape=lambda x: x)
def tripled(out: lang.Output, x: lang.Input) -> None:
    lang.foreach(out, lambda index: x[index] * 3)
"""


@pytest.fixture
def fusile(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder of samples, checks its status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("net.onnxtxt").write_text(NET)
    Path("script.py").write_text(SCRIPT)
    np.save("x.npy", X)

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["fusile", *shlex.split(line)])
        try:
            actual = cli.main()
        except SystemExit as error:
            actual = error.code
        out, err = capsys.readouterr()
        assert actual == status, err
        assert not (out if status else err)
        return err if status else out

    return run


def test_run_prints_the_outputs(fusile):
    assert fusile("run net.onnxtxt --input x=x.npy") == f"y: float32[2, 2]\n{Y}\n"


@pytest.mark.parametrize("x", [X, np.asfortranarray(X), X.astype(">f4")], ids=["plain", "fortran", "big-endian"])
def test_run_saves_the_outputs(fusile, x):
    onnx.save(onnx.parser.parse_model(NET), "net.onnx")
    np.save("x.npy", x)
    assert fusile("run net.onnx --input x=x.npy -o out.npz --device cpu") == ""
    assert_same(np.load("out.npz")["y"], Y)


def test_run_takes_odd_names_scalars_and_bfloat16(fusile):
    text = 'g (bfloat16 "in:0") => (bfloat16 file, float "a/b") {file = Neg("in:0") "a/b" = Cast<to=1>("in:0")}'
    Path("odd.onnxtxt").write_text(HEADER + text)
    np.save("half.npy", np.array(1.5, DType.bfloat16.numpy))
    fusile("run odd.onnxtxt --input in:0=half.npy --shape in:0= -o out.npz")
    saved = np.load("out.npz")
    assert_same(saved["file"].view(DType.bfloat16.numpy), np.array(-1.5, DType.bfloat16.numpy))
    assert_same(saved["a/b"], np.float32(1.5))


def test_run_takes_a_buffer(fusile):
    Path("state.py").write_text(
        "from fusile import BufferType, DType, Graph\n"
        "with Graph('g', input_types=[BufferType(DType.float32, [2, 3], 'x')]) as graph:\n"
        "    graph.inputs[0][0] = 7\n"
        "    graph.output(graph.inputs[0], names=['y'])\n"
    )
    np.save("x.npy", np.asfortranarray(X))
    fusile("run state.py:graph --input x=x.npy -o out.npz")
    assert_same(np.load("out.npz")["y"], np.array([[7, 7, 7], [3, 4, 5]], np.float32))
    assert_same(np.load("x.npy"), X)


def test_ir_is_the_graph_before_any_pass_and_shape_pins_it(fusile):
    text = fusile("compile net.onnxtxt --emit ir")
    assert "graph.matmul" in text and "[n, 3]" in text and "graph.fusion" not in text
    fusile("compile net.onnxtxt --emit ir -o net.mlir")
    assert Path("net.mlir").read_text() == text
    for model in ("net.onnxtxt", "net.mlir"):
        assert fusile(f"compile {model} --emit ir --shape x=5x3") == text.replace("[n, ", "[5, ")


def test_ir_with_large_constants_runs_again(fusile):
    fusile("compile script.py:graph --emit ir -o wide.mlir")
    fusile("run wide.mlir --input x=x.npy -o out.npz")
    assert_same(np.load("out.npz")["output0"], X @ np.arange(300, dtype=np.float32).reshape(3, 100))
    Path("wide.safetensors").unlink()
    assert ".safetensors" in fusile("run wide.mlir --input x=x.npy", 1)


def test_ir_never_replaces_a_checkpoint_of_the_same_name(fusile):
    safetensors.numpy.save_file({"mine": X}, "wide.safetensors")
    assert "wide.safetensors" in fusile("compile script.py:graph --emit ir -o wide.mlir", 1)
    assert_same(safetensors.numpy.load_file("wide.safetensors")["mine"], X)


def test_an_imported_models_defaults_and_checks_survive_as_ir(fusile):
    model = onnx.parser.parse_model(HEADER + "g (float[n] x, float[200] b) => (float[200] y) {y = Add(x, b)}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(bias := random_array(200), "b"))
    onnx.save(model, "add.onnx")
    fusile("compile add.onnx --emit ir -o add.mlir")
    np.save("x.npy", np.ones(1, np.float32))
    fusile("run add.mlir --input x=x.npy -o out.npz")
    assert_same(np.load("out.npz")["y"], bias + 1)
    np.save("x.npy", np.ones(2, np.float32))
    assert "do not broadcast" in fusile("run add.mlir --input x=x.npy", 1)


INSTRUCTIONS = {"x86-64": "mulps", "x86-64-v3": "%ymm", "x86-64-v4": "%zmm", "aarch64": "fmla"}


@pytest.mark.parametrize("target", INSTRUCTIONS)
def test_assembly_uses_the_targets_vectors(fusile, target):
    assert INSTRUCTIONS[target] in fusile(f"compile script.py:graph --emit asm --target {target}")


@pytest.mark.parametrize("target", ["host", *NAMED_TARGETS])
def test_llvm_ir_parses_back(fusile, target):
    Path("neg.onnxtxt").write_text(HEADER + "g (float[n] x) => (float[n] y) {y = Neg(x)}")
    fusile(f"compile neg.onnxtxt --emit llvm --target {target} -o neg.ll")
    module = llvm.parse_assembly(Path("neg.ll").read_text())
    module.verify()
    triple = NAMED_TARGETS[target].triple if target in NAMED_TARGETS else llvm.get_process_triple()
    assert module.triple == triple


def test_explain_names_the_nodes_in_each_kernel(fusile):
    assert "MatMul 'p', Relu 'y'" in fusile("explain net.onnxtxt --shape x=1x3")


def test_explain_takes_a_target(fusile):
    narrow, wide = (fusile(f"explain script.py:graph --target {target}") for target in ("x86-64", "x86-64-v4"))
    assert "float32[3, 100] as " in narrow
    assert narrow.partition("Layouts")[2].splitlines()[1] != wide.partition("Layouts")[2].splitlines()[1]


def test_explain_writes_a_page_and_a_failure_leaves_it_whole(fusile):
    assert fusile("explain net.onnxtxt --html net.html --target aarch64") == ""
    page = Path("net.html").read_text(encoding="utf-8")
    assert page.startswith("<!DOCTYPE html>") and "fmla" in page
    fusile("explain net.onnxtxt --html net.html --shape x=1x4", 1)
    assert Path("net.html").read_text(encoding="utf-8") == page


def test_no_output_replaces_the_weights_or_the_ops(fusile):
    fusile("compile script.py:graph --emit ir -o wide.mlir")
    Path("ops").mkdir()
    Path("ops/__init__.py").write_text("")
    for path in ("wide.safetensors", "ops/__init__.py"):
        assert f"--html would overwrite {path}" in fusile(f"explain wide.mlir --custom-ops ops --html {path}", 1)


def test_checked_finds_a_load_out_of_bounds(fusile):
    source = OPS.replace("Tripled", "Shifted").replace("x[index] * 3", "x[index[0], index[1] + 1]")
    Path("shifted.py").write_text(source)
    Path("own.onnxtxt").write_text(HEADER + "g (float[n,3] x) => (float[n,3] y) {y = my.ShiftedByCliTest(x)}")
    assert "shifted.py:6" in fusile("run own.onnxtxt --custom-ops shifted.py --input x=x.npy --checked", 1)
    assert fusile("run net.onnxtxt --input x=x.npy --checked") == f"y: float32[2, 2]\n{Y}\n"


def test_run_prints_no_terminal_escape_from_a_name(fusile):
    model = onnx.parser.parse_model(NET)
    model.graph.node[-1].output[0] = model.graph.output[0].name = "\x1b[2J"
    onnx.save(model, "net.onnx")
    assert fusile("run net.onnx --input x=x.npy").startswith("\\x1b[2J: float32")


def test_custom_ops_serve_onnx_and_ir(fusile):
    Path("own.onnxtxt").write_text(HEADER + "g (float[n,3] x) => (float[n,3] y) {y = my.TripledByCliTest(x)}")
    Path("ops").mkdir()
    Path("ops/__init__.py").write_text(OPS)
    assert "--custom-ops" in fusile("run own.onnxtxt --input x=x.npy", 1)
    fusile("compile own.onnxtxt --custom-ops ops --emit ir -o own.mlir")
    for model in ("own.onnxtxt", "own.mlir"):
        fusile(f"run {model} --custom-ops ops/__init__.py --input x=x.npy -o {model}.npz")
        assert_same(np.load(f"{model}.npz")["y"], X * 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run net.onnxtxt", "missing input 'x'"),
        ("run net.onnxtxt --input z=x.npy", "no input 'z'"),
        ("run net.onnxtxt --input x=double.npy", "input 'x' must be float32, but it is float64"),
        ("run net.onnxtxt --input x=x.npy --shape x=1x3", "input 'x' must have shape [1, 3]"),
        ("run net.onnxtxt --input x=x.npy --input x=x.npy", "--input gives 'x' twice"),
        ("run net.onnxtxt --input x=none.npy", "cannot read none.npy"),
        ("run net.onnxtxt --input x=script.py", "script.py is not a .npy file"),
        ("run net.onnxtxt --input x=short.npy", "cut short"),
        ("run net.onnxtxt --input x=header.npy", "header.npy is not a .npy file"),
        ("run net.onnxtxt --input x=objects.npy", "objects.npy is not a .npy file of numbers"),
        ("run net.onnxtxt --input x=text.npy", "text.npy: dtype('<U1') is not a supported dtype"),
        ("run net.onnxtxt --input x=x.npy -o x.npy", "-o would overwrite x.npy"),
        ("run net.onnxtxt --input x=x.npy -o none/out.npz", "there is no folder none"),
        ("compile net.onnxtxt --emit ir -o .", "'.' is a folder"),
        ("compile net.onnxtxt --emit ir -o ''", "-o must name a file"),
        ("compile net.onnxtxt --emit ir -o ./net.onnxtxt", "-o would overwrite net.onnxtxt"),
        ("compile script.py:graph --emit ir -o script.py", "-o would overwrite script.py"),
        ("explain net.onnxtxt --html ./net.onnxtxt", "--html would overwrite net.onnxtxt"),
        ("explain script.py:graph --html script.py", "--html would overwrite script.py"),
        ("explain net.onnxtxt --html .", "--html must name a file"),
        ("explain net.onnxtxt --html none/net.html", "there is no folder none"),
        ("explain none.onnx", "cannot load none.onnx: there is no such file"),
        ("explain x.npy", "x.npy is not an ONNX model"),
        ("explain bad.mlir", "bad.mlir is not valid IR"),
        ("explain net.onnxtxt --shape x=1x4", "which cannot be [1, 4]"),
        ("explain net.onnxtxt --shape x=1x3 --shape x=2x3", "--shape gives 'x' twice"),
        ("explain net.onnxtxt --custom-ops none.py", "cannot load none.py"),
        ("explain script.py", "as in script.py:graph"),
        ("explain script.py:", "as in script.py:graph"),
        ("explain script.py:grap", "did you mean 'graph'"),
        ("explain script.py:make", "'make' in script.py must be a Graph"),
        ("explain script.py:weights", "give a Graph"),
        ("explain raises.py:graph", "raises.py:1: ZeroDivisionError"),
        ("explain syntax.py:graph", "syntax.py:1:"),
        ("explain exits.py:graph", "exits.py exits when it is imported"),
    ],
)
def test_a_mistake_is_a_message_and_status_1(fusile, line, message):
    np.save("double.npy", X.astype(np.float64))
    np.save("text.npy", np.array(["a"]))
    np.save("objects.npy", np.array([None]))
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("header.npy").write_bytes(Path("x.npy").read_bytes().replace(b"}", b" "))
    scripts = {"bad.mlir": "graph.func", "raises.py": "1 / 0", "syntax.py": "def", "exits.py": "raise SystemExit(0)"}
    for name, text in scripts.items():
        Path(name).write_text(text)
    error = fusile(line, 1)
    assert error.startswith("fusile: error: ") and message in error


@pytest.mark.parametrize(
    "line",
    [
        "",
        "launch net.onnxtxt",
        "run",
        "run net.onnxtxt --input x.npy",
        "run net.onnxtxt --device tpu",
        "compile net.onnxtxt --emit bytecode",
        "compile net.onnxtxt --emit asm --target z80",
        "explain net.onnxtxt --shape x=-1x3",
        "explain net.onnxtxt --shape 1x3",
    ],
)
def test_wrong_usage_is_status_2(fusile, line):
    assert fusile(line, 2).startswith("usage: fusile")


def test_version(fusile):
    assert fusile("--version") == f"fusile {__version__}\n"


def test_a_reader_that_stops_early_causes_no_traceback(fusile):
    command = [sys.executable, "-m", "fusile.tools.cli", "compile", "net.onnxtxt", "--emit", "ir"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_an_unclosed_quote_in_ir_is_an_error_and_no_hang(fusile):
    Path("quote.mlir").write_text(fusile("compile net.onnxtxt --emit ir").replace('["y"]', '["y]'))
    command = [sys.executable, "-m", "fusile.tools.cli", "explain", "quote.mlir"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1 and "quote.mlir is not valid IR" in result.stderr


def test_run_on_the_simulator(fusile):
    assert fusile("run net.onnxtxt --input x=x.npy --device sim") == f"y: float32[2, 2]\n{Y}\n"


def test_run_takes_a_gpus_target(fusile):
    assert fusile("run net.onnxtxt --input x=x.npy --device sim --target sm_90a") == f"y: float32[2, 2]\n{Y}\n"
    assert "needs --device cuda or --device sim" in fusile("run net.onnxtxt --input x=x.npy --target sm_90a", 1)


def test_ptx_needs_a_gpu_target_and_is_its_assembly(fusile):
    assert "needs a GPU target, such as --target sm_80" in fusile("compile net.onnxtxt --emit ptx", 1)
    ptx = fusile("compile net.onnxtxt --emit ptx --target sm_86")
    assert ".target sm_86" in ptx and ".entry" in ptx
    assert fusile("compile net.onnxtxt --emit asm --target sm_86") == ptx


def without_gpus(*arguments, **variables):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)


def test_a_machine_without_a_gpu_is_told_what_to_do(fusile):
    finished = without_gpus("-m", "fusile.tools.cli", "run", "net.onnxtxt", "--device", "cuda")
    assert finished.returncode == 1
    assert re.fullmatch(r"fusile: error: there is no accelerator 0: .*Simulator\(\)\n", finished.stderr)

    finished = without_gpus("-m", "fusile.tools.cli", "doctor", PATH="")
    assert (finished.returncode, finished.stderr) == (0, "")
    assert "ok  Simulator  sm_80; runs a model" in finished.stdout
    assert re.search(r"!!  Linker .*\n +.*install gcc", finished.stdout)
    assert re.search(r"!!  Driver .*\n +.*--device sim", finished.stdout)

    finished = without_gpus(Path(__file__).parents[2] / "benchmarks/gpu_check.py", "--out", "results", "test")
    assert finished.returncode == 1 and "gpu-check cannot run: there is no accelerator 0" in finished.stdout

"""`fusile-opt`, and the IR's text at every stage. The passes themselves are tested in `test/lit/`."""

import io
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pytest

from fusile import BufferType, DType, Graph, Tensor, TensorType, lang, ops
from fusile.codegen.machine import host_target
from fusile.engine.loading import build_model
from fusile.engine.sources import Source, import_source
from fusile.ir.graph import Graph as GraphDialect
from fusile.ir.host import Host
from fusile.ir.kernel import Kernel
from fusile.ir.module import load_module, module_text, save_module
from fusile.passes import default_pipeline
from fusile.passes.pipeline import OPTIONAL_PASSES
from fusile.tools.opt import main
from support import assert_same, outputs, random_array

ROOT = Path(__file__).parents[2]
WEIGHTS = random_array((24, 40))
SMALL = str(Graph("small", ops.exp, [TensorType(DType.float32, [4])]))


@pytest.fixture
def opt(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds `small.mlir`, and gives its status and what it printed."""
    monkeypatch.chdir(tmp_path)
    Path("small.mlir").write_text(SMALL)

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return run


def save_model(path):
    def forward(table, ids, state):
        scores = ops.softmax(ops.take(table, ids, axis=0) @ ops.constant(WEIGHTS), axis=-1)
        ops.buffer_store(state, ops.buffer_load(state) + ops.sum(scores, axis=0))
        return ops.concat([scores, table[:1, :1] * np.ones((1, 40), np.float32)], axis=0)

    types = [TensorType(DType.float32, [7, 24]), TensorType(DType.int32, ["n"]), BufferType(DType.float32, [40])]
    save_module(import_source(Graph("model", forward, types)).module, path)


def tokens(text):
    """Parsing numbers an index's variables afresh, which can reorder the terms between its brackets."""
    pieces = re.split(r"(\[[^]\n]*%.*?\])", text)
    return [sorted(re.findall(r"%?\w+|\S", piece)) if number % 2 else piece for number, piece in enumerate(pieces)]


def test_every_stage_can_be_printed_parsed_and_resumed(opt):
    names = default_pipeline().names
    save_model("0.mlir")
    assert opt("0.mlir", "-p", "default", "--print-debuginfo", "-o", "whole.mlir") == (0, "")
    for done, name in enumerate(names):  # Each pass starts from text, so this resumes after every prefix.
        assert opt(f"{done}.mlir", "-p", name, "--print-debuginfo", "-o", f"{done + 1}.mlir") == (0, "")
    assert tokens(opt(f"{len(names)}.mlir")[1]) == tokens(opt("whole.mlir")[1])

    assert opt(f"{len(names)}.mlir", "--print-op-generic", "-o", "generic.mlir") == (0, "")
    table, ids, state = random_array((7, 24), seed=1), np.int32([6, 0, 3, 3, -2]), Tensor.from_numpy(np.ones(40, "f"))
    model = build_model(Source(load_module(Path("generic.mlir"))), host_target(), 2, pipeline=[])
    (result,) = outputs(model, table, ids, state)
    exponentials = np.exp(table[ids].astype(float) @ WEIGHTS)
    scores = exponentials / exponentials.sum(axis=1, keepdims=True)
    assert_same(result, np.float32([*scores, [table[0, 0]] * 40]), rtol=1e-5)
    assert_same(state.to_numpy(), np.float32(1 + scores.sum(axis=0)), rtol=1e-5)


@lang.op("opt_leaky", shape=lambda x, slope: x)
def leaky(out: lang.Output, x: lang.Input, *, slope: float) -> None:
    lang.foreach(out, lambda index: x[index] if x[index] > 0 else x[index] * slope)


@pytest.mark.long
def test_stopping_at_any_pass_and_resuming_gives_the_ir_of_one_run(opt):
    graph = Graph(
        "g", lambda x: leaky(x + WEIGHTS, slope=0.5) @ WEIGHTS.T[:, :3], [TensorType(DType.float32, [24, 40])]
    )
    module = import_source(graph).module
    save_module(module, "model.mlir")
    Path("model.mlir").write_text(module_text(module, locations=True))
    assert opt("model.mlir", "-p", "default", "--print-debuginfo", "-o", "whole.mlir") == (0, "")
    whole = Path("whole.mlir").read_text()
    assert "test_opt.py" in whole and "opt_leaky" in whole
    for name in default_pipeline().names:
        assert opt("model.mlir", "--stop-before", name, "-o", "stopped.mlir") == (0, "")
        assert opt("stopped.mlir", "--start-at", name, "--print-debuginfo", "-o", "resumed.mlir") == (0, "")
        assert tokens(Path("resumed.mlir").read_text()) == tokens(whole), name
        assert Path("resumed.safetensors").read_bytes() == Path("whole.safetensors").read_bytes()


def test_every_op_and_every_pass_has_a_lit_test_and_every_pass_is_documented():
    for dialect in (GraphDialect, Kernel, Host):
        files = [file for file in ROOT.glob(f"test/lit/dialects/{dialect.name}*.mlir") if "invalid" not in file.name]
        text = "".join(file.read_text() for file in files).replace("\n", " ")
        assert [op.name for op in dialect.operations if f"{op.name} " not in text] == []
    names = {step.name for step in (*default_pipeline(), *OPTIONAL_PASSES)}
    assert names == {path.stem for path in (ROOT / "test/lit/passes").glob("*.mlir")}
    assert names == set(re.findall(r"^\| `([a-z][a-z-]+)` \|", (ROOT / "docs/passes.md").read_text(), re.MULTILINE))


def test_reads_standard_input(opt, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SMALL.encode())))
    assert opt() == (0, SMALL.rstrip() + "\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("-p 'cse, dce' --print-between-passes", "cse dce"),
        ("--print-after cse,dce --print-after bufferize", "cse bufferize dce"),
        ("--stop-after bufferize --print-changed", "form-fusions outline-kernels bufferize"),
        ("--print-after cse,outline-kernels --print-changed", "outline-kernels"),
        (
            "--start-at cse --stop-before insert-copies --print-between-passes",
            "cse recognize-attention merge-matmuls hoist-from-calls fold-batch-norm use-winograd select-kernels "
            "assign-layouts block-channels",
        ),
        ("-p dce,cse,dce,cse --start-at cse --stop-after dce --print-between-passes", "cse dce"),
    ],
)
def test_prints_after_the_chosen_passes(opt, arguments, expected):
    status, printed = opt("small.mlir", *shlex.split(arguments))
    assert (status, re.findall("// After (.*)", printed)) == (0, expected.split())


def test_times_each_pass(opt, monkeypatch):
    monkeypatch.setattr("fusile.engine.pass_runner.time.perf_counter", iter([0, 0.25, 1, 1.75]).__next__)
    status, printed = opt("small.mlir", "-p", "cse,dce", "--time-passes")
    rows = [("250.0", "25%", "cse"), ("750.0", "75%", "dce"), ("1000.0", "100%", "total")]
    assert (status, re.findall(r"// +(\S+) ms +(\S+) +(\S+)", printed)) == (0, rows)


PASSES = """
from dataclasses import dataclass
from xdsl.passes import ModulePass

@dataclass(frozen=True)
class Rename(ModulePass):
    name = "rename"
    to: str = "renamed"

    def apply(self, ctx, op):
        op.body.block.first_op.set("title", self.to)

class SkipMath(ModulePass):
    name = "skip-math"

    def apply(self, ctx, op):
        for inner in op.walk():
            if inner.name.startswith("math."):
                inner.result.replace_all_uses_with(inner.operand)

class Crash(ModulePass):
    name = "crash"

    def apply(self, ctx, op):
        [].pop()

class Corrupt(ModulePass):
    name = "corrupt"

    def apply(self, ctx, op):
        op.body.block.first_op.set("inputs", ())
"""


def test_loads_a_users_pass_with_its_options(opt):
    Path("mine.py").write_text(PASSES)
    status, printed = opt("small.mlir", "--load", "mine.py", "-p", "cse,rename{to=other}")
    assert (status, printed.strip()) == (0, SMALL.replace('"small"', '"other"').strip())


def test_checks_passes_and_says_which_it_could_not(opt):
    save_model("model.mlir")
    status, printed = opt("model.mlir", "--check-passes", "--stop-after", "plan-memory", "-o", "out.mlir")
    assert status == 0
    assert re.fullmatch(
        "// .* keep the result: read-.*, outline-kernels, place-on-device\n// .*: bufferize, plan-memory\n", printed
    )
    Path("model.safetensors").unlink()
    status, printed = opt("model.mlir", "--check-passes")
    assert status == 1 and re.search("cannot check the passes.* has no data", printed)


MISTAKES = {
    "small.mlir --load mine.py -p cse,skip-math,dce --check-passes": "the pass 'skip-math' changed the result",
    "small.mlir --load mine.py -p skip-math --check-passes --input input0=x.npy": r"\[0\] was 1.0 and is now 0.0",
    "small.mlir --check-passes --input input0=absent.npy": "cannot read absent.npy",
    "small.mlir --check-passes --input x=x.npy": "the model has no input 'x'",
    "small.mlir --check-passes --stop-before read-blocks": "there is no graph pass to check",
    "unbound.mlir --check-passes": "no input's shape has the size 'k'",
    "small.mlir --stop-before form-fusion": "--stop-before: .* did you mean 'form-fusions'",
    "small.mlir --start-at dce --stop-after cse": "--stop-after: 'cse' is not among the passes to run",
    "small.mlir -p cse --print-after bufferize": "--print-after: 'bufferize' is not among the passes to run",
    "small.mlir -p form-fusion": "did you mean 'form-fusions'",
    "small.mlir -p zzz": "the passes are read-blocks, ",
    "small.mlir -p cse{": "pass pipeline",
    "small.mlir -p cse{level=3}": "the options of 'cse' are wrong",
    "small.mlir -p bufferize": "bufferize needs",
    "absent.mlir": "cannot read absent.mlir: No such file",
    ".": "cannot read .: Is a directory",
    "mine.py": "mine.py is not a .mlir file",
    "binary.mlir": "not IR text in UTF-8",
    "cut.mlir": r"invalid IR: cut.mlir:\d+",
    "unverified.mlir": "invalid IR: graph.func: needs one name for each input",
    "split.mlir --split-input-file": f"split.mlir:{SMALL.strip().count(chr(10)) + 3}:",
    "small.mlir -o absent/out.mlir": "cannot write absent/out.mlir",
    "small.mlir --load absent.py": "no such file",
    "small.mlir --load broken.py": "broken.py:1",
    "small.mlir --load mine.py -p crash": r"mine.py:\d+: the pass 'crash' failed: IndexError.*\n +\[\].pop\(\)\n +\^",
    "small.mlir --load mine.py -p corrupt": "the pass 'corrupt' left invalid IR",
}


@pytest.mark.parametrize("arguments", MISTAKES)
def test_a_mistake_is_a_message_and_keeps_the_earlier_output(opt, arguments):
    files = {
        "mine.py": PASSES,
        "broken.py": "def",
        "cut.mlir": SMALL[: len(SMALL) // 2],
        "unverified.mlir": re.sub(r"inputs \[.*?\]", "inputs []", SMALL),
        "split.mlir": SMALL.strip() + "\n// -----\ngraph.nonsense",
        "unbound.mlir": model_of("%y = graph.view %x (d0) -> (0) : !graph.tensor<[k], f32>", "graph.output %y"),
        "out.mlir": "earlier",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    np.save("x.npy", np.zeros(4, np.float32))
    Path("binary.mlir").write_bytes(b"\xff\xfe\x00")
    status, printed = opt("-o", "out.mlir", *arguments.split())
    assert status == 1
    assert printed.startswith("fusile-opt: error: ") and re.search(MISTAKES[arguments], printed), printed
    assert Path("out.mlir").read_text() == "earlier"


def test_a_crash_has_a_traceback_on_request(opt):
    Path("mine.py").write_text(PASSES)
    with pytest.raises(IndexError):
        opt("small.mlir", "--load", "mine.py", "-p", "crash", "--traceback")


@pytest.mark.parametrize(
    "arguments", ["--cpu z80", "--input x=x.npy", "--check-passes --input x", "--stop-before cse --stop-after dce"]
)
def test_bad_usage_exits_with_status_2(opt, arguments):
    with pytest.raises(SystemExit, match="2"):
        opt("small.mlir", *arguments.split())


def model_of(*lines):
    return "\n".join(['graph.func "f" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {', *lines, "}"])


END, BAD_VIEW = "graph.output %x", "%y = graph.view %x (d0) -> (d0) : !graph.tensor<[4], i32>"
UNKNOWN_OP = '%y = graph.custom "absent" %x : !graph.tensor<[4], f32>'
UNMET = {
    model_of(END + " // expected-error {{oops}}"): "test.mlir:2: expected the error 'oops' here, but there was none",
    model_of(BAD_VIEW + " // expected-error {{oops}}", END): "but got: .*cannot change the dtype",
    model_of("graph.output %y // expected-error {{oops}}"): "but got: ",
    model_of("// expected-error {{dtype}}", BAD_VIEW, END): "test.mlir:2: expected .* got: test.mlir:3: ",
    model_of("// expected-error {{not defined}}", "graph.output %y"): "test.mlir:2: expected .* got: .*test.mlir:3:",
    model_of(UNKNOWN_OP, END + " // expected-error {{no op}}"): "test.mlir:3: expected .* got: test.mlir:2: ",
    model_of(BAD_VIEW + " // expected-error {{d.ype}}", END): "expected the error 'd.ype'",
    model_of(BAD_VIEW + " // expected-error {{dtype}}", END) + "\n// -----\nnonsense": "unexpected error: .*mlir:6",
    model_of(BAD_VIEW + " // expected-error dtype", END): "test.mlir:2: write `// expected-error",
    model_of(BAD_VIEW + " // expected-error-re {{a {{(}}}}", END): "the regular expression is wrong",
}


@pytest.mark.parametrize("text", UNMET, ids=range(len(UNMET)))
def test_expected_errors_must_be_the_errors_that_come(opt, text):
    Path("test.mlir").write_text(text)
    status, printed = opt("test.mlir", "--verify-diagnostics", "--split-input-file", "-p", "select-kernels")
    assert status == 1 and re.search(UNMET[text], printed), printed


def test_without_such_comments_an_error_is_only_printed(opt):
    Path("test.mlir").write_text(model_of(BAD_VIEW, END))
    assert opt("test.mlir", "--verify-diagnostics") == (0, "error: invalid IR: graph.view: cannot change the dtype\n")


UNIVERSE = """
from xdsl.ir import Dialect
from xdsl.irdl import IRDLOperation, irdl_op_definition
from xdsl.universe import Universe

@irdl_op_definition
class Note(IRDLOperation):
    name = "notes.note"

class Twin(Rename):
    name = "rename"

UNIVERSE = Universe(
    all_passes={"rename": lambda: Rename, "cse": lambda: Crash, "lazy": lambda: 1 / 0},
    all_dialects={"notes": lambda: Dialect("notes", [Note]), "arith": lambda: 1 / 0},
)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a package with these entry points, as pip would."""
    site = tmp_path / "site"
    metadata = site / "my_passes-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-passes\nVersion: 1.0\n")
    (site / "my_passes.py").write_text(PASSES + UNIVERSE)
    (site / "my_broken.py").write_text("raise SystemExit('needs a licence')")
    monkeypatch.syspath_prepend(site)
    yield (metadata / "entry_points.txt").write_text
    for name in ("my_passes", "my_pass"):
        sys.modules.pop(name, None)


SIMPLE, XDSL = "[fusile.passes]\nrename = my_passes:Rename\n", "[xdsl.universe]\nmine = my_passes:UNIVERSE\n"


@pytest.mark.parametrize(
    "entries", [SIMPLE, XDSL, SIMPLE + XDSL, f"{SIMPLE}bad = my_broken:X\n{XDSL}bad = my_broken:X"]
)
def test_finds_an_installed_pass_even_beside_broken_ones(opt, install, entries):
    install(entries)
    status, printed = opt("small.mlir", "-p", "cse,rename{to=other}")
    assert (status, printed.strip()) == (0, SMALL.replace('"small"', '"other"').strip())


def test_an_installed_dialect_parses(opt, install):
    install(XDSL)
    Path("notes.mlir").write_text('"notes.note"() : () -> ()')
    status, printed = opt("notes.mlir")
    assert status == 0 and "notes.note" in printed


@pytest.mark.parametrize(
    ("entries", "name", "message"),
    [
        (
            "[fusile.passes]\nbad = my_broken:X",
            "bad",
            "'my_broken:X' of the package my-passes failed to load: .*licence",
        ),
        ("[fusile.passes]\nbad = my_passes:Absent", "bad", "failed to load: AttributeError"),
        ("[fusile.passes]\nbad = my_passes:Rename", "bad", "must give a ModulePass class named 'bad'"),
        ("[fusile.passes]\nbad = my_passes:UNIVERSE", "bad", "must give a ModulePass class"),
        ("[xdsl.universe]\nbad = my_broken:X", "bad", "no pass 'bad'.*\nIt may be in a broken plugin: .*licence"),
        ("[xdsl.universe]\nbad = my_passes:Rename", "bad", "is not an xDSL Universe"),
        (XDSL, "lazy", "failed to load: ZeroDivisionError"),
        (XDSL, "renam", "did you mean 'rename'"),
        (XDSL + "[fusile.passes]\nrename = my_passes:Twin", "rename", "Twin.* and .*UNIVERSE.* each have a pass"),
    ],
)
def test_a_broken_plugin_is_an_error_only_when_it_is_wanted(opt, install, entries, name, message):
    install(entries)
    assert opt("small.mlir", "-p", "cse")[0] == 0
    status, printed = opt("small.mlir", "-p", name)
    assert status == 1 and re.search(message, printed), printed


def test_the_output_may_be_the_input(opt):
    save_model("model.mlir")
    passes = ["-p", "select-kernels,assign-layouts"]
    assert opt("model.mlir", *passes, "-o", "other.mlir") == opt("model.mlir", *passes, "-o", "model.mlir") == (0, "")
    assert "kernel.func" in Path("model.mlir").read_text()
    for suffix in ("mlir", "safetensors"):
        assert Path(f"model.{suffix}").read_bytes() == Path(f"other.{suffix}").read_bytes()


def test_the_outputs_weights_do_not_replace_the_inputs(opt):
    save_model("model.mlir")
    weights = Path("model.safetensors").read_bytes()
    status, printed = opt("model.mlir", "-p", "select-kernels,assign-layouts", "-o", "model.txt")
    assert (status, Path("model.safetensors").read_bytes()) == (1, weights)
    assert "would overwrite model.safetensors" in printed


def test_the_manual_runs(opt, install):
    manual = (ROOT / "docs/passes.md").read_text()
    (definition, *uses), lit_tests, (toml,), (commands,) = (
        re.findall(rf"```{kind}\n(.*?)```", manual, re.S) for kind in ("python", "mlir", "toml", "sh")
    )
    printed = io.StringIO()
    with redirect_stdout(printed):
        exec("".join([definition, *uses]), {"__name__": __name__})
    assert printed.getvalue() == re.findall(r"```text\n(.*?)```", manual, re.S)[0]

    Path("my_pass.py").write_text(definition)
    shutil.copy(ROOT / "test/lit/lit.cfg.py", ".")
    for number, text in enumerate(lit_tests):
        Path(f"{number}.mlir").write_text(text)
    lit = [Path(sys.executable).with_name("lit"), "-v", *(f"{number}.mlir" for number in range(len(lit_tests)))]
    finished = subprocess.run(lit, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout

    Path("site/my_pass.py").write_text(definition)
    ((group, entries),) = tomllib.loads(toml)["project"]["entry-points"].items()
    install("\n".join([f"[{group}]", *map(" = ".join, entries.items())]))
    save_model("model.mlir")
    np.save("ids.npy", np.int32([6, 0]))
    for command in re.findall("^fusile-opt ([^#\n]*)", commands, re.M):
        assert opt(*command.replace("ids=", "input1=").split())[0] == 0, command


def test_a_size_that_nothing_binds_is_the_inputs_fault(opt):
    Path("loose.mlir").write_text("""graph.func "g" inputs [] outputs ["y"] () {
      %y = graph.map : !graph.tensor<[m], f32> () {
        %zero = arith.constant 0.0 : f32
        graph.yield %zero
      }
      graph.output %y
    }""")
    status, printed = opt("loose.mlir", "-p", "default")
    assert status == 1 and "the size 'm' is not in the shape of any input" in printed

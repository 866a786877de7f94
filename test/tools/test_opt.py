"""`fusile-opt`, and the IR's text at every stage. The passes themselves are tested in `test/lit/`."""

import io
import re
from pathlib import Path

import numpy as np
import pytest

from fusile import BufferType, DType, Graph, Tensor, TensorType, ops
from fusile.codegen.machine import host_target
from fusile.engine.loading import build_model
from fusile.engine.sources import Source, import_source
from fusile.ir.graph import Graph as GraphDialect
from fusile.ir.host import Host
from fusile.ir.kernel import Kernel
from fusile.ir.module import load_module, save_module
from fusile.passes import default_pipeline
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


def tokens(line):
    return sorted(re.findall(r"%?\w+|\S", line))


def test_every_stage_can_be_printed_parsed_and_resumed(opt):
    names = default_pipeline().names
    save_model("0.mlir")
    assert opt("0.mlir", "-p", "default", "--print-debuginfo", "-o", "whole.mlir") == (0, "")
    for done, name in enumerate(names):  # Each pass starts from text, so this resumes after every prefix.
        assert opt(f"{done}.mlir", "-p", name, "--print-debuginfo", "-o", f"{done + 1}.mlir") == (0, "")
    # Parsing numbers an index's variables afresh, which can reorder the terms of a sum.
    resumed, whole = (opt(name)[1].splitlines() for name in (f"{len(names)}.mlir", "whole.mlir"))
    assert list(map(tokens, resumed)) == list(map(tokens, whole))

    assert opt(f"{len(names)}.mlir", "--print-op-generic", "-o", "generic.mlir") == (0, "")
    table, ids, state = random_array((7, 24), seed=1), np.int32([6, 0, 3, 3, -2]), Tensor.from_numpy(np.ones(40, "f"))
    model = build_model(Source(load_module(Path("generic.mlir"))), host_target(), 2, pipeline=[])
    (result,) = outputs(model, table, ids, state)
    exponentials = np.exp(table[ids].astype(float) @ WEIGHTS)
    scores = exponentials / exponentials.sum(axis=1, keepdims=True)
    assert_same(result, np.float32([*scores, [table[0, 0]] * 40]), rtol=1e-5)
    assert_same(state.to_numpy(), np.float32(1 + scores.sum(axis=0)), rtol=1e-5)


def test_every_op_and_every_pass_has_a_lit_test_and_every_pass_is_documented():
    for dialect in (GraphDialect, Kernel, Host):
        text = (ROOT / f"test/lit/dialects/{dialect.name}.mlir").read_text()
        assert [op.name for op in dialect.operations if f"{op.name} " not in text] == []
    names = set(default_pipeline().names)
    assert names == {path.stem for path in (ROOT / "test/lit/passes").glob("*.mlir")}
    assert names == set(re.findall(r"^\| `([a-z][a-z-]+)` \|", (ROOT / "docs/passes.md").read_text(), re.MULTILINE))


def test_reads_standard_input(opt, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(SMALL.encode())))
    assert opt() == (0, SMALL.rstrip() + "\n")


def test_prints_between_passes(opt):
    status, printed = opt("small.mlir", "-p", "cse, dce", "--print-between-passes")
    assert (status, re.findall("// After (.*)", printed)) == (0, ["cse", "dce"])


PASSES = """
from dataclasses import dataclass
from xdsl.passes import ModulePass

@dataclass(frozen=True)
class Rename(ModulePass):
    name = "rename"
    to: str = "renamed"

    def apply(self, ctx, op):
        op.body.block.first_op.set("title", self.to)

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


MISTAKES = {
    "small.mlir -p form-fusion": "did you mean 'form-fusions'",
    "small.mlir -p zzz": "the passes are fold-constants, ",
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
        "out.mlir": "earlier",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    Path("binary.mlir").write_bytes(b"\xff\xfe\x00")
    status, printed = opt("-o", "out.mlir", *arguments.split())
    assert status == 1
    assert printed.startswith("fusile-opt: error: ") and re.search(MISTAKES[arguments], printed), printed
    assert Path("out.mlir").read_text() == "earlier"


def test_a_crash_has_a_traceback_on_request(opt):
    Path("mine.py").write_text(PASSES)
    with pytest.raises(IndexError):
        opt("small.mlir", "--load", "mine.py", "-p", "crash", "--traceback")


def test_bad_usage_exits_with_status_2(opt):
    with pytest.raises(SystemExit, match="2"):
        opt("small.mlir", "--cpu", "z80")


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


def test_the_manuals_example_pass(opt):
    manual = (ROOT / "docs/passes.md").read_text()
    (definition, use), (lit_test,) = (re.findall(rf"```{kind}\n(.*?)```", manual, re.S) for kind in ("python", "mlir"))
    Path("my_pass.py").write_text(definition)
    Path("test.mlir").write_text(lit_test)
    status, printed = opt("test.mlir", "--load", "my_pass.py", "-p", "drop-double-negation")
    assert status == 0 and re.search(r"CHECK: (.*)", lit_test)[1] in printed
    exec(definition + use, {"__name__": __name__})

import re
from pathlib import Path

import pytest

from fusile import BufferType, DType, Graph, TensorType, lang, ops
from fusile.base.target import named_target
from fusile.engine.explain.command import explain
from fusile.engine.explain.memory import format_bytes
from fusile.engine.sources import import_source
from support import graph_of, load, random_array

X = random_array((64, 64))


def section(text, title):
    return re.search(rf"^{title}:\n(.*?)(?:\n\n|\Z)", text, re.DOTALL | re.MULTILINE)[1]


def reasons(text):
    """For each pair of launches, why they are two."""
    found = {}
    for line in section(text, "Not fused").splitlines():
        if line.startswith("  Because"):
            reason = line
        elif pair := re.match(r" +(\d+) -> (\d+)", line):
            found.setdefault(tuple(map(int, pair.groups())), []).append(f"{reason} {line}")
    return {pair: " ".join(lines) for pair, lines in found.items()}


def neighbours(text):
    launches = re.split(r"^  \d+\. ", section(text, "Kernels"), flags=re.MULTILINE)[1:]
    return {(int(x), n) for n, lines in enumerate(launches, 1) for x in re.findall(r"from launch (\d+)", lines)}


@lang.op("explained_prefix", shape=lambda x, **_: x)
def prefix(out: lang.Output, x: lang.Input, *, mode: str) -> None:
    for i in range(x.shape[0]):
        out[i, 0] = x[i, 0]
        for j in range(1, x.shape[1]):
            out[i, j] = out[i, j - 1] + x[i, j]


@lang.op("explained_packed", shape=lambda x: x)
def packed(out: lang.Output, x: lang.Input) -> None:
    x.pack(lang.column_panels(x.shape, 8))
    lang.foreach(out, lambda index: x[index])


@lang.op("explained_raw", shape=lambda x: x)
def raw(out: lang.Output, x: lang.Input) -> None:
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            out[i, j] = x.pointer(i, 0)[j]


CASES = {
    "two anchors": (lambda x: x @ X @ X, "each side has its own"),
    "an anchor's epilogue feeds an anchor": (lambda x: ops.relu(x @ X).T @ X, "each side has its own"),
    "two anchors feed one op": (lambda x: x @ X + x.T @ X, "each side has its own"),
    "an output that is read back": (lambda x: ops.exp(prefix(x, mode="a")), r"reads its output back.*\(mode='a'\)"),
    "a packed input": (lambda x: packed(ops.exp(x)), r"wants this input packed.*explained_packed \(packing\)"),
    "a view behind a pointer": (lambda x: raw(x.T), r"raw pointer.*explained_raw \(copy\) is not fused"),
    "reductions along two axes": (lambda x: x - ops.sum(x, axis=0) - ops.sum(x, axis=1, keepdims=True), "reduction"),
    "a producer that two kernels want": (lambda x: (lambda e: (e @ X, ops.sum(e), e.T * x))(ops.exp(x)), "exp is not"),
    "a softmax after a matmul": (lambda x: ops.softmax(x @ X), "^  Because only elementwise(?!.*Because)"),
}


@pytest.mark.parametrize("name", CASES)
def test_every_two_neighbouring_kernels_have_a_reason(name):
    function, expected = CASES[name]
    text = load(graph_of(function, X)).explain()
    assert set(reasons(text)) == neighbours(text)
    assert any(re.search(expected, reason) for reason in reasons(text).values()), text


def test_layers_from_one_line_keep_their_own_reasons():
    def forward(x):
        for keep in (False, True):
            h = ops.exp(ops.tanh(x))
            x = h @ X
            yield from [x, ops.sum(h, axis=0)] if keep else []

    text = load(graph_of(lambda x: tuple(forward(x)), X)).explain()
    assert set(reasons(text)) == neighbours(text)
    assert "would compute" in reasons(text)[1, 2] and "would compute" not in reasons(text)[2, 3]


def test_a_buffer_joins_its_writer_to_its_readers():
    types = [TensorType(DType.float32, [64, 64], "x"), BufferType(DType.float32, [64, 64], "state")]
    with Graph("g", input_types=types) as graph:
        x, state = graph.inputs
        state[:] = ops.exp(x)
        graph.output(state[:] @ x)
    text = load(graph).explain()
    assert "writes  float32[64, 64] in buffer 'state' for launch 2" in text
    assert "from buffer" not in text
    assert "finish writing a buffer" in reasons(text)[1, 2]


@lang.op("explained_accumulate")
def accumulate(total: lang.InOut, x: lang.Input) -> None:
    for i in range(x.shape[0]):
        total[0] += x[i, 0]


def test_an_update_reads_and_writes_its_buffer():
    types = [TensorType(DType.float32, [64, 64], "x"), BufferType(DType.float32, [1], "total")]
    with Graph("g", input_types=types) as graph:
        x, total = graph.inputs
        accumulate(total, x)
        accumulate(total, x)
        graph.output()
    text = load(graph).explain()
    assert "float32[1] from buffer 'total'" in text and "float32[1] in buffer 'total' from launch 1" in text
    assert set(reasons(text)) == neighbours(text) == {(1, 2)}


def test_remarks_in_loaded_ir_are_not_taken_for_fusions(tmp_path):
    path = tmp_path / "remarks.mlir"
    path.write_text(str(graph_of(ops.exp, X)).replace("\n  }\n", '\n  } remarks ["mine", [7, 8, "a", "b", "c"]]\n'))
    assert "remarks" in path.read_text()
    assert section(load(path).explain(), "Not fused") == "  none"


def test_a_static_workspace_is_the_size_of_the_intermediate():
    text = load(graph_of(lambda x: prefix(prefix(x, mode="a"), mode="a"), X)).explain()
    assert section(text, "Workspace").split("\n") == ["  16.0 KiB, in 1 slot", f"    {X.nbytes} bytes"]
    assert "2. explained_prefix, the same code as 1" in text


def test_one_kernel_leaves_the_other_sections_empty():
    with Graph("g", input_types=[TensorType(DType.float32, [4])]) as graph:
        graph.output(-graph.inputs[0])
    text = load(graph).explain()
    assert [section(text, title) for title in ("Not fused", "Layouts", "Workspace")] == ["  none"] * 3


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0 bytes"), (1023, "1023 bytes"), (1536, "1.5 KiB"), (2**51, "2048.0 TiB")]
)
def test_byte_counts(count, text):
    assert format_bytes(count) == text


def test_the_manual_shows_what_is_printed():
    manual = (Path(__file__).parents[3] / "docs" / "explain.md").read_text()
    code, printed = (re.search(rf"```{kind}\n(.*?)```", manual, re.DOTALL)[1] for kind in ("python", "text"))
    namespace = {}
    exec(compile(code, "head.py", "exec"), namespace)
    assert explain(import_source(namespace["graph"]), named_target("x86-64-v3"), 4, as_page=False) + "\n" == printed

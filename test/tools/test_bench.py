import json
import re

import numpy as np
import pytest

from fusile.engine.timing import peaks
from fusile.tools import cli

HEADER = '<ir_version: 10, opset_import: ["": 18]>\n'
NET = """net (int64[batch,length] ids, float[batch,length,1] mask, float[20,8] table, float[k,8] w)
    => (float[batch,length,8] y) {picked = Gather(table, ids) masked = Mul(picked, mask) y = MatMul(masked, w)}"""
SCRIPT = """
from fusile import BufferType, DType, Graph, TensorType, lang

@lang.op("PickedByBenchTest", shape=lambda x, at: x)
def picked(out: lang.Output, x: lang.Input, at: lang.Input) -> None:
    lang.foreach(out, lambda index: x[at[index]])

def forward(total, at):
    total[...] = picked(total[...], at)

graph = Graph("pick", forward, [BufferType(DType.float32, [4], "total"), TensorType(DType.int64, [4], "at")])
masked = Graph("masked", lambda x: x[x > 0], [TensorType(DType.float32, [4])])
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("bench")
    (made / "net.onnxtxt").write_text(HEADER + NET)
    (made / "script.py").write_text(SCRIPT)
    np.save(made / "ids.npy", np.int64([[1, 2, 3], [4, 5, 19]]))
    np.save(made / "stray.npy", np.int64([[20]]))
    return made


@pytest.fixture
def bench(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("FUSILE_CACHE_DIR", str(folder / "cache"))  # Each model compiles once.
    monkeypatch.setattr(peaks, "_TRIALS", 1)
    monkeypatch.setattr(peaks, "_MOST_ROUNDS", 1)

    def run(arguments, status=0):
        assert cli.main(["bench", "--seconds=0", *arguments.split()]) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def test_generated_inputs_are_valid_and_described(bench, folder):
    printed = bench("net.onnxtxt --threads 1 --trace trace.json")
    assert printed.splitlines()[0].endswith(", 1 thread")
    sizes = re.search(r"Sizes: batch=1, k=8, length=128\n", printed)
    assert sizes and "Input ids: int64[1, 128], random, 0 to 7\n" in printed
    assert "Input mask: float32[1, 128, 1], ones\n" in printed
    assert re.search(r"^\w*matmul\w* +1x128x8 @ 8x8 +1 .*% +(compute|memory)$", printed, re.MULTILINE)
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert sum("matmul" in event["name"] for event in events) == 5


def test_sizes_follow_what_is_given(bench):
    printed = bench("net.onnxtxt --threads 1 --input ids=ids.npy")
    assert "batch=2, k=8, length=3\n" in printed and "Input ids: int64[2, 3], given\n" in printed
    assert "batch=1, k=8, length=0\n" in bench("net.onnxtxt --threads 1 --size length=0")
    assert "Sizes: k=8\nInput ids: int64[2, 5]," in bench("net.onnxtxt --threads 1 --shape ids=2x5")


def test_a_custom_op_gets_integers_that_are_safe_as_coordinates_and_claims_no_peak(bench):
    printed = bench("script.py:graph --threads 1")
    assert "Input at: int64[4], ones\n" in printed and "* Has a custom op (PickedByBenchTest)" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--device sim", "Simulator() cannot be timed"),
        ("--size lenght=3", "no symbolic size 'lenght'; it has batch, k, length"),
        ("--size k=3", "Choose their sizes with --size"),
        ("--size length=999999999999999999", "out of memory"),
        ("--size length=4 --input ids=ids.npy", "which cannot be [2, 3]"),
        ("--input ids=stray.npy", "index 20 is out of range"),
        ("--input idz=ids.npy", "no input 'idz'"),
        ("--trace net.onnxtxt", "--trace would overwrite net.onnxtxt"),
        ("--threads 0", "num_threads must be"),
        ("--seconds -1", "seconds must be a finite number"),
    ],
)
def test_mistakes(bench, arguments, message):
    assert message in bench(f"net.onnxtxt --threads 1 {arguments}", status=1)


def test_a_kernel_whose_size_comes_from_data_claims_no_rates(bench):
    printed = bench("script.py:masked")
    assert re.search(r"^getitem\S* +\? .*% +- +- +-$", printed, re.MULTILINE)
    assert re.search(r"^all .*% +- +- +-$", printed, re.MULTILINE)

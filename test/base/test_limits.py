"""Past a limit comes a quick error that names it. Just inside it, things work."""

import re
from pathlib import Path

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, ops
from fusile.base import limits
from fusile.engine.sources import import_source
from fusile.frontend.graph import graph as graph_module
from fusile.ir.module import module_text, parse_module
from support import assert_same, graph_of, load, outputs, random_array, run

X = random_array((4,))
VIEW = """graph.func "g" inputs ["x"] outputs ["y"] (%x: !graph.tensor<[4], f32>) {{
  %y = graph.view %x (d0) -> ({}) : !graph.tensor<[4], f32>
  graph.output %y
}}"""


def test_the_docs_give_the_limits_as_they_are():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = {name: int(value.replace(",", "")) for value, name in re.findall(r"\| ([\d,]+).*\| `(MAX_\w+)` \|", page)}
    assert len(stated) > 10 and stated == {name: getattr(limits, name) for name in stated}


def test_rank():
    def through(rank):
        return lambda x: (x.reshape(2, *[1] * (rank - 2), 2) * ops.constant(X.reshape(2, *[1] * 30, 2))).reshape(4)

    assert_same(run(through(32), X), X * X)
    with pytest.raises(FusileError, match="reshape: a tensor can have at most 32 axes, not 33"):
        graph_of(through(33), X)


def test_ops(monkeypatch):
    monkeypatch.setattr(graph_module, "MAX_UNFOLDED_OPS", 10)
    with pytest.raises(FusileError, match="a graph can have at most 10 ops; use a loop"):
        graph_of(lambda x: sum([x] * 20), X)


@pytest.mark.parametrize(
    "step", [lambda x: (x[:, None] * x[1:]).reshape(-1), lambda x: x[: x.shape[0] % 1000 + x.shape[0] % 999]]
)
def test_a_symbolic_size_that_grows_without_end(step):
    with Graph("g", input_types=[TensorType(DType.float32, ["n"])]) as graph:
        (x,) = graph.inputs
        with pytest.raises(FusileError, match=r"a symbolic size .* pin the inputs' sizes"):
            for _ in range(30):
                x = step(x)


@pytest.mark.parametrize(
    ("coordinate", "message"),
    [
        ("(" * 200 + "d0" + ")" * 200, "brackets nested more than 128 deep"),
        ("-" * 5000 + "d0", "nested too deeply"),
        ("d0" + " mod a floordiv b" * 60, "nested more than 100 deep"),
        ("d0 * 4611686018427387904 * 4", "does not fit in 64 bits"),
    ],
    ids=range(4),
)
def test_ir_text(coordinate, message):
    with pytest.raises(FusileError, match=message):
        parse_module(VIEW.format(coordinate))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%c = arith.constant dense<0.0> : vector<1000000000xf32>", "too large for a vector"),
        ("%c = arith.constant -1 : i4000000000", "at most 1024 bits"),
        ("#a0 = [1]\n" + "".join(f"#a{n + 1} = [#a{n}, #a{n}]\n" for n in range(40)), "an alias can stand for at most"),
        (VIEW.format("0, " * 8 + "d0").replace("[4]", "[1, 1, 1, 1, 1, 1, 1, 1, 4]", 1), "at most 8 axes, not 9"),
    ],
    ids=range(4),
)
def test_short_ir_text_that_stands_for_too_much(text, message):
    with pytest.raises(FusileError, match=message):
        parse_module(text)


def test_brackets_count_only_outside_names_and_comments():
    text = VIEW.format("(" * 120 + "d0" + ")" * 120).replace('"g"', f'"{"(" * 200}"') + " // " + "[" * 200
    assert "(d0) -> (d0)" in module_text(parse_module(text))


def test_onnx_text(tmp_path):
    (path := tmp_path / "deep.onnxtxt").write_text(f"g ({'seq(' * 100_000}float{')' * 100_000} x) => () {{}}")
    with pytest.raises(FusileError, match="brackets nested more than 128 deep"):
        import_source(path)


def test_a_view_that_strays_between_its_corners_stays_inside_its_source(tmp_path):
    (path := tmp_path / "stray.mlir").write_text(VIEW.format("d0 * (3 - d0) * 4294967296"))
    assert_same(outputs(load(path), X)[0], np.take(X, [0, 3, 3, 0]))

"""The generated reference."""

from dataclasses import make_dataclass
from pathlib import Path

import pytest

from fusile import lang, library, ops, testing
from fusile.ir.graph import Graph
from fusile.ir.host import Host
from fusile.ir.kernel import Kernel
from fusile.passes import default_pipeline
from fusile.tools.reference import main, pages

COMMITTED = Path(__file__).parents[2] / "docs/reference"


def texts_in(folder):
    return {path.name: path.read_text(encoding="utf-8") for path in folder.iterdir()}


def test_the_committed_pages_are_current(tmp_path):
    assert main([str(tmp_path)]) == 0
    assert texts_in(tmp_path) == texts_in(COMMITTED), "run `make docs`"


def test_every_public_name_is_there():
    modules = {"ops": ops, "lang": lang, "lang.intrinsics": lang.intrinsics, "library": library, "testing": testing}
    modules["library.structured"] = library.structured
    names = [f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__]
    names += [op.name for dialect in (Graph, Kernel, Host) for op in dialect.operations] + default_pipeline().names
    text = "".join(pages().values())
    assert [name for name in names if f"# `{name}`\n" not in text] == ["lang.intrinsics", "library.structured"]
    assert "ops.tril(x, /, *, k: Dim = 0) -> TensorValue\n```\n\nZero what is above diagonal" in text
    assert "%result = graph.matmul %lhs, %rhs (kernel <kernel>)? : <type>\n" in text
    assert "`library.PRODUCT`\n\nThe product." in text


@pytest.mark.parametrize(
    "value",
    [lambda: None, type("Heir", (lang.Ref,), {}), make_dataclass("Record", ["x"]), 3.5],
    ids=["function", "class", "dataclass", "constant"],
)
def test_a_public_name_needs_a_description(monkeypatch, tmp_path, capsys, value):
    monkeypatch.setattr(ops, "__all__", ["ANY"])
    monkeypatch.setattr(ops, "ANY", value, raising=False)
    monkeypatch.setattr("fusile.frontend.graph.elementwise.ANY", value)
    assert main([str(tmp_path)]) == 1
    assert "ops.ANY has no docstring" in capsys.readouterr().err

"""Ops by name: from packages, from installed distributions, and by an ONNX node's domain."""

import numpy as np
import onnx
import pytest

from fusile import FusileError, InferenceSession, lang, ops
from support import graph_of, load, outputs, run

SOURCE = """
from fusile import lang

@lang.op({name!r}, shape=lambda x: x)
def fill(out: lang.Output, x: lang.Input):
    lang.foreach(out, lambda index: x[index] + {number})
"""
X = np.zeros(1, np.float32)


def onnx_model(body, inputs="float[n] x"):
    imports = '["" : 18, "com.a" : 1, "com.b" : 1, "com.c" : 1]'
    return onnx.parser.parse_model(f"<ir_version: 8, opset_import: {imports}> g ({inputs}) => (float[n] y) {{{body}}}")


def adding(number, name, domain=None):
    @lang.op(name, shape=lambda x: x, domain=domain)
    def add(out: lang.Output, x: lang.Input):
        lang.foreach(out, lambda index: x[index] + number)

    return add


@pytest.mark.parametrize(("name", "init"), [("Imported", "from .inner import first"), ("Found", "")])
def test_a_package_offers_the_ops_of_its_modules(tmp_path, name, init):
    (tmp_path / "__init__.py").write_text(init)
    (tmp_path / "_numbers.py").write_text("THREE = 3")
    (tmp_path / "__main__.py").write_text("raise RuntimeError")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "first.py").write_text(
        "from .._numbers import THREE" + SOURCE.format(name=name, number="THREE")
    )
    model = InferenceSession().load(onnx_model(f"y = com.a.{name}(x)"), custom_ops_path=tmp_path)
    assert outputs(model, X) == [3]


def test_installed_ops_come_after_the_programs_own_and_a_broken_package_is_named(tmp_path, monkeypatch):
    (tmp_path / "shipped_ops.py").write_text(
        SOURCE.format(name="Shipped", number=1) + SOURCE.format(name="Mine", number=2)
    )
    (info := tmp_path / "shipped-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: shipped\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[fusile.ops]\nbroken = shipped_nothing\nshipped = shipped_ops\n")
    monkeypatch.syspath_prepend(tmp_path)
    adding(5, "Mine")
    assert outputs(load(onnx_model("t = com.a.Shipped(x) y = com.a.Mine(t)")), X) == [6]
    with pytest.raises(FusileError, match=r"did you mean 'Shipped'.*'shipped_nothing' did not load .ModuleNotFound"):
        graph_of(lambda x: ops.custom("Shiped", [x]), X)


def test_a_domain_limits_the_nodes_that_an_op_serves(tmp_path):
    in_a, _, _ = adding(1, "Twin", "com.a"), adding(10, "Twin", "com.b"), adding(100, "Single", "com.a")
    assert outputs(load(onnx_model("t = com.a.Twin(x) y = com.b.Twin(t)")), X) == [11]
    assert run(lambda x: ops.custom("Single", ops.custom("com.b::Twin", [x])), X) == [110]
    graph_of(in_a, X).save(tmp_path / "saved.mlir")
    assert outputs(load(tmp_path / "saved.mlir"), X) == [1]
    with pytest.raises(FusileError, match=r"com\.c\.Single .*there is one in the domain 'com.a'"):
        load(onnx_model("y = com.c.Single(x)"))
    with pytest.raises(FusileError, match=r"com\.a\.Singel .*did you mean 'Single'"):
        load(onnx_model("y = com.a.Singel(x)"))
    with pytest.raises(FusileError, match=r"several ops are named 'Twin'; say which: com.a::Twin, com.b::Twin"):
        graph_of(lambda x: ops.custom("Twin", [x]), X)


def test_a_nodes_attributes_are_parameters_and_its_inputs_fill_a_list():
    @lang.op("Mix", shape=lambda xs, **_: xs[0], domain="com.a")
    def mix(out: lang.Output, xs: list[lang.Input], *, weights, sign):
        total = lambda i: sum(x[i] * w for x, w in zip(xs, weights, strict=True))  # noqa: E731
        lang.foreach(out, lambda i: -total(i) if sign == "minus" else total(i))

    body = 'e = Exp(x) m = com.a.Mix<weights = [2.0, 0.5], sign = "minus">(e, z) y = Abs(m)'
    model = load(onnx_model(body, "float[n] x, float[n] z"))
    assert len(model.kernels) == 1
    assert outputs(model, X, X + 4) == [4]

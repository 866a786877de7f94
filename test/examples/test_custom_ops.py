"""Each example in `examples/custom_ops/` runs as a script, and its op agrees with NumPy."""

import ast
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fusile
from fusile import CPU, DType, FusileError, InferenceSession, ops
from fusile.frontend.lang import registry
from fusile.testing import check_op
from support import gpu, graph_of, random_array, run

FOLDER = Path(__file__).parents[2] / "examples/custom_ops"


@pytest.fixture
def example(tmp_path, monkeypatch, capsys):
    """Runs a script in an empty folder, and gives its names and what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_ops", dict(registry._ops))  # Other tests have ops of the same names.

    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(FOLDER / name), run_name="__main__"), capsys.readouterr().out

    return run_script


def test_the_readme_lists_every_file_and_they_use_only_public_names():
    files = [file for file in FOLDER.iterdir() if file.suffix in (".py", ".onnxtxt")]
    assert {file.name for file in files} == set(re.findall(r"\]\((\w+\.\w+)\)", (FOLDER / "README.md").read_text()))
    for file in FOLDER.glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("fusile"):
                assert node.module == "fusile"
                assert {alias.name for alias in node.names} <= set(fusile.__all__)


def test_add_one(example):
    names, printed = example("add_one.py")
    assert printed == "kernels: [('exp', 'add_one', 'multiply')]\n[4. 6. 8.]\n"
    check_op(names["add_one"], lambda x: x + 1, random_array((3, 21)), shapes=[["m", "n"]])


def test_add_constant(example):
    names, printed = example("add_constant.py")
    assert printed == "[5 6 7 8]\n[100 101 102 103]\n"
    check_op(names["add_constant"], lambda x, value: x + value, random_array(21), parameters={"value": 2.5})


def test_blend(example):
    names, _ = example("blend.py")
    assert Image.open("blend.png").size == (5 * 256, 256)
    a, b = np.random.default_rng(0).random((2, 5, 7, 3), np.float32)
    screen = a + b - a * b
    expected = {"multiply": a * b, "screen": screen, "overlay": np.where(a < 0.5, 2 * a * b, 2 * screen - 1)}
    expected |= {"darken": np.minimum(a, b), "difference": abs(a - b)}
    actual = run(lambda a, b: [names["blend"](a, b, mode=mode) for mode in names["MODES"]], a, b)
    np.testing.assert_allclose(actual, [expected[mode] for mode in names["MODES"]], atol=1e-6)
    with pytest.raises(FusileError, match="there is no mode 'glow'; use one of multiply"):
        graph_of(lambda a, b: names["blend"](a, b, mode="glow"), a, b)


def test_mandelbrot(example):
    names, _ = example("mandelbrot.py", "set.png")
    picture = np.asarray(Image.open("set.png"))
    assert picture.shape == (768, 1024, 3)
    assert not picture[384, 704].any()  # The origin.
    assert picture[0, 0].any()

    def reference(height, width, limit):
        rows, columns = np.indices((height, width)) * names["SPAN"] / width
        c = names["LEFT"] + columns + 1j * (names["TOP"] + rows)
        z, steps = np.zeros_like(c), np.zeros(c.shape, int)
        for _ in range(limit):
            inside = abs(z) <= 2
            z, steps = np.where(inside, z * z + c, z), steps + inside
        return steps

    # Few steps, so that no orbit has time to magnify float32's rounding.
    check_op(names["mandelbrot"], reference, parameters={"height": 29, "width": 37, "limit": 20})


def test_vector_add(example):
    names, printed = example("vector_add.py")
    assert printed == f"{np.arange(11.0) * 11}\n"
    arrays = random_array(40_003), random_array(40_003, seed=1)
    check_op(names["vector_add"], np.add, *arrays, shapes=[["n"]] * 2, devices=[CPU(), gpu()])


def test_top_k_sampler(example):
    names, printed = example("top_k_sampler.py")
    assert "[3 4 1]" in printed
    assert "[0.  0.2 0.  0.5 0.3 0. ]" in printed
    assert "100 of the first 100 tokens are the same" in printed

    def reference(logits, draws, k, temperature):
        top = np.argsort(-logits, kind="stable")[:, :k]
        sums = np.exp(np.take_along_axis(logits, top, 1) / temperature).cumsum(1)
        chosen = (sums <= draws[:, None] * sums[:, -1:]).sum(1)
        return top[np.arange(len(top)), chosen], top

    logits, draws = random_array((50, 100)).round(1), np.random.default_rng(1).random(50, np.float32)
    logits[0, 2:] = -np.inf
    parameters = {"k": 5, "temperature": 0.7}
    options = {"parameters": parameters, "shapes": [["b", 100], ["b"]], "devices": [CPU(), gpu()]}
    check_op(names["sample_top_k"], reference, logits, draws, **options)


def test_histogram(example):
    names, printed = example("histogram.py")
    assert "atomics" in printed
    assert "a: 45%, b: 18%, c: 9%, d: 9%, r: 18%" in printed
    data = random_array(300_001, DType.uint8)
    check_op(names["histogram"], lambda data: np.bincount(data, minlength=256), data, shapes=[["n"]])


def test_matmul_steps(example):
    names, printed = example("matmul_steps.py", "32")
    assert [line[:14].strip() for line in printed.splitlines()] == [*names["STEPS"], "built-in"]
    a, b = random_array((13, 20)), random_array((20, 75), seed=1)
    graph = graph_of(lambda a: [step(a, ops.constant(b)) for step in names["STEPS"].values()], a)
    for actual in InferenceSession().load(graph, checked=True).execute(a):
        np.testing.assert_allclose(actual.to_numpy(), a.astype(np.float64) @ b, atol=1e-5)


def test_onnx_model(example):
    _, printed = example("onnx_model.py")
    kernels, result = printed.splitlines()
    assert len(ast.literal_eval(kernels.removeprefix("kernels: "))) == 1
    assert result == "[[10.  0. 90.  0.]]"

    def reference(x, exponent):
        return x**exponent / (x**exponent).sum(-1, keepdims=True)

    op = example("onnx_ops.py")[0]["power_normalize"]
    check_op(op, reference, abs(random_array((3, 21))), parameters={"exponent": 1.5}, shapes=[["m", "n"]])

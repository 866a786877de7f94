"""Each example in `examples/gpu/` runs, says where, and agrees with NumPy."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from fusile import accelerator_count

FOLDER = Path(__file__).parents[2] / "examples/gpu"


@pytest.fixture
def result_of(monkeypatch, capsys):
    monkeypatch.syspath_prepend(FOLDER)

    def run(name):
        result = runpy.run_path(str(FOLDER / f"{name}.py"))["main"]()
        assert ("runs on the simulator" in capsys.readouterr().out) == (accelerator_count() == 0)
        return result

    return run


def test_the_readme_lists_every_file():
    listed = re.findall(r"\]\((\w+\.py)\)", (FOLDER / "README.md").read_text())
    assert {file.name for file in FOLDER.glob("*.py")} == set(listed)


def test_vector_add(result_of):
    np.testing.assert_array_equal(result_of("vector_add"), np.arange(1000) * 11)


def test_grayscale(result_of):
    picture, gray = result_of("grayscale")
    np.testing.assert_allclose(gray, picture @ [0.299, 0.587, 0.114], atol=0.501)


def test_matmul(result_of):
    errors = result_of("matmul")
    assert list(errors) == ["naive", "tiled"] and max(errors.values()) < 1e-4


def test_reduction(result_of):
    assert result_of("reduction") == sum(range(100_000))


def test_mandelbrot(result_of):
    def steps(c):
        z = count = 0
        while abs(z) <= 2 and count < 45:
            z, count = z * z + c, count + 1
        return count

    points = -2.1 + 2.8 * np.arange(78) / 78 + 1j * (-1.2 + 2.4 * (np.arange(25)[:, None] + 0.5) / 25)
    np.testing.assert_array_equal(result_of("mandelbrot"), np.vectorize(steps)(points))


def test_ragged(result_of):
    arrays, largest = result_of("ragged")
    assert largest.tolist() == [array.max() for array in arrays]

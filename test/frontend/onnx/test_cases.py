import json
from pathlib import Path

import numpy as np
import pytest

from support import assert_same, load, outputs

CASES = Path(__file__).parent / "cases"
NAMES = sorted(path.name for path in CASES.iterdir() if path.is_dir())


@pytest.mark.parametrize("name", NAMES)
def test_case(name):
    case = json.loads((CASES / name / "case.json").read_text())
    data = np.load(CASES / name / "data.npz")
    model = load(CASES / name / "model.onnxtxt")
    inputs = {key.removeprefix("in/"): data[key] for key in data if key.startswith("in/")}
    assert sorted(model.output_names) == sorted(key.removeprefix("out/") for key in data if key.startswith("out/"))
    for _ in range(2):
        for output, actual in zip(model.output_names, outputs(model, inputs), strict=True):
            assert_same(actual, data[f"out/{output}"], case["rtol"], case["atol"])
            actual.fill(1)  # The caller owns it, so this must not reach the next run.

"""Running one case, and judging what came of it."""

import json
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from fusile import DType, FusileError, onnx_backend
from fusile.base.errors import InternalError
from fusile.ir.interpreter import interpret

PASS, REFUSED, ROUNDING, WRONG, CRASH = KINDS = "pass", "refused", "rounding", "wrong", "crash"

# The cases that miss ONNX's tolerance only by rounding. Each has its error, as a share of the largest expected value.
ROUNDING_ERRORS = {
    name: error
    for group in json.loads(Path(__file__).with_name("rounding.json").read_text())
    for name, error in group["errors"].items()
}
_LEEWAY = 3  # Another device sums in another order.
_BFLOAT16_RTOL = 2**-6  # As in ONNX's own runner.


class Verdict(NamedTuple):
    kind: str
    detail: str = ""


def judge(case, device):
    """With no device, the NumPy interpreter stands in for the compiler."""
    model = onnx.load_model_from_string(case.model)
    try:
        prepared = onnx_backend.prepare(model, device) if device else onnx_backend.PreparedModel(model, _interpreter)
        results = [prepared.run(inputs) for inputs, _ in case.runs]
    except Exception as error:
        is_refusal = isinstance(error, FusileError) and not isinstance(error, InternalError)
        if is_refusal and any(node.op_type in str(error) for node in model.graph.node):
            return Verdict(REFUSED, str(error).partition("\n")[0].partition("; docs/")[0])
        return Verdict(CRASH, "".join(traceback.format_exception(error, limit=-3)).rstrip())
    return compare(case, results)


def _interpreter(graph):
    names = graph._function.inputs.data
    return lambda feed: interpret(graph._module, [feed[name] for name in names])


def compare(case, results):
    errors = []
    for outputs, (_, wanted) in zip(results, case.runs, strict=True):
        if (found := [*map(_type_of, outputs)]) != (types := [*map(_type_of, wanted)]):
            return Verdict(WRONG, f"it gives {', '.join(found)} in place of {', '.join(types)}")
        errors += [_miss(actual, expected, case) for actual, expected in zip(outputs, wanted, strict=True)]
    if not (error := max(errors, default=0)):
        return Verdict(PASS)
    return Verdict(ROUNDING if error <= _LEEWAY * ROUNDING_ERRORS.get(case.name, 0) else WRONG, f"error {error:.1e}")


def _type_of(array):
    return f"{array.dtype}{list(array.shape)}"


def _miss(actual, expected, case):
    """0 if they match. Integers must be equal, which is more than ONNX's runner asks."""
    if not (dtype := DType.of(expected.dtype)).is_float:
        return 0 if np.array_equal(actual, expected) else np.inf
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        rtol = max(case.rtol, _BFLOAT16_RTOL) if dtype is DType.bfloat16 else case.rtol
        if not (missed := ~np.isclose(actual, expected, rtol, case.atol, equal_nan=True)).any():
            return 0
        error = np.abs(actual - expected)[missed].max() / np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.inf if np.isnan(error) else float(error)

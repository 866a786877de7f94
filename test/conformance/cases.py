"""The node tests that use only the default domain and tensors of Fusile's dtypes."""

import importlib
import os
import pickle
import pkgutil
import random
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx.backend.test.case.node as generators

from fusile import DType

ROOT = Path(__file__).parents[2]


class Case(NamedTuple):
    name: str
    operator: str  # The one under test, also where the model spells out its definition.
    model: bytes
    runs: list  # Pairs of inputs and expected outputs.
    rtol: float
    atol: float


def all_cases():
    """Generating them takes 20 seconds, so they are kept."""
    path = ROOT / "build" / "conformance" / f"onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(_generate(_families())))
        partial.replace(path)
    return pickle.loads(path.read_bytes())


def cases_of_some_operators(count, seed):
    return _generate(random.Random(seed).sample(_families(), count))


def _families():
    return sorted(module.name for module in pkgutil.iter_modules(generators.__path__) if not module.ispkg)


def _generate(families):
    """Importing one of ONNX's modules adds its tests to a list."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        for family in families:
            importlib.import_module(f"{generators.__name__}.{family}")
    models = {test.name: test.model for test in generators._NodeTestCases}
    return [
        Case(
            test.name,
            models.get(test.name.partition("_expanded")[0], test.model).graph.node[-1].op_type,
            test.model.SerializeToString(),
            [(_arrays(inputs), _arrays(expected)) for inputs, expected in test.data_sets],
            test.rtol,
            test.atol,
        )
        for test in sorted(generators._NodeTestCases, key=lambda test: test.name)
        if _is_in_scope(test.model.graph)
    ]


def _is_in_scope(graph):
    codes = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    return codes <= {dtype.value for dtype in DType} and all(node.domain in ("", "ai.onnx") for node in graph.node)


def _arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]

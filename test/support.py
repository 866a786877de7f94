"""What the tests share."""

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType
from fusile.codegen.machine import host_target
from fusile.engine.loading import build_model
from fusile.engine.sources import import_source
from fusile.ir.interpreter import interpret

FLOATS = [dtype for dtype in DType if dtype.is_float]
INTEGERS = [dtype for dtype in DType if dtype.is_integer]


def load(source, *, target=None, threads=2, **options):
    """`session.load`, with the IR verified after every pass, and for any target that this machine can run."""
    imported = import_source(source, options.pop("input_shapes", None))
    return build_model(imported, target or host_target(), threads, verify_each=True, **options)


def graph_of(function, *arrays, shapes=None):
    """A graph whose inputs have the arrays' types, or these symbolic shapes."""
    shapes = shapes or [array.shape for array in arrays]
    types = [TensorType(DType.of(array.dtype), shape) for array, shape in zip(arrays, shapes, strict=True)]
    return Graph("test", function, types)


def outputs(model, *arrays):
    return [tensor.to_numpy() for tensor in model.execute(*arrays)]


def run(function, *arrays, shapes=None, **options):
    """Compile and run a function of graph values. One output comes back bare."""
    results = outputs(load(graph_of(function, *arrays, shapes=shapes), **options), *arrays)
    return results[0] if len(results) == 1 else results


def interpreted(graph, *arrays):
    return interpret(import_source(graph).module, arrays)


def kernel_count(function, *types):
    return len(InferenceSession().load(Graph("test", function, types)).kernels)


def random_array(shape, dtype=DType.float32, seed=0):
    """Normal floats, or integers from all over the dtype's range."""
    rng = np.random.default_rng(seed)
    if dtype is DType.bool:
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape)).astype(dtype.numpy)
    return np.asarray(rng.integers(dtype.lowest, dtype.highest, shape, dtype.numpy, endpoint=True))


def assert_same(actual, expected, rtol=0.0, atol=0.0):
    """Shapes, dtypes and integers match exactly, and NaN equals NaN."""
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if DType.of(actual.dtype).is_float:
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(actual, expected)

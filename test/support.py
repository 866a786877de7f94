"""What the tests share."""

import functools

import numpy as np

from fusile import CPU, DType, Graph, Simulator, Tensor, TensorType
from fusile.engine.loading import build_model
from fusile.engine.sources import import_source
from fusile.engine.starting import target_of
from fusile.ir.interpreter import interpret
from fusile.passes.pipeline import with_checks

DEVICE = CPU()  # conftest.py sets it.
FLOATS = [dtype for dtype in DType if dtype.is_float]
INTEGERS = [dtype for dtype in DType if dtype.is_integer]


def gpu():
    """The simulator, or with `--device cuda` real hardware."""
    return Simulator() if isinstance(DEVICE, CPU) else DEVICE


def hopper():
    """A device for sm_90a: the simulator, or with `--device cuda --target sm_90a` real hardware."""
    return DEVICE if getattr(DEVICE, "target", None) == "sm_90a" else Simulator("sm_90a")


def load(source, *, target=None, device=None, threads=2, checked=False, verify=True, **options):
    """`session.load` for `--device`, or for any target that this CPU can run, with the IR verified after every pass."""
    device = device or (DEVICE if target is None else CPU())
    imported = import_source(source, options.pop("input_shapes", None))
    pipeline = with_checks(options.pop("pipeline", None)) if checked else options.pop("pipeline", None)
    model = build_model(imported, target or target_of(device), threads, pipeline, verify_each=verify, device=device)
    if not isinstance(device, CPU):
        model.execute = functools.partial(_execute_with_host_buffers, model)
    return model


def _execute_with_host_buffers(model, *inputs):
    """Tests look at buffers through NumPy, so take those to the device and back."""
    values = list(model._in_order(inputs))
    pairs = enumerate(zip(model._inputs, values, strict=True))
    on_host = {n: x for n, (info, x) in pairs if info.is_buffer and isinstance(x, Tensor) and x.device == CPU()}
    moved = [value.to(model.device) if number in on_host else value for number, value in enumerate(values)]
    results = type(model).execute(model, *moved)
    for number, tensor in on_host.items():
        tensor.to_numpy()[...] = moved[number].to_numpy()
    return results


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
    return len(load(Graph("test", function, types), verify=False).kernels)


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

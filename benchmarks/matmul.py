"""The matmul against ONNX Runtime and OpenBLAS, and a user's copy of it against the built-in."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import threadpoolctl
from copied_matmul import copy_matmul
from peers import onnx_runtime
from timing import median_times, report

from fusile import DType, Graph, InferenceSession, Model, TensorType, TensorValue, ops

SIZES = ((1024, 1024, 1024), (128, 384, 1536))

rng = np.random.default_rng(0)


def matmul_model(b: np.ndarray, constant: bool) -> onnx.ModelProto:
    """`a @ b` for any number of rows."""
    depth, columns = b.shape
    inputs = f"float[rows,{depth}] a" + ("" if constant else f", float[{depth},{columns}] b")
    text = f'<ir_version: 8, opset_import: ["" : 18]> g ({inputs}) => (float[rows,{columns}] c) {{ c = MatMul(a, b) }}'
    model = onnx.parser.parse_model(text)
    if constant:
        model.graph.initializer.append(onnx.numpy_helper.from_array(b, "b"))
    return model


def against_peers(threads: int, rounds: int) -> None:
    for rows, depth, columns in SIZES:
        a, b = rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns), np.float32)
        for constant in (True, False):
            source, inputs = matmul_model(b, constant), {"a": a} if constant else {"a": a, "b": b}
            model = InferenceSession(num_threads=threads).load(source)
            contenders = {
                "Fusile": functools.partial(model.execute, inputs),
                "ONNX Runtime": functools.partial(onnx_runtime(source.SerializeToString(), threads).run, None, inputs),
                "OpenBLAS": functools.partial(np.matmul, a, b, out=np.empty((rows, columns), np.float32)),
            }
            np.testing.assert_allclose(model.execute(inputs)[0].to_numpy(), a.astype(np.float64) @ b, rtol=0, atol=1e-3)
            with threadpoolctl.threadpool_limits(threads):
                times = median_times(contenders, rounds)
            speed = f" ({2 * rows * depth * columns / times['Fusile'] / 1e9:.0f} GFLOP/s)"
            report(f"matmul {rows}x{depth}x{columns}, {'constant b' if constant else 'b an input'}", times, speed)


def dense_layer(matmul: Callable[..., TensorValue], weights: np.ndarray, bias: np.ndarray, threads: int) -> Model:
    with Graph("layer", input_types=[TensorType(DType.float32, ["rows", len(weights)])]) as graph:
        graph.output(ops.gelu(matmul(graph.inputs[0], ops.constant(weights)) + ops.constant(bias)))
    return InferenceSession(num_threads=threads).load(graph)


def users_copy(threads: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        matmuls = {"user's copy": copy_matmul(Path(folder)), "built-in": ops.matmul}
        for rows, depth, columns in SIZES:
            x, weights, bias = (rng.standard_normal(s, np.float32) for s in ((rows, depth), (depth, columns), columns))
            models = {name: dense_layer(matmul, weights, bias, threads) for name, matmul in matmuls.items()}
            np.testing.assert_array_equal(*(model.execute(x)[0].to_numpy() for model in models.values()))
            times = median_times({name: functools.partial(model.execute, x) for name, model in models.items()}, rounds)
            kernels = " and ".join(str(len(model.kernels)) for model in models.values())
            report(f"matmul {rows}x{depth}x{columns} + bias + GELU", times, f" (kernels: {kernels})")

"""The matmul against the frameworks and against OpenBLAS, and a user's copy of it against the built-in."""

import functools
import operator
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import threadpoolctl
import torch
from copied_matmul import copy_matmul
from frameworks import aligned, onnx_model, ort, pytorch, xla
from results import Result, report, report_lowest, report_mean
from timing import BLOCK, check, median_times

from fusile import DType, Graph, InferenceSession, Model, TensorType, TensorValue, ops

SIZES = ((1024, 1024, 1024), (128, 384, 1536))

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Shape:
    rows: int
    depth: int
    columns: int
    constant: bool = False  # Whether the right operand is a weight, which a contender may pack beforehand.
    batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        sizes = f"{self.rows}x{self.depth}x{self.columns}"
        return f"matmul {self.batch[0]}x[{sizes}]" if self.batch else f"matmul {sizes}{', constant' * self.constant}"

    def operands(self) -> list[np.ndarray]:
        shapes = (*self.batch, self.rows, self.depth), (*self.batch, self.depth, self.columns)
        return [aligned(rng.standard_normal(shape, np.float32)) for shape in shapes]

    def model(self, b: np.ndarray, symbolic: bool) -> onnx.ModelProto:
        batch = "".join("batch," if symbolic else f"{size}," for size in self.batch)
        rows = batch + ("rows" if symbolic else str(self.rows))
        right = "" if self.constant else f", float[{batch}{self.depth},{self.columns}] b"
        signature = f"(float[{rows},{self.depth}] a{right}) => (float[{rows},{self.columns}] c)"
        return onnx_model(signature, "c = MatMul(a, b)", {"b": b} if self.constant else {})


SQUARE = (
    *(Shape(size, size, size) for size in (64, 128)),
    Shape(256, 256, 256, constant=True),
    Shape(512, 512, 512),
    Shape(1024, 1024, 1024, constant=True),
    *(Shape(size, size, size) for size in (1024, 2048)),
)
SKINNY = (
    Shape(1, 4096, 4096, constant=True),
    Shape(4, 1024, 4096, constant=True),
    Shape(16, 768, 3072, constant=True),
    Shape(128, 384, 1536, constant=True),
    Shape(4096, 64, 64, constant=True),
    Shape(4096, 1024, 16, constant=True),
    Shape(32, 4096, 32),
)
ODD = (Shape(127, 255, 129), Shape(197, 768, 1000, constant=True), Shape(1000, 1001, 999))
BATCHED = (Shape(128, 64, 128, batch=(12,)), Shape(128, 128, 32, batch=(96,)), Shape(16, 16, 16, batch=(512,)))
SHAPES = (*SQUARE, *SKINNY, *ODD, *BATCHED)


def against_frameworks(threads: int, rounds: int) -> None:
    family = f"{len(SHAPES)} matmul shapes"
    results = [_compare(shape, family, threads, rounds) for shape in SHAPES]
    report_mean(family, results, target=1.0)
    report_lowest(family, results, target=0.9)


@torch.inference_mode()
def _compare(shape: Shape, family: str, threads: int, rounds: int) -> Result:
    a, b = shape.operands()
    inputs = {"a": a} if shape.constant else {"a": a, "b": b}
    model = InferenceSession(num_threads=threads).load(shape.model(b, symbolic=True))
    contenders = {
        "Fusile": functools.partial(model.execute, *inputs.values()),
        "ONNX Runtime": ort(shape.model(b, symbolic=False), inputs, threads),
        **(pytorch(_linear(b), [a]) if shape.constant else pytorch(torch.matmul, [a, b])),
        **xla(operator.matmul, [a, b]),
    }
    if shape.constant:
        contenders["PyTorch (untransposed)"] = functools.partial(torch.matmul, *map(torch.from_numpy, (a, b)))
    with threadpoolctl.threadpool_limits(1, "blas"):  # Its threads would spin for long.
        check(contenders, a.astype(np.float64) @ b, 1e-3)
    times = median_times(contenders, rounds, BLOCK / 3)
    return report(
        str(shape), times, f"{2 * a.size * shape.columns / times['Fusile'] / 1e9:.0f} GFLOP/s", part_of=family
    )


def _linear(b: np.ndarray) -> torch.nn.Module:
    """The form in which Inductor packs a weight."""
    layer = torch.nn.Linear(*b.shape, bias=False).eval()
    layer.weight.copy_(torch.from_numpy(b).T)
    return layer


def against_openblas(threads: int, rounds: int) -> None:
    for shape in (Shape(*sizes, constant) for sizes in SIZES for constant in (True, False)):
        a, b = shape.operands()
        model = InferenceSession(num_threads=threads).load(shape.model(b, symbolic=True))
        contenders = {
            "Fusile": functools.partial(model.execute, *([a] if shape.constant else [a, b])),
            "OpenBLAS": functools.partial(np.matmul, a, b, out=np.empty((shape.rows, shape.columns), np.float32)),
        }
        with threadpoolctl.threadpool_limits(threads, "blas"):
            check(contenders, a.astype(np.float64) @ b, 1e-3)
            report(f"{shape}, NumPy", median_times(contenders, rounds))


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
            report(f"matmul {rows}x{depth}x{columns} + bias + GELU", times, f"kernels: {kernels}")

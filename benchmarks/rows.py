"""Fused work on rows, which memory limits. Each is written in every framework as its users would write it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
import torch
from frameworks import aligned, onnx_model, ort, pytorch, xla
from results import report
from timing import BLOCK, check, median_times
from torch.nn import functional

from fusile import DType, Graph, InferenceSession, TensorType, ops

ROWS, WIDTH, HEADS, LENGTH, SCALE = 2048, 1024, 12, 512, 0.125

rng = np.random.default_rng(0)


@dataclass(frozen=True)
class Work:
    """A function of two inputs, `x` and `y`, and of the constants. Its result `z` has the shape of `x`."""

    name: str
    shapes: Sequence[Sequence[int | str]]  # As Fusile sees them.
    inputs: Sequence[np.ndarray]
    fusile: Callable[..., Any]
    torch: Callable[..., Any]
    jax: Callable[..., Any]
    onnx: dict[str, str]  # By contender.
    constants: dict[str, np.ndarray] = field(default_factory=dict)


def _normal(*shape: int) -> np.ndarray:
    return aligned(rng.standard_normal(shape, np.float32))


def add_and_layer_norm() -> Work:
    # ONNX Runtime's fused op takes rank 3.
    return Work(
        f"Add + layer norm {ROWS}x{WIDTH}",
        [[1, "rows", WIDTH]] * 2,
        [_normal(1, ROWS, WIDTH), _normal(1, ROWS, WIDTH)],
        lambda x, y, weight, bias: ops.layer_norm(x + y, weight, bias),
        lambda x, y, weight, bias: functional.layer_norm(x + y, [WIDTH], weight, bias),
        lambda x, y, weight, bias: jax.nn.standardize(x + y, epsilon=1e-5) * weight + bias,
        {
            "ONNX Runtime": "t = Add(x, y) z = LayerNormalization(t, weight, bias)",
            "ONNX Runtime (fused)": "z = com.microsoft.SkipLayerNormalization<epsilon = 1e-5>(x, y, weight, bias)",
        },
        {"weight": _normal(WIDTH), "bias": _normal(WIDTH)},
    )


def swiglu() -> Work:
    return Work(
        f"SwiGLU {ROWS}x{WIDTH}",
        [["rows", WIDTH]] * 2,
        [_normal(ROWS, WIDTH), _normal(ROWS, WIDTH)],
        lambda x, y: ops.silu(x) * y,
        lambda x, y: functional.silu(x) * y,
        lambda x, y: jax.nn.silu(x) * y,
        {
            "ONNX Runtime": "s = Sigmoid(x) t = Mul(x, s) z = Mul(t, y)",
            "ONNX Runtime (fused)": "t = com.microsoft.QuickGelu<alpha = 1.0>(x) z = Mul(t, y)",
        },
    )


def masked_softmax() -> Work:
    causal = np.where(np.tri(LENGTH, dtype=bool), np.float32(0), np.float32(-np.inf))
    return Work(
        f"Scale + mask + softmax {HEADS}x{LENGTH}x{LENGTH}",
        [["heads", "queries", "keys"], ["queries", "keys"]],
        [_normal(HEADS, LENGTH, LENGTH), aligned(causal)],
        lambda x, y: ops.softmax(x * SCALE + y),
        lambda x, y: torch.softmax(torch.add(y, x, alpha=SCALE), -1),
        lambda x, y: jax.nn.softmax(x * SCALE + y),
        {"ONNX Runtime": f"c = Constant<value = float {{{SCALE}}}>() s = Mul(x, c) t = Add(s, y) z = Softmax(t)"},
    )


def against_frameworks(threads: int, rounds: int) -> None:
    for make in (add_and_layer_norm, swiglu, masked_softmax):
        _compare(make(), threads, rounds)


@torch.inference_mode()
def _compare(work: Work, threads: int, rounds: int) -> None:
    (x, y), constants = work.inputs, [*work.constants.values()]

    def ours(function: Callable[..., Any]) -> Callable[[], object]:
        graph = Graph("work", function, [TensorType(DType.float32, shape) for shape in work.shapes])
        return functools.partial(InferenceSession(num_threads=threads).load(graph).execute, x, y)

    signature = f"(float{list(x.shape)} x, float{list(y.shape)} y) => (float{list(x.shape)} z)"
    models = {name: onnx_model(signature, body, work.constants) for name, body in work.onnx.items()}
    contenders = {
        "Fusile": ours(lambda x, y: work.fusile(x, y, *map(ops.constant, constants))),
        **{name: ort(model, {"x": x, "y": y}, threads) for name, model in models.items()},
        **pytorch(work.torch, [x, y, *constants]),
        **xla(work.jax, [x, y, *constants]),
    }
    check(contenders, work.torch(*(torch.from_numpy(array).double() for array in (x, y, *constants))), 1e-5)

    # A plain sum of the same inputs moves the same bytes through the same caches. The faster one gives the bandwidth.
    sums = {
        "Fusile's sum": ours(lambda x, y: x + y),
        "PyTorch's sum": functools.partial(torch.add, *map(torch.from_numpy, (x, y)), out=torch.empty(x.shape)),
    }
    check(sums, x + y, 0)
    times = median_times(contenders | sums, rounds, BLOCK / 2)
    floor = min(times.pop(name) for name in sums)
    note = f"a plain sum moves {(2 * x.nbytes + y.nbytes) / floor / 1e9:.0f} GB/s"
    report(work.name, times, note, target=1.3, bandwidth=floor / times["Fusile"])

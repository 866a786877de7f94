"""A transformer block in the graph DSL: compile it, list its kernels, check it against NumPy and time it."""

import math
import statistics
import sys
import time

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType, TensorValue, ops

WIDTH, HEADS, HIDDEN = 384, 12, 1536
HEAD_WIDTH = WIDTH // HEADS

rng = np.random.default_rng(0)
SHAPES = {name: (WIDTH, WIDTH) for name in ("query", "key", "value", "mix")}
SHAPES |= {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
WEIGHTS = {name: rng.standard_normal(shape, np.float32) / math.sqrt(shape[0]) for name, shape in SHAPES.items()}
BIASES = {name: rng.standard_normal(shape[1], np.float32) / 10 for name, shape in SHAPES.items()}


def block(x: TensorValue) -> TensorValue:
    batch, length, _ = x.shape

    def linear(x: TensorValue, name: str) -> TensorValue:
        return x @ ops.constant(WEIGHTS[name]) + ops.constant(BIASES[name])

    def heads(name: str) -> TensorValue:
        return linear(x, name).reshape(batch, length, HEADS, HEAD_WIDTH).transpose(0, 2, 1, 3)

    scores = heads("query") @ heads("key").mT / math.sqrt(HEAD_WIDTH)
    attended = (ops.softmax(scores) @ heads("value")).transpose(0, 2, 1, 3).reshape(batch, length, WIDTH)
    x = ops.layer_norm(x + linear(attended, "mix"))
    return ops.layer_norm(x + linear(ops.gelu(linear(x, "up")), "down"))


def reference(x: np.ndarray) -> np.ndarray:
    """The same block in NumPy, in float64."""

    def linear(x: np.ndarray, name: str) -> np.ndarray:
        return x @ WEIGHTS[name].astype(np.float64) + BIASES[name]

    def norm(x: np.ndarray) -> np.ndarray:
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    query, key, value = (linear(x, name).reshape(*x.shape[:2], HEADS, -1) for name in ("query", "key", "value"))
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(HEAD_WIDTH))
    attended = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), value)
    x = norm(x + linear(attended.reshape(x.shape), "mix"))
    up = linear(x, "up")
    return norm(x + linear(up / 2 * (1 + np.vectorize(math.erf)(up / math.sqrt(2))), "down"))


graph = Graph("block", block, [TensorType(DType.float32, ["batch", "length", WIDTH], "x")])


def main() -> None:
    session, start = InferenceSession(), time.perf_counter()
    model = session.load(graph)
    print(f"Compiled a transformer block for any batch and length in {time.perf_counter() - start:.1f} s.\n")
    for number, kernel in enumerate(model.kernels, 1):
        print(f"  kernel {number:2}: {' + '.join(kernel.ops)}")
    print()

    inputs = [rng.standard_normal((*size, WIDTH), np.float32) for size in ((1, 128), (4, 37))]
    times = []
    for x in inputs:  # Before NumPy's own threads start to compete for the cores.
        starts = [(model.execute(x), time.perf_counter())[1] for _ in range(50)]
        times.append(statistics.median(np.diff(starts)))
    for x, seconds in zip(inputs, times, strict=True):
        error = np.abs(model.execute(x)[0].to_numpy() - reference(x)).max()
        size = f"{x.shape[0]} x {x.shape[1]:3}"
        print(f"{size}: {seconds * 1e3:.2f} ms on {session.num_threads} threads, within {error:.1e} of NumPy")
        if not error < 1e-4:
            sys.exit("That is too far from NumPy.")


if __name__ == "__main__":
    main()

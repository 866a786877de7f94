"""Prints the seconds from a loaded library to a model's first result, the CPU seconds, and a few of its numbers.

`starting.py` starts it with empty caches.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable

import numpy as np


def fusile(model: str, path: str, inputs: list[np.ndarray], threads: int) -> Callable[[], object]:
    """What is timed includes importing the compiler and reading the file."""
    from fusile import InferenceSession

    return lambda: InferenceSession(num_threads=threads).load(path).execute(*inputs)[0]


def inductor(model: str, path: str, inputs: list[np.ndarray], threads: int) -> Callable[[], object]:
    """What is timed leaves out importing PyTorch and loading the weights, and has no freezing, which takes longer."""
    import real_models
    import torch

    torch.set_num_threads(threads)
    module = real_models.minilm_module() if model == "MiniLM" else real_models.RESNET_50.module
    return torch.inference_mode()(lambda: torch.compile(module)(*map(torch.from_numpy, inputs)))


def cpu_seconds() -> float:
    """Of this process and of the children that have ended."""
    return sum(os.times()[:4])


if __name__ == "__main__":
    contender, model, path, threads = sys.argv[1:]
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    inputs = [np.ones((1, 128), np.int64) for _ in range(3)] if model == "MiniLM" else [image]
    with contextlib.redirect_stdout(sys.stderr):
        first_result = {"Fusile": fusile, "torch.compile": inductor}[contender](model, path, inputs, int(threads))
        start, used = time.perf_counter(), cpu_seconds()
        result = first_result()
    print(time.perf_counter() - start, cpu_seconds() - used, *np.from_dlpack(result).flat[:8])

"""`ops.attention` against PyTorch's `scaled_dot_product_attention`."""

import functools
import importlib.util

import numpy as np
from results import report
from timing import median_times

from fusile import DType, Graph, InferenceSession, TensorType, ops

# Batch, heads, key heads, queries, keys, head size, and whether it is causal. One query sees every key anyway.
CASES = (
    (8, 12, 12, 128, 128, 32, False),
    (1, 9, 3, 128, 128, 64, True),
    (1, 32, 8, 2048, 2048, 128, True),
    (1, 9, 3, 1, 128, 64, False),
    (1, 32, 8, 1, 8192, 128, False),
)


def against_pytorch(threads: int, rounds: int) -> None:
    if importlib.util.find_spec("torch") is None:
        print("attention: PyTorch is not installed; `make test-torch` installs it")
        return
    import torch

    torch.set_num_threads(threads)
    rng = np.random.default_rng(0)
    for batch, heads, key_heads, queries, keys, size, causal in CASES:
        q = rng.standard_normal((batch, heads, queries, size), np.float32)
        k, v = rng.standard_normal((2, batch, key_heads, keys, size), np.float32)
        shapes = [["batch", heads, "queries", size], *[["batch", key_heads, "keys", size]] * 2]
        types = [TensorType(DType.float32, shape) for shape in shapes]
        graph = Graph("attention", functools.partial(ops.attention, causal=causal), types)
        ours = functools.partial(InferenceSession(num_threads=threads).load(graph).execute, q, k, v)
        peer = torch.nn.functional.scaled_dot_product_attention
        theirs = functools.partial(peer, *map(torch.from_numpy, (q, k, v)), is_causal=causal, enable_gqa=True)
        np.testing.assert_allclose(ours()[0].to_numpy(), theirs().numpy(), rtol=0, atol=1e-5)
        times = median_times({"Fusile": ours, "PyTorch": theirs}, rounds)
        flops = 4 * batch * heads * size * queries * ((keys + 1) / 2 if causal else keys)
        work = f"attention {batch}x{heads}/{key_heads}x{queries}x{keys}x{size}{', causal' * causal}"
        report(work, times, f"{flops / times['Fusile'] / 1e9:.0f} GFLOP/s")

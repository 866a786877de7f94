"""all-MiniLM-L6-v2: running it against ONNX Runtime, and compiling it against torch.compile."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from peers import onnx_runtime
from timing import median_times, report

from fusile import InferenceSession

rng = np.random.default_rng(0)


def run_time(threads: int, rounds: int) -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, peer = InferenceSession(num_threads=threads).load(path), onnx_runtime(path, threads)
    for shape in ((1, 16), (1, 128), (8, 128)):
        ids = rng.integers(0, 30522, shape)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        ours, theirs = functools.partial(model.execute, inputs), functools.partial(peer.run, None, inputs)
        np.testing.assert_allclose(ours()[0].to_numpy(), theirs()[0], rtol=0, atol=1e-4)
        times = median_times({"Fusile": ours, "ONNX Runtime": theirs}, rounds)
        report(f"MiniLM {shape[0]}x{shape[1]}", times, f" ({len(model.kernels)} launches)")


def compile_time(threads: int, rounds: int) -> None:
    def cold(name: str) -> float:
        with tempfile.TemporaryDirectory() as empty:
            caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "FUSILE_CACHE_DIR", "TMPDIR"), empty)
            command = [sys.executable, Path(__file__).with_name("cold_compile.py"), name, str(threads)]
            finished = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True)
        if finished.returncode:
            sys.exit(f"{name} failed:\n{finished.stderr}")
        return float(finished.stdout.split()[-1])

    report("MiniLM cold compile", {name: cold(name) for name in ("Fusile", "torch.compile")})

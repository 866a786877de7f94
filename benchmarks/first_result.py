"""Loads MiniLM with one contender and runs it once. `starting.py` starts it.

It prints the system's clock, the process's peak resident megabytes, and a few of the result's numbers.
"""

import sys
import time
from pathlib import Path

import numpy as np

contender, path, batch, threads = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
ids = np.random.default_rng(0).integers(0, 30522, (batch, 128))
inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
if contender == "Fusile":
    from fusile import InferenceSession

    result = InferenceSession(num_threads=threads).load(path).execute(inputs)[0].to_numpy()
else:
    from peers import onnx_runtime

    result = onnx_runtime(path, threads).run(None, inputs)[0]
ended = time.monotonic()
# `getrusage` would count the parent's memory, from before the exec.
peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
print(ended, peak, *result[0, 0, :8])

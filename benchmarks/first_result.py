"""Loads MiniLM with one contender, runs it once, and prints the system's clock. `warm_start.py` starts it."""

import sys
import time

import numpy as np

contender, path, threads = sys.argv[1], sys.argv[2], int(sys.argv[3])
inputs = {name: np.ones((1, 128), np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")}
if contender == "Fusile":
    from fusile import InferenceSession

    result = InferenceSession(num_threads=threads).load(path).execute(inputs)[0].to_numpy()
else:
    from peers import onnx_runtime

    result = onnx_runtime(path, threads).run(None, inputs)[0]
print(time.monotonic(), *result[0, 0, :8])

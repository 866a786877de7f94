"""MiniLM from a new process to its first result, with the compile cache and the system's file cache warm."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from timing import report

CONTENDERS = ("Fusile", "ONNX Runtime")


def minilm(threads: int, rounds: int) -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with tempfile.TemporaryDirectory() as folder:
        # Both get bytecode files, as an installed package has, even if this shell forbids writing them.
        caches = {"FUSILE_CACHE_DIR": folder, "FUSILE_CACHE_SIZE": "", "PYTHONPYCACHEPREFIX": folder}
        environment = os.environ | caches | {"PYTHONDONTWRITEBYTECODE": ""}

        def start(name: str) -> tuple[float, list[float]]:
            command = [sys.executable, Path(__file__).with_name("first_result.py"), name, path, str(threads)]
            began = time.monotonic()
            finished = subprocess.run(command, env=environment, capture_output=True, text=True)
            if finished.returncode:
                sys.exit(f"{name} failed:\n{finished.stderr}")
            ended, *numbers = map(float, finished.stdout.split())
            return ended - began, numbers

        for name in CONTENDERS:
            start(name)
        runs = [[start(name) for name in CONTENDERS] for _ in range(rounds)]
    for (_, ours), (_, theirs) in runs:
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    times = {name: statistics.median(run[number][0] for run in runs) for number, name in enumerate(CONTENDERS)}
    report("MiniLM warm start", times)

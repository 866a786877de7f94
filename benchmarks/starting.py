"""What it takes a new process to reach its first result: with empty caches, and with warm ones."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from real_models import RESNET_50, minilm_file
from results import report


class Start(NamedTuple):
    seconds: float
    peak_megabytes: float


def cold_compile(threads: int, rounds: int) -> None:
    """The median of up to three turns each."""
    for model, path in (("MiniLM", minilm_file()), ("ResNet-50", RESNET_50.file("onnx"))):
        runs: dict[str, list[list[float]]] = {"Fusile": [], "torch.compile": []}
        for name in [*runs] * min(rounds, 3):
            with tempfile.TemporaryDirectory() as empty:
                caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "FUSILE_CACHE_DIR", "TMPDIR"), empty)
                runs[name].append(_numbers_from("cold_start.py", name, model, path, threads, environment=caches))
        np.testing.assert_allclose(*(np.array(each)[:, 2:] for each in runs.values()), rtol=0, atol=1e-3)
        medians = {name: np.median(each, axis=0).tolist() for name, each in runs.items()}
        note = "CPU time " + " and ".join(f"{median[1]:.1f} s" for median in medians.values())
        report(f"{model}, cold compile", {name: median[0] for name, median in medians.items()}, note, target=5)


def warm_start(threads: int, rounds: int) -> None:
    report("MiniLM warm start", {name: start.seconds for name, start in _warm_starts(1, threads, rounds).items()})


def peak_memory(threads: int, rounds: int) -> None:
    peaks = {name: start.peak_megabytes for name, start in _warm_starts(8, threads, min(rounds, 3)).items()}
    report("MiniLM 8x128, peak memory", peaks, unit="MB", target=1)


def _warm_starts(batch: int, threads: int, rounds: int) -> dict[str, Start]:
    """Each contender's medians, with the compile cache and the system's file cache warm."""
    path, names = minilm_file(), ("Fusile", "ONNX Runtime")
    with tempfile.TemporaryDirectory() as folder:
        # Both get bytecode files, as an installed package has, even if this shell forbids writing them.
        caches = {"FUSILE_CACHE_DIR": folder, "FUSILE_CACHE_SIZE": "", "PYTHONPYCACHEPREFIX": folder}
        environment = caches | {"PYTHONDONTWRITEBYTECODE": ""}

        def start(name: str) -> list[float]:
            began = time.monotonic()
            ended, *rest = _numbers_from("first_result.py", name, path, batch, threads, environment=environment)
            return [ended - began, *rest]

        _, *runs = [{name: start(name) for name in names} for _ in range(1 + rounds)]
    for run in runs:
        np.testing.assert_allclose(*(numbers[2:] for numbers in run.values()), rtol=0, atol=1e-4)
    return {name: Start(*(statistics.median(run[name][n] for run in runs) for n in range(2))) for name in names}


def _numbers_from(script: str, contender: str, *arguments: object, environment: Mapping[str, str]) -> list[float]:
    command = [sys.executable, Path(__file__).with_name(script), contender, *map(str, arguments)]
    finished = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if finished.returncode:
        sys.exit(f"{contender} failed:\n{finished.stderr}")
    return [*map(float, finished.stdout.split())]

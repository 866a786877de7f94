"""all-MiniLM-L6-v2 from a C program, against the same model in the JIT."""

import functools
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from results import report
from timing import BLOCK, PAUSE, median_times

from fusile import InferenceSession


def against_jit(threads: int, rounds: int) -> None:
    model = InferenceSession(num_threads=threads).load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    with tempfile.TemporaryDirectory() as folder:
        model.export(library := f"{folder}/libnet.so")
        source, program = Path(__file__).with_name("timed_calls.c"), f"{folder}/timed_calls"
        subprocess.run(["cc", "-O2", f"-I{folder}", source, library, "-o", program], check=True)
        with subprocess.Popen([program, str(threads)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as c:
            for rows, length in ((1, 16), (1, 128), (8, 128)):
                ids = np.arange(rows * length).reshape(rows, length) * 29  # As in the C program.
                run = functools.partial(model.execute, ids, np.ones_like(ids), np.zeros_like(ids))
                from_c, from_python = [], []
                for _ in range(rounds):
                    time.sleep(PAUSE)
                    print(rows, length, BLOCK, file=c.stdin, flush=True)
                    from_c.append(statistics.median(map(float, c.stdout.readline().split())))
                    from_python.append(median_times({"JIT": run}, 1)["JIT"])
                times = {"from C": statistics.median(from_c), "JIT": statistics.median(from_python)}
                report(f"MiniLM {rows}x{length}, exported", times)

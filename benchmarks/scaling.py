"""How compile time and memory grow from a chain of 2,000 nodes to one of 20,000. Each runs in a process of its own."""

import argparse
import concurrent.futures
import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Sequence

import chains

from fusile import InferenceSession

FRONT_ENDS = {"onnx": chains.as_onnx, "dsl": chains.from_dsl}
SIZES = (2_000, 20_000)


def _cold_compile(kind: str, front_end: str, nodes: int) -> tuple[float, float]:
    """The CPU seconds, and the megabytes by which the process's peak grows. A graph's time includes building it."""
    with tempfile.TemporaryDirectory() as os.environ["FUSILE_CACHE_DIR"]:
        session = InferenceSession()
        session.load(FRONT_ENDS[front_end]("residual", 6))  # Imports and other fixed costs would flatter the ratio.
        model = chains.as_onnx(kind, nodes) if front_end == "onnx" else None
        peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
        session.load(model or chains.from_dsl(kind, nodes))
        return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak) / 1024


def compare(kinds: Sequence[str], front_ends: Sequence[str], sizes: Sequence[int]) -> None:
    print(f"Cold compiles of {sizes[0]:,} and {sizes[1]:,} nodes. Linear growth is {sizes[1] / sizes[0]:.0f}x.")
    fresh = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, fresh, max_tasks_per_child=1) as pool:
        for kind, front_end in ((kind, front_end) for kind in kinds for front_end in front_ends):
            (short, less), (long, more) = (pool.submit(_cold_compile, kind, front_end, n).result() for n in sizes)
            seconds = f"time {long / short:4.1f}x ({short:.1f} s, {long:.1f} s)"
            memory = f"memory {more / max(less, 1):4.1f}x ({less:.0f} MB, {more:.0f} MB)"
            print(f"{f'{kind}, {front_end}':<22}{seconds:<36}{memory}", flush=True)


def every_chain(threads: int, rounds: int) -> None:
    compare(list(chains.CHAINS), ["onnx"], SIZES)
    compare(["residual"], ["dsl"], SIZES)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", choices=chains.CHAINS, action="append")
    parser.add_argument("--front-end", choices=FRONT_ENDS, action="append")
    parser.add_argument("--nodes", type=int, nargs=2, default=SIZES)
    arguments = parser.parse_args()
    compare(arguments.kind or list(chains.CHAINS), arguments.front_end or list(FRONT_ENDS), arguments.nodes)

"""Fusile against its peers, interleaved in one run with equal threads. `make bench` runs it all."""

import argparse
import importlib.metadata
import platform
import re
from pathlib import Path

import attention
import exported
import frameworks
import llama
import mandelbrot
import matmul
import networks
import overhead
import ranks
import results
import rows
import scaling
import starting
import threadpoolctl

# The suites that have targets. `--only targets` runs them all.
TARGETS = {
    "minilm": networks.minilm,
    "networks": networks.larger,
    "rows": rows.against_frameworks,
    "matmul": matmul.against_frameworks,
    "compile": starting.cold_compile,
    "memory": starting.peak_memory,
}
SUITES = TARGETS | {
    "openblas": matmul.against_openblas,
    "copied-matmul": matmul.users_copy,
    "attention": attention.against_pytorch,
    "mandelbrot": mandelbrot.against_numba,
    "overhead": overhead.tiny_graph,
    "warm-start": starting.warm_start,
    "exported": exported.against_jit,
    "llama": llama.against_llama_cpp,
    "ranks": ranks.two_ranks,
    "scaling": scaling.every_chain,
}
PEERS = {"ONNX Runtime": "onnxruntime", "PyTorch": "torch", "JAX": "jax", "Numba": "numba"}


def setting(threads: int) -> str:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    peers = [f"{name} {importlib.metadata.version(package)}" for name, package in PEERS.items()]
    peers += [
        f"OpenBLAS {x['version']} ({x['architecture']})" for x in threadpoolctl.threadpool_info() if "architecture" in x
    ]
    return f"{threads} threads on {cpu[1] if cpu else platform.machine()}; {', '.join(peers)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["targets", *SUITES], action="append")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--json", type=Path, metavar="FILE", help="save the results, for chart.py")
    arguments = parser.parse_args()
    frameworks.configure(arguments.threads)
    print(described := setting(arguments.threads))
    print("Each ratio is the fastest peer's time over that of the first contender, which is ours.\n")
    for choice in arguments.only or SUITES:
        for name in TARGETS if choice == "targets" else [choice]:
            SUITES[name](arguments.threads, arguments.rounds)
            if arguments.json:
                results.save(arguments.json, described)


if __name__ == "__main__":
    main()

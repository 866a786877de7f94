"""Fusile against its peers, interleaved in one run with equal threads. `make bench` runs it all."""

import argparse

import attention
import exported
import llama
import mandelbrot
import matmul
import minilm
import networks
import numba
import onnxruntime
import overhead
import scaling
import threadpoolctl
import warm_start

SUITES = {
    "minilm": minilm.run_time,
    "networks": networks.against_onnx_runtime,
    "matmul": matmul.against_peers,
    "copied-matmul": matmul.users_copy,
    "attention": attention.against_pytorch,
    "mandelbrot": mandelbrot.against_numba,
    "overhead": overhead.tiny_graph,
    "warm-start": warm_start.minilm,
    "exported": exported.against_jit,
    "llama": llama.against_llama_cpp,
    "compile": minilm.compile_time,
    "scaling": scaling.every_chain,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SUITES, action="append")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=16)
    arguments = parser.parse_args()
    blas = [
        f"OpenBLAS {x['version']} ({x['architecture']})" for x in threadpoolctl.threadpool_info() if "architecture" in x
    ]
    peers = [f"ONNX Runtime {onnxruntime.__version__}", f"Numba {numba.__version__}", *blas]
    print(f"{arguments.threads} threads; {'; '.join(peers)}")
    print("Each ratio is the fastest peer's time over that of the first contender, which is ours.\n")
    for name in arguments.only or SUITES:
        SUITES[name](arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()

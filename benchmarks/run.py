"""Fusile against its peers, interleaved in one run with equal threads. `make bench` runs it all."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import threadpoolctl
from huggingface_hub import hf_hub_download
from timing import median_times, report

from fusile import InferenceSession

rng = np.random.default_rng(0)


def onnx_runtime(model: str | bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def minilm(threads: int, rounds: int) -> None:
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, peer = InferenceSession(num_threads=threads).load(path), onnx_runtime(path, threads)
    for shape in ((1, 16), (1, 128), (8, 128)):
        ids = rng.integers(0, 30522, shape)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        ours, theirs = functools.partial(model.execute, inputs), functools.partial(peer.run, None, inputs)
        np.testing.assert_allclose(ours()[0].to_numpy(), theirs()[0], rtol=0, atol=1e-4)
        times = median_times({"Fusile": ours, "ONNX Runtime": theirs}, rounds)
        report(f"MiniLM {shape[0]}x{shape[1]}", times, f" ({len(model.kernels)} launches)")


def matmul_model(b: np.ndarray, constant: bool) -> onnx.ModelProto:
    """`a @ b` for any number of rows."""
    depth, columns = b.shape
    inputs = f"float[rows,{depth}] a" + ("" if constant else f", float[{depth},{columns}] b")
    text = f'<ir_version: 8, opset_import: ["" : 18]> g ({inputs}) => (float[rows,{columns}] c) {{ c = MatMul(a, b) }}'
    model = onnx.parser.parse_model(text)
    if constant:
        model.graph.initializer.append(onnx.numpy_helper.from_array(b, "b"))
    return model


def matmul(threads: int, rounds: int) -> None:
    for rows, depth, columns in ((1024, 1024, 1024), (128, 384, 1536)):
        a, b = rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns), np.float32)
        for constant in (True, False):
            source, inputs = matmul_model(b, constant), {"a": a} if constant else {"a": a, "b": b}
            model = InferenceSession(num_threads=threads).load(source)
            contenders = {
                "Fusile": functools.partial(model.execute, inputs),
                "ONNX Runtime": functools.partial(onnx_runtime(source.SerializeToString(), threads).run, None, inputs),
                "OpenBLAS": functools.partial(np.matmul, a, b, out=np.empty((rows, columns), np.float32)),
            }
            np.testing.assert_allclose(model.execute(inputs)[0].to_numpy(), a.astype(np.float64) @ b, rtol=0, atol=1e-3)
            with threadpoolctl.threadpool_limits(threads):
                times = median_times(contenders, rounds)
            speed = f" ({2 * rows * depth * columns / times['Fusile'] / 1e9:.0f} GFLOP/s)"
            report(f"matmul {rows}x{depth}x{columns}, {'constant b' if constant else 'b an input'}", times, speed)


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


SUITES = {"minilm": minilm, "matmul": matmul, "compile": compile_time}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SUITES, action="append")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=16)
    arguments = parser.parse_args()
    blas = [
        f"OpenBLAS {x['version']} ({x['architecture']})" for x in threadpoolctl.threadpool_info() if "architecture" in x
    ]
    print(f"{arguments.threads} threads; ONNX Runtime {onnxruntime.__version__}; {'; '.join(blas)}")
    print("Each ratio is the fastest peer's time over Fusile's.\n")
    for name in arguments.only or SUITES:
        SUITES[name](arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()

"""`make gpu-check`: the tests, the simulator's comparison and the benchmarks on a real GPU, in under 8 minutes.

It runs this checkout with the Python that started it, and installs nothing.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIMIT = 470  # Seconds.
LEFT_OUT = "not at hand, so its tests were left out"
HOPPER_TESTS = [
    "test/gpu/test_hopper.py",
    "test/library/test_hopper_kernels.py",
    "test/passes/gpu/test_pipeline_loops.py",
]

# It fails with one line where a package or the GPU is missing.
PROBE = """
import sys
try:
    import fusile
    fusile.Accelerator(), fusile.Graph
    import pytest, xdist
except (ImportError, fusile.FusileError) as error:
    sys.exit(f"gpu-check cannot run: {error}")
"""

HAS_HOPPER = """
import sys, fusile
try:
    fusile.Accelerator(target="sm_90a")
except fusile.FusileError as error:
    sys.exit(str(error))
"""

HAS_RANKS = """
import sys, fusile.distributed
from fusile.runtime.ranks.libraries import nvidia_library
try:
    fusile.distributed.rank(), nvidia_library("nccl", "NCCL"), nvidia_library("nvshmem_host", "NVSHMEM")
except fusile.FusileError as error:
    sys.exit(str(error))
"""

DOWNLOAD = """
import sys
try:
    import huggingface_hub
    huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
except Exception as error:
    sys.exit(f"MiniLM cannot be downloaded ({type(error).__name__})")
"""


def run(arguments: list[str], seconds: float, log: Path) -> str:
    """Show and save what a Python command prints, and say how it ended."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with subprocess.Popen([sys.executable, *arguments], cwd=ROOT, start_new_session=True, **options) as process:

        def stop() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        began, timer = time.monotonic(), threading.Timer(seconds, stop)
        timer.start()
        try:
            with log.open("a") as file:
                for line in process.stdout or ():
                    print(line, end="", flush=True)
                    file.write(line)
            status = process.wait()
        finally:
            timer.cancel()
            stop()
    return "ok" if status == 0 else "OUT OF TIME" if time.monotonic() - began >= seconds else "FAILED"


def stages(tests: list[str], out: Path, is_rehearsal: bool) -> dict[str, tuple[int, list[str]]]:
    """Each one's seconds and command. The tests come last, and get whatever time the others leave."""
    workers = str(min(len(os.sched_getaffinity(0)), 16))  # Each has a CUDA context of half a gigabyte.
    pytest = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--device=cuda", "--tb=short", "--maxfail=40"]
    return {
        "probe": (60, ["-c", PROBE]),
        "doctor": (40, ["-m", "fusile.tools.cli", "doctor"]),
        "opcodes": (90, ["benchmarks/gpu_opcodes.py", str(out / ("rehearsal.npz" if is_rehearsal else "opcodes.npz"))]),
        "launch": (40, ["benchmarks/gpu_launch.py", *["--rounds=1", "--calls=2"] * is_rehearsal]),
        "kernels": (150, ["benchmarks/gpu.py", *["--rehearse"] * is_rehearsal]),
        "sm_90a": (20, ["-c", HAS_HOPPER]),
        "sm_90a tests": (70, [*pytest, "--target=sm_90a", f"--numprocesses={workers}", *HOPPER_TESTS]),
        "sm_90a kernels": (90, ["benchmarks/gpu.py", "--target=sm_90a", *["--rehearse"] * is_rehearsal]),
        # The real libraries need a real driver.
        "ranks": (20, ["-c", "raise SystemExit('not in a rehearsal')" if is_rehearsal else HAS_RANKS]),
        "ranks NCCL": (50, ["test/distributed/collectives.py", "cuda"]),
        "ranks NVSHMEM": (30, ["test/distributed/symmetric.py", "cuda"]),
        "MiniLM": (25, ["-c", DOWNLOAD]),
        "tests": (LIMIT, [*pytest, f"--numprocesses={workers}", *tests]),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tests", nargs="+", help="the tests to run on the GPU")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the log and the GPU's results")
    parser.add_argument("--rehearse", action="store_true", help="with no GPU: on the stand-in driver, at tiny sizes")
    arguments = parser.parse_args()
    (out := arguments.out.resolve()).mkdir(parents=True, exist_ok=True)
    (log := out / "gpu-check.log").write_text("")
    deadline, results = time.monotonic() + LIMIT, {}
    with tempfile.TemporaryDirectory() as site:
        Path(site, "fusile").symlink_to(ROOT)  # The checkout is the package, whatever its folder is called.
        if arguments.rehearse:
            Path(site, "sitecustomize.py").write_text("import cuda_standin; cuda_standin.install()")
        paths = [site, str(ROOT / "test"), os.environ.get("PYTHONPATH")]
        os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, paths)), PYTHONUNBUFFERED="1")
        for name, (seconds, command) in stages(arguments.tests, out, arguments.rehearse).items():
            # A stage such as "sm_90a tests" needs what the stage "sm_90a" looks for.
            if (needed := name.partition(" ")[0]) != name and results[needed] != "ok":
                results[needed] = LEFT_OUT
                continue
            print(f"\n== {name}", flush=True)
            if name == "tests" and results["MiniLM"] != "ok":  # A machine need not have a network.
                results["MiniLM"] = LEFT_OUT
                command.append("--ignore-glob=*/test_minilm.py")
            results[name] = run(command, min(seconds, deadline - time.monotonic()), log)
            if results["probe"] != "ok":
                return 1
    summary = "\n" + "".join(f"{name:<16}{result}\n" for name, result in results.items())
    log.write_text(log.read_text() + summary)
    print(f"{summary}{'This was a rehearsal, with no GPU. ' * arguments.rehearse}The log and the results are in {out}")
    return int(any(result not in ("ok", LEFT_OUT) for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())

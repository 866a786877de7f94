"""Libraries for a GPU, against the stand-in driver in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

from exporting import output_of

HERE = Path(__file__).parent


def test_on_the_standin(tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE.parents[1]), *sys.path])}
    output_of(sys.executable, "-m", "cuda_standin", HERE / "on_standin.py", cwd=tmp_path, env=environment)

    # A libcuda that is too old to have what the library asks for.
    output_of("cc", "-shared", "-xc", "/dev/null", "-o", tmp_path / "libcuda.so.1")
    finished = subprocess.run([tmp_path / "run"], env={"LD_LIBRARY_PATH": tmp_path}, capture_output=True, text=True)
    assert finished.returncode == 1 and "needs NVIDIA's driver for CUDA 12.1 or later" in finished.stderr

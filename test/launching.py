"""Running a script as the ranks of a job."""

import os
import subprocess
import sys
from pathlib import Path


def mpiexec(ranks, *arguments, seconds=240):
    """Both of the job's streams come back as `stdout`. A hang is an exception."""
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), sys.executable, *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": paths}, **options) as launcher:
        try:
            printed, _ = launcher.communicate(timeout=seconds)
        finally:
            launcher.terminate()  # It then stops its ranks.
    return subprocess.CompletedProcess(command, launcher.returncode, printed)


def all_done(ranks, *arguments):
    finished = mpiexec(ranks, *arguments)
    assert finished.returncode == 0, finished.stdout
    assert all(f"rank {rank} of {ranks} is done" in finished.stdout for rank in range(ranks)), finished.stdout
    return finished.stdout

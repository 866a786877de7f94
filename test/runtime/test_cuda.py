"""The real cuda.bindings against the stand-in driver, in a process of their own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.cpu_only
HERE = Path(__file__).parent


def with_standin(*arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(HERE.parent), *sys.path])}
    command = [sys.executable, "-m", "cuda_standin", *map(str, arguments)]
    finished = subprocess.run(command, env=environment, cwd=HERE.parents[1], capture_output=True, text=True)
    assert finished.returncode == 0 and not finished.stderr, finished.stdout + finished.stderr
    return finished.stdout


def test_the_runtimes_tests_pass_on_the_standin_and_so_do_the_drivers_own():
    files = [HERE / f"test_{name}.py" for name in ("streams", "memory", "dlpack", "models", "context")]
    printed = with_standin("pytest", "-q", "-p", "no:cacheprovider", "--device=cuda", *files, HERE / "standin_cases.py")
    assert " passed" in printed

import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from fusile import DeviceContext, Tensor
from nvidia_tools import tool


@pytest.fixture(scope="session")
def nvcc(tmp_path_factory):
    """The PTX of a file in foreign/."""

    @cache
    def compile_to_ptx(name, flag="-lineinfo", target="sm_80"):
        source, output = Path(__file__).with_name("foreign") / name, tmp_path_factory.mktemp("nvcc") / "out.ptx"
        subprocess.run([tool("nvcc"), f"-arch={target}", "-ptx", flag, source, "-o", output], check=True)
        return output.read_text()

    return compile_to_ptx


@pytest.fixture(scope="session")
def launch():
    def run(device, ptx, name, *arguments, grid=1, block=1, shared=0):
        """Run a kernel on copies of some arrays, and give what they then hold."""
        with DeviceContext(device) as context:
            given = [Tensor.from_numpy(each).to(device) if isinstance(each, np.ndarray) else each for each in arguments]
            function = context.load_ptx(ptx, name)
            context.enqueue_function(function, *given, grid_dim=grid, block_dim=block, shared_mem_bytes=shared)
        return [each.to_numpy() for each in given if isinstance(each, Tensor)]

    return run

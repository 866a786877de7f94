"""NVIDIA's own assembler and disassembler, from their wheels or else from the PATH."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path


def tool(name):
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations if package else []
    found = next((path for folder in folders for path in Path(folder).glob(f"*/bin/{name}")), shutil.which(name))
    assert found, f"{name} is missing; `make test` installs it"
    return str(found)


@dataclass
class Assembled:
    """The figures are the largest of any entry."""

    cubin: bytes
    log: str

    def _most(self, pattern):
        return max(map(int, re.findall(pattern, self.log)), default=0)

    @property
    def registers(self):
        return self._most(r"Used (\d+) registers")

    @property
    def shared_bytes(self):
        return self._most(r"(\d+) bytes smem")

    @property
    def spilled_bytes(self):
        """Locals that did not become registers count too."""
        return self._most(r"(\d+) bytes (?:spill|stack frame)")

    def machine_code(self):
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(self.cubin)
            file.flush()
            return subprocess.run(
                [tool("nvdisasm"), "-c", file.name], capture_output=True, text=True, check=True
            ).stdout


def assemble(ptx, arch):
    with tempfile.TemporaryDirectory() as folder:
        source, cubin = Path(folder, "kernels.ptx"), Path(folder, "kernels.cubin")
        source.write_text(ptx)
        finished = subprocess.run(
            [tool("ptxas"), f"-arch={arch}", "-v", source, "-o", cubin], capture_output=True, text=True
        )
        assert finished.returncode == 0, f"ptxas refuses the PTX for {arch}:\n{finished.stderr}"
        return Assembled(cubin.read_bytes(), finished.stderr)

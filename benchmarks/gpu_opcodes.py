"""Hold the simulator to a GPU, on one small kernel for each opcode. The GPU's results are saved to the given file.

Copied into test/simulator/recorded/, that file holds the simulator to this GPU on every machine.
"""

import runpy
import sys
from pathlib import Path

import numpy as np

from fusile import Accelerator, Simulator

CORPUS = Path(__file__).parents[1] / "test/simulator/corpus.py"


def main(path: str) -> int:
    corpus = runpy.run_path(str(CORPUS))
    on_hardware = corpus["run_corpus"](Accelerator())
    np.savez_compressed(path, **on_hardware)
    differences = corpus["differences"](corpus["run_corpus"](Simulator()), on_hardware)
    print(*differences, f"{len(on_hardware)} kernels, {len(differences)} differences", sep="\n")
    return int(bool(differences))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Hold the simulator to a GPU, on one small kernel for each opcode. The GPU's results are saved to the given file.

Copied among the simulator's recorded results, that file holds the simulator to this GPU on every machine.
It needs `test` on PYTHONPATH.
"""

import sys

import numpy as np
from opcode_corpus import differences, run_corpus

from fusile import Accelerator, Simulator
from fusile.runtime.devices import gpu_of


def main(path: str) -> int:
    target = gpu_of(Accelerator()).target
    on_hardware = run_corpus(Accelerator(), target.capability)
    np.savez_compressed(path, **on_hardware)
    found = differences(run_corpus(Simulator(target.name), target.capability), on_hardware)
    print(*found, f"{len(on_hardware)} kernels, {len(found)} differences", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

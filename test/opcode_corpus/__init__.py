"""One small kernel for each PTX instruction, with inputs and exact answers. It runs on the simulator and on a GPU.

Results saved from a GPU with `np.savez_compressed` in test/simulator/recorded/ become tests of the simulator.
"""

import numpy as np

from fusile import DeviceContext, Tensor

from . import floats, hopper, integers, memory, warps
from .case import CASES, THREADS

__all__ = ["CASES", "differences", "floats", "hopper", "integers", "memory", "run_case", "run_corpus", "warps"]


def run_case(case, context):
    """The bits of the outputs: a row for each thread."""
    inputs = Tensor.from_numpy(case.input_bits().view(np.int64)).to(context.device)
    outputs = Tensor.from_numpy(np.zeros((THREADS, len(case.outputs)), np.int64)).to(context.device)
    function = context.load_ptx(case.header() + case.entry("run"), "run")
    context.enqueue_function(function, outputs, inputs, grid_dim=1, block_dim=THREADS)
    context.synchronize()
    return outputs.to_numpy().view(np.uint64)


def run_corpus(device, capability=90):
    with DeviceContext(device) as context:
        return {name: run_case(case, context) for name, case in CASES.items() if case.runs_on(capability)}


def differences(results, reference):
    """A line for each case that both have and that they disagree on. NaNs are equal, and approximations near."""
    found = (
        CASES[name].difference(results[name], reference[name])
        for name in CASES
        if name in results and name in reference
    )
    return [line for line in found if line]

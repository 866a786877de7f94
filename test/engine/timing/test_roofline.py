"""The peaks' kernels do the work that they are credited with, and the table follows from the times."""

import numpy as np
import pytest

from fusile import CPU, DType, Graph, InferenceSession, TensorType, benchmark
from fusile.codegen.machine import host_target
from fusile.engine.artifact import Artifact, KernelInfo, Work
from fusile.engine.timing import peaks
from fusile.engine.timing.report import kernel_lines
from fusile.engine.timing.roofline import rows_of
from fusile.library import peak_kernels
from support import assert_same, random_array

WIDTH, CHAINS = host_target().lanes(4), peak_kernels.chains(host_target())


def test_every_round_of_the_peak_kernels_is_done():
    x, block = random_array((3, WIDTH)) / 4, random_array((3, peak_kernels.STREAMS, 5, WIDTH))
    types = [TensorType(DType.float32, x.shape), TensorType(DType.float32, block.shape), TensorType(DType.int64, [1])]
    graph = Graph("both", lambda x, b, n: (peak_kernels.multiply_add(x, n), peak_kernels.read(b, n)), types)
    summed, read = InferenceSession().load(graph).execute(x, block, np.int64([3]))
    sums = x + np.arange(CHAINS, dtype=np.float64)[:, None, None]
    for _ in range(3):
        sums = sums * x + sums
    assert_same(summed.to_numpy(), sums.sum(0).astype(np.float32), rtol=1e-5)
    assert_same(read.to_numpy(), 3 * block.sum((1, 2, 3)), atol=1e-3)


def test_a_peak_is_the_work_over_the_best_time(monkeypatch):
    sizes = []

    def kernel_seconds(model, inputs, calls):
        x, (rounds,) = inputs
        sizes.append(x.to_numpy().nbytes)
        return [[rounds * 1e-4 * (calls - call)] for call in range(calls)], None

    monkeypatch.setattr(peaks, "kernel_seconds", kernel_seconds)
    monkeypatch.setattr(peaks.Peaks, "_compile", lambda *_: None)
    found = peaks.Peaks(InferenceSession(num_threads=3))
    assert found.flop_rate(DType.float32) == pytest.approx(3 * WIDTH * CHAINS * 2 / 1e-4)
    assert found.flop_rate(DType.float16) == found.flop_rate(DType.float32) == 2 * found.flop_rate(DType.float64)
    assert found.bandwidth(3 * 2**19) == pytest.approx(sizes[-1] / 1e-4) and 2**19 < sizes[-1] <= 2**20


class KnownPeaks:
    def __init__(self):
        self.flop_rates, self.bandwidths = {DType.float32: 100e9}, {2**20: 50e9, 2**21: 10e9}

    def flop_rate(self, dtype):
        return self.flop_rates[dtype]

    def bandwidth(self, footprint):
        return 50e9 if footprint < 2_000_000 else 10e9


def test_equal_kernels_are_grouped_and_held_against_the_roof_that_binds():
    work = [
        Work("dense", "0.0 8 @ 8 4", "0.0 5000000 product", "1500000", "1000000", "float32", ""),
        Work("scale", "0.0", "1000", "500000", "0", "float32", ""),
        Work("mine", "3", "0", "800000", "0", "float32", "my_op"),
    ]
    steps = [KernelInfo(name, ()) for name in ("scale", "dense", "mine", "dense")]
    artifact = Artifact(host_target(), b"", None, [], [], [], steps, steps, "", work=work)
    calls = np.array([[40, 300, 160, 500], [40, 9000, 160, 500], [41, 300, 160, 500]]) * 1e-6
    whole = benchmark.Measurement((1.25e-3,) * 5, CPU())

    def lines(size, count):
        rows = rows_of(artifact, [(size,)], calls.tolist(), KnownPeaks())
        return [" ".join(line.split()) for line in kernel_lines(rows, whole, KnownPeaks())][1 : 1 + count]

    assert lines(6, 9) == [
        "dense 6x8 @ 8x4 2 400.0 800.0 80.0% 75.0 3.8 75% compute",
        "mine * 3 1 160.0 160.0 16.0% - 5.0 -",
        "scale 6 1 40.0 40.0 4.0% 0.0 12.5 25% memory",
        "all 4 1000.0 100.0% - 4.3 -",
        "",
        "The kernels add up to 1.00 ms, which is 80% of a call's median.",
        "* Has a custom op (my_op), whose arithmetic is not counted. Its tensors count once each, in full.",
        "Peak compute: 100 GFLOP/s in float32",
        "Peak memory: 50.0 GB/s over 1 MiB, 10.0 GB/s over 2 MiB",
    ]
    # Both launches' weights together are too large for the fast cache: 100 us for those, and 10 us for the rest.
    assert lines(1, 1) == ["dense 1x8 @ 8x4 2 400.0 800.0 80.0% 12.5 3.8 28% memory"]

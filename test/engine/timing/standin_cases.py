"""Tests that need the stand-in driver. test_profile.py runs them."""

import importlib.util
import itertools
import subprocess
from pathlib import Path

import cuda_standin
import numpy as np
import pytest
from gpu_samples import X, on, tallied, tally_model

from fusile import Accelerator, DType, FusileError, InferenceSession, benchmark, profiling
from fusile.engine.timing import peaks
from fusile.runtime.devices import gpu_of
from fusile.tools import cli
from support import assert_same

STANDIN = cuda_standin.install()
IDS = np.arange(32)


@pytest.fixture(scope="module", autouse=True)
def nvtx_tool(tmp_path_factory):
    library, source = tmp_path_factory.mktemp("nvtx") / "tool.so", Path(__file__).with_name("nvtx_tool.c")
    headers = [f"-I{folder}/cu13/include" for folder in importlib.util.find_spec("nvidia").submodule_search_locations]
    subprocess.run(["cc", "-shared", "-fPIC", *headers, source, "-o", library], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NVTX_INJECTION64_PATH", str(library))
        yield


@pytest.fixture
def tally():
    return tally_model(Accelerator())


@pytest.fixture
def gpu_clock(monkeypatch):
    """By the GPU's clock, any two events lie 2 seconds apart."""
    monkeypatch.setattr(gpu_of(Accelerator()).driver, "seconds_between", lambda start, end: 2.0)


def test_kernels_have_the_gpus_times_on_their_streams_track(tally, gpu_clock):
    total = on(Accelerator(), np.zeros(32, np.float32))
    with profiling.Profile() as profile:
        tally.execute(total, X, IDS)
    assert_same(total.to_numpy(), tallied(X, IDS), rtol=1e-6)
    kernels = [span for span in profile.spans if span.kind == "kernel"]
    assert [(x.name, x.seconds) for x in kernels] == [(step.name, 2.0) for step in tally._artifact.steps]
    assert {x.track for x in kernels} == {"Accelerator(index=0), stream 0"}
    assert [b.start - a.start for a, b in itertools.pairwise(kernels)] == pytest.approx([2.0] * (len(kernels) - 1))


def test_nvtx_gets_the_ranges_and_the_launches_only_while_a_profile_is_on(tally, capfd):
    with profiling.Profile(), profiling.range("step"):
        tally.execute(on(Accelerator()), X, IDS)
    with profiling.range("unseen"):
        tally.execute(on(Accelerator()), X, IDS)
    launches = [line for step in tally._artifact.steps for line in (f"push {step.name}", "pop")]
    expected = ["push step", "push enqueue", *launches, "pop", "pop"]
    assert capfd.readouterr().out.splitlines() == [f"fusile: {line}" for line in expected]


def test_no_event_is_made_once_it_is_off(tally):
    total, x, ids = on(Accelerator()), on(Accelerator()), on(Accelerator(), IDS)
    with profiling.Profile():
        tally.execute(total, x, ids)
    with STANDIN.failing("cuEventCreate", 800), STANDIN.failing("cuEventRecord", 800):
        assert_same(tally.execute(total, x, ids)[1].to_numpy(), X[::-1])


@pytest.mark.parametrize("function", ["cuEventRecord", "cuLaunchKernel"])
def test_a_drivers_failure_is_raised_and_leaves_no_range_open(tally, function, capfd):
    inputs = on(Accelerator()), on(Accelerator()), on(Accelerator(), IDS)
    with profiling.Profile():
        tally.execute(*inputs)
        with STANDIN.failing(function, 800), pytest.raises(FusileError, match="NOT_PERMITTED"):
            tally.execute(*inputs)
    printed = capfd.readouterr().out
    assert printed.count("push") == printed.count("pop") > 0


def test_a_measurement_is_by_the_gpus_clock(tally, gpu_clock):
    inputs = on(Accelerator()), X, IDS
    for arguments in [(tally, *inputs), (tally.capture(*inputs),)]:
        found = benchmark.measure(*arguments, warmup=0, seconds=0)
        assert (set(found.samples), found.device) == ({2.0}, Accelerator())


@pytest.fixture
def small_peaks(monkeypatch):
    for name, value in {"_GPU_BLOCKS": 2, "_LARGEST_FOOTPRINT": 2**14, "_TRIALS": 1, "_MOST_ROUNDS": 2}.items():
        monkeypatch.setattr(peaks, name, value)


@pytest.mark.long
def test_the_peaks_count_what_their_kernels_do(small_peaks, gpu_clock):
    found = peaks.Peaks(InferenceSession([Accelerator()]))
    rounds, threads, seconds = 1, 2 * 256, 2.0
    assert found.flop_rate(DType.float32) == rounds * threads * 8 * 2 / seconds
    assert found.flop_rate(DType.bfloat16) == rounds * (threads // 32) * 8 * (2 * 16 * 8 * 16) / seconds
    assert found.bandwidth(1) == 2 * 2**14 / seconds


@pytest.mark.long
def test_the_command(small_peaks, tmp_path, capsys):
    path = tmp_path / "net.onnxtxt"
    path.write_text('<ir_version: 10, opset_import: ["": 18]>\nnet (float[n] x) => (float[n] y) {y = Exp(x)}')
    assert cli.main(["bench", str(path), "--device=cuda", "--seconds=0", f"--trace={tmp_path}/trace.json"]) == 0
    printed = capsys.readouterr().out
    assert f"Device: {gpu_of(Accelerator()).driver.name}" in printed and "\nexp " in printed
    assert "stream 0" in (tmp_path / "trace.json").read_text()

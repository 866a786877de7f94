"""Tests that need the stand-in driver. test_cuda.py runs them."""

import gc
import re
import threading
from pathlib import Path

import cuda_standin
import numpy as np
import pytest
from cuda.bindings import driver as cu
from gpu_samples import ADD_PTX, F32, WEIGHTS, X, add_function, enqueue_add, on, scale_model, tally_model

from fusile import CPU, Accelerator, DeviceContext, FusileError, accelerator_count
from fusile.runtime import devices
from fusile.runtime.gpu.cuda import CudaDriver
from fusile.tools import cli
from support import assert_same

STANDIN = cuda_standin.install()
FUNCTIONS = re.findall(r"(?:X|OFFER)\((cu\w+)", Path(cuda_standin.__file__).with_name("libcuda.c").read_text())
STARTUP = ["cuDriverGetVersion", "cuInit", "cuDeviceGetCount"]
FUNCTIONS.remove("cuDevicePrimaryCtxRelease")  # Only exported libraries call it.
NOT_PERMITTED, ILLEGAL_ADDRESS = 800, 700


@pytest.fixture
def recount():
    devices._census.cache_clear()
    yield
    devices._census.cache_clear()


def current_context():
    return int(cu.cuCtxGetCurrent()[1])


def use_everything():
    """Calls every function of the driver after its start."""
    CudaDriver(0)
    device = Accelerator()
    context, x = DeviceContext(device).create_stream(), on(device)
    on(Accelerator(1))
    start = context.enqueue_event()
    context.enqueue_function(context.load_ptx(ADD_PTX, "add"), x, np.float32(1), x, grid_dim=1, block_dim=32)
    context.enqueue_create_buffer(F32, [3], managed=True)
    context.create_tensor_map(x, [4])
    context.enqueue_create_host_buffer(F32, [3])
    context.enqueue_event().is_done()
    context.enqueue_event().seconds_since(start)
    picked, _ = tally_model(device).capture(on(device), x, np.arange(32))()
    assert_same(picked.to_numpy(), X + 1)
    del context, x, start, picked, _
    gc.collect(1)
    device.free_cached_memory()
    cu.cuCtxSetCurrent(0)


@pytest.mark.parametrize("function", [name for name in FUNCTIONS if name not in [*STARTUP, "cuGetErrorString"]])
def test_every_return_code_is_checked(function):
    use_everything()
    with STANDIN.failing(function, NOT_PERMITTED), pytest.raises(FusileError, match="CUDA_ERROR_NOT_PERMITTED: as the"):
        use_everything()
    if function == "cuStreamEndCapture":  # The real one ends the capture even when it fails.
        STANDIN.backend.contexts[0].capturing.clear()


def test_an_error_needs_neither_a_known_code_nor_its_description():
    with STANDIN.failing("cuStreamSynchronize", 12345), pytest.raises(FusileError, match="12345"):
        DeviceContext(Accelerator()).synchronize()
    with STANDIN.failing("cuLaunchKernel", 12345), pytest.raises(FusileError, match="12345"):
        scale_model(Accelerator()).execute(X)
    with STANDIN.failing("cuGetErrorString", 1), pytest.raises(FusileError, match=r"CUDA_ERROR_INVALID_DEVICE$"):
        CudaDriver(5)


@pytest.mark.parametrize("function", STARTUP)
def test_a_driver_that_does_not_start_means_no_accelerators(function, recount):
    with STANDIN.failing(function, 100):
        assert accelerator_count() == 0 and devices.present_devices() == [CPU()]
        with pytest.raises(FusileError, match=f"no accelerator 0: {function} failed with CUDA_ERROR_NO_DEVICE"):
            Accelerator()


def test_an_old_driver_is_named(recount, monkeypatch):
    monkeypatch.setattr(STANDIN.backend, "version", 12040)
    with pytest.raises(FusileError, match=r"is for CUDA 12\.4, but Fusile needs CUDA 13\.0"):
        Accelerator()


def test_an_old_gpu_is_named_and_not_offered(monkeypatch):
    monkeypatch.setattr(STANDIN.backend.contexts[1].driver, "capability", 75)
    monkeypatch.delitem(devices._opened, Accelerator(1), raising=False)
    assert devices.present_devices() == [CPU(), Accelerator(0)]
    with pytest.raises(FusileError, match="this GPU is sm_75, but Fusile needs sm_80"):
        on(Accelerator(1))


def test_the_host_program_launches_natively_and_does_not_wait(monkeypatch):
    model, x = scale_model(Accelerator()), on(Accelerator())
    model.execute(x)
    monkeypatch.setattr(CudaDriver, "launch", None)
    DeviceContext(Accelerator()).synchronize()
    STANDIN.backend.calls.clear()
    (y,) = model.execute(x)
    assert STANDIN.backend.calls == {"cuLaunchKernel": 1}
    assert_same(y.to_numpy(), X * WEIGHTS)


def test_a_replay_is_one_graph_launch():
    replay = scale_model(Accelerator()).capture(X)
    replay()[0].to_numpy()
    STANDIN.backend.calls.clear()
    replay()
    assert STANDIN.backend.calls == {"cuGraphLaunch": 1}


def test_a_failed_launch_names_the_op_and_a_fault_points_to_the_simulator():
    device = Accelerator()
    with (
        STANDIN.failing("cuLaunchKernel", ILLEGAL_ADDRESS),
        pytest.raises(FusileError, match=r"gpu_samples.py:\d+: .*kernel failed with CUDA_ERROR_ILLEGAL_ADDRESS"),
    ):
        scale_model(device).execute(X)
    with (
        pytest.raises(FusileError, match=r"ILLEGAL_ADDRESS.*Run it on Simulator\(\)"),
        DeviceContext(device) as context,
    ):
        context.enqueue_function(
            add_function(device), np.uint64(0), np.float32(0), np.uint64(0), grid_dim=1, block_dim=1
        )


def test_a_threads_own_context_is_left_current():
    def work():
        x = on(Accelerator(1))
        seen.append(current_context())
        (y,) = scale_model(Accelerator(0)).execute(x.to(Accelerator(0)))
        enqueue_add(DeviceContext(Accelerator(0)), y, y, 1)
        seen.extend([np.array_equal(y.to_numpy(), X * WEIGHTS + 1), current_context()])

    seen, thread = [], threading.Thread(target=work)
    thread.start()
    thread.join()
    assert seen == [2, True, 2]


def test_each_gpu_has_its_own_target_and_memory():
    assert [devices.gpu_of(Accelerator(index)).target.name for index in (0, 1)] == ["sm_90", "sm_86"]
    assert on(Accelerator(1)).__dlpack_device__() == (2, 1)
    with pytest.raises(FusileError, match=r"on Accelerator\(index=1\), not on Accelerator\(index=0\)"):
        scale_model(Accelerator(0)).execute(on(Accelerator(1)))


def test_a_target_of_one_generation_is_opt_in():
    hopper = Accelerator(target="sm_90a")
    assert repr(hopper) == "Accelerator(index=0, target='sm_90a')"
    assert (devices.gpu_of(hopper).target.name, devices.gpu_of(hopper).target.multiprocessors) == ("sm_90a", 130)
    assert_same(scale_model(hopper).execute(X)[0].to_numpy(), scale_model(CPU()).execute(X)[0].to_numpy())
    assert devices.gpu_of(Accelerator(1, target="sm_80")).target.name == "sm_80"
    with pytest.raises(FusileError, match="this GPU is sm_86, but code for sm_90a runs only on sm_90"):
        on(Accelerator(1, target="sm_90a"))
    with pytest.raises(FusileError, match="unknown target 'aarch64'; the GPU targets are sm_80"):
        Accelerator(target="aarch64")


def test_nothing_is_left_behind():
    def held():
        gc.collect()
        use_everything()
        context = STANDIN.backend.contexts[0]
        tables = [context.allocations, context.graphs, context.instances]
        return list(map(len, [*tables, context.driver._streams, context.driver._events, context.driver._modules]))

    held()
    assert held() == held()


def test_the_doctor_tries_each_gpu(capsys):
    assert cli.main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert "ok  Driver     for CUDA 13.0" in printed
    assert "ok  GPU 1      Stand-in, sm_86, 1.0 GiB, 99 KiB of shared memory a block; runs a model" in printed

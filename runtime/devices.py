"""Where tensors live and models run."""

from __future__ import annotations

import threading
from dataclasses import KW_ONLY, dataclass
from functools import cache

from ..base.errors import FusileError
from ..base.target import GPU_TARGET_NAMES, gpu_target
from .gpu.cuda import CudaDriver
from .gpu.cuda_api import device_count
from .gpu.gpu import Gpu

_opened: dict[GpuDevice, Gpu] = {}
_opening = threading.Lock()


class Device:
    """A place with memory and processors."""


@dataclass(frozen=True)
class CPU(Device):
    """The machine's own memory and cores."""


class GpuDevice(Device):
    """A device that runs PTX. Equal ones share their memory and their default stream."""

    def _open(self) -> Gpu:
        raise NotImplementedError

    def free_cached_memory(self) -> None:
        """Give the driver back the memory that Fusile keeps for reuse."""
        gpu = gpu_of(self)
        gpu.collect()
        gpu.pool.free_idle()


@dataclass(frozen=True)
class Accelerator(GpuDevice):
    """An NVIDIA GPU, by its number in CUDA's order.

    A `target` such as "sm_90a" opts in to instructions that only that generation has.
    """

    index: int = 0
    _: KW_ONLY
    target: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.index, bool) or not hasattr(self.index, "__index__"):
            raise FusileError(f"an accelerator's index must be an integer, but it is {self.index!r}")
        if self.target is not None and self.target not in GPU_TARGET_NAMES:
            raise FusileError(f"unknown target {self.target!r}; the GPU targets are {', '.join(GPU_TARGET_NAMES)}")
        count, problem = _census()
        if not 0 <= self.index < count:
            reason = f"the machine has {count}, numbered from 0" if count else f"{problem}. Use CPU() or Simulator()"
            raise FusileError(f"there is no accelerator {self.index}: {reason}")

    def __repr__(self) -> str:
        return f"Accelerator(index={self.index!r}{'' if self.target is None else f', target={self.target!r}'})"

    def _open(self) -> Gpu:
        driver = CudaDriver(int(self.index))
        return Gpu(
            self, driver, gpu_target(driver.capability, driver.shared_bytes, driver.multiprocessors, self.target)
        )


@cache
def _census() -> tuple[int, str]:
    """The number of GPUs, and what to say if that is 0."""
    try:
        return device_count(), "the NVIDIA driver finds no GPU"
    except FusileError as error:
        return 0, str(error)


def accelerator_count() -> int:
    """How many NVIDIA GPUs the machine has. Without a working driver it is 0, and `fusile doctor` says why."""
    return _census()[0]


def present_devices() -> list[Device]:
    """The CPU, and every GPU that can run a model."""
    return [CPU(), *filter(_opens, map(Accelerator, range(accelerator_count())))]


def _opens(device: GpuDevice) -> bool:
    try:
        gpu_of(device)
    except FusileError:  # It is too old, or another process has it to itself.
        return False
    return True


def gpu_of(device: GpuDevice) -> Gpu:
    if device not in _opened:
        with _opening:
            if device not in _opened:
                _opened[device] = device._open()
    return _opened[device]


def simulated_gpus() -> list[Gpu]:
    """Those opened so far, in order."""
    return [gpu for gpu in _opened.copy().values() if gpu.is_simulated]


def check_device(device: object) -> None:
    if not isinstance(device, CPU | GpuDevice):
        raise FusileError(f"expected a device such as CPU(), Accelerator() or Simulator(), but got {device!r}")

"""The simulator as a device."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, fields, replace

from ..base.errors import FusileError
from ..base.target import GPU_TARGET_NAMES, NAMED_TARGETS
from ..runtime.devices import GpuDevice
from ..runtime.gpu.gpu import Gpu


@dataclass(frozen=True)
class Simulator(GpuDevice):
    """A GPU of the `target` kind, simulated on the CPU. It executes the PTX that an accelerator would get.

    It reports stray accesses at the kernel's line, and with `checks` also races, uninitialised reads and divergence.
    """

    target: str = "sm_80"
    _: KW_ONLY
    checks: bool = True
    memory_bytes: int = 8 * 2**30
    multiprocessors: int | None = None  # By default, those of a typical GPU of the kind.

    def __post_init__(self) -> None:
        if self.target not in GPU_TARGET_NAMES:
            raise FusileError(f"cannot simulate {self.target!r}; the GPU targets are {', '.join(GPU_TARGET_NAMES)}")
        if not isinstance(self.checks, bool):
            raise FusileError(f"checks must be True or False, but it is {self.checks!r}")
        if type(self.memory_bytes) is not int or self.memory_bytes <= 0:
            raise FusileError(f"memory_bytes must be a positive integer, but it is {self.memory_bytes!r}")
        if self.multiprocessors is not None and (type(self.multiprocessors) is not int or self.multiprocessors <= 0):
            raise FusileError(f"multiprocessors must be a positive integer, but it is {self.multiprocessors!r}")

    def __repr__(self) -> str:
        changed = [each.name for each in fields(self) if getattr(self, each.name) != each.default]
        return f"Simulator({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def _open(self) -> Gpu:
        from .driver import SimulatedDriver

        target = NAMED_TARGETS[self.target]
        target = replace(target, multiprocessors=self.multiprocessors or target.multiprocessors)
        return Gpu(self, SimulatedDriver(target, self.memory_bytes, self.checks), target, is_simulated=True)

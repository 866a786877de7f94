"""This process as one rank of a job."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..base.errors import FusileError
from ..base.integers import is_integer
from ..codegen.machine import MachineCode, host_target
from ..runtime.devices import Device, GpuDevice, gpu_of
from ..runtime.gpu.streams import Stream
from ..runtime.ranks.job import Job, job
from ..runtime.ranks.recipes import Engine
from ..runtime.tensor import Tensor
from .cache.host_objects import host_object
from .model import Model


class RankModel(Model):
    """One that calls other ranks."""

    def execute(self, *inputs: Any) -> list[Tensor]:
        return running_job().in_step(super().execute, *inputs)

    def _execute(self, inputs: Sequence[Any], stream: Stream | None) -> list[Tensor]:
        return running_job().in_step(super()._execute, inputs, stream)


def running_job() -> Job:
    """The first call joins the other ranks, and waits for them."""
    return job(_follower)


def _follower() -> bytes:
    def build() -> bytes:
        from ..codegen.ranks import emit_follower

        return MachineCode(emit_follower(host_target()), host_target()).object_file()

    return host_object("ranks", build)


def engine_for(device: Device | None, *, for_collectives: bool = False) -> Engine:
    gpu = gpu_of(device) if isinstance(device, GpuDevice) else None
    return running_job().engine(gpu, for_collectives=for_collectives)


def rank() -> int:
    """This process's number, from 0. Without `mpiexec`, it is the only one."""
    return running_job().world.rank


def size() -> int:
    """How many ranks the job has."""
    return running_job().world.size


def local_rank() -> int:
    """This process's number among those on its machine, which can pick its GPU."""
    return running_job().world.local_rank


def local_size() -> int:
    """How many ranks share this machine's cores."""
    return running_job().world.local_size


def share(count: int, unit: int = 1) -> range:
    """This rank's part of `range(count)`, cut at multiples of `unit`. The first get more, and some may get none."""
    if not is_integer(count) or not is_integer(unit) or count < 0 or unit < 1:
        raise FusileError(f"share takes a count from 0 and a unit from 1, not {count!r} and {unit!r}")
    count, unit = int(count), int(unit)
    each, rest = divmod(-(-count // unit), size())
    start, stop = (min((number * each + min(number, rest)) * unit, count) for number in (rank(), rank() + 1))
    return range(start, stop)

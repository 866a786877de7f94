"""Where tensors live and models run."""

from __future__ import annotations

from dataclasses import dataclass

from ..base.errors import FusileError


class Device:
    """A place with memory and processors."""


@dataclass(frozen=True)
class CPU(Device):
    """The machine's own memory and cores."""


@dataclass(frozen=True)
class Accelerator(Device):
    """A GPU. The compiler has no GPU back end, so none can be opened."""

    index: int = 0

    def __post_init__(self) -> None:
        raise FusileError(f"there is no accelerator {self.index}: Fusile compiles only for the CPU; use CPU()")


def accelerator_count() -> int:
    """How many accelerators a model can run on. The compiler has no GPU back end, so there are none."""
    return 0


def present_devices() -> list[Device]:
    """Every device that can run a model here."""
    return [CPU(), *map(Accelerator, range(accelerator_count()))]

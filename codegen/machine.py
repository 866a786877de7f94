"""Describing the host, and compiling a module for a target."""

from __future__ import annotations

import sys
from functools import cache
from pathlib import Path
from typing import Any

from ..base.errors import FusileError
from ..base.target import Target
from .llvm_driver import Optimised, llvm

# They gain nothing, and a library that used them would run neither on Intel's CPUs nor under valgrind.
_AMD_ONLY = {"sse4a", "fma4", "xop", "tbm"}


@cache
def host_target() -> Target:
    """The CPU that this process runs on."""
    triple = llvm.get_process_triple()
    if sys.platform != "linux" or not triple.startswith(("x86_64", "aarch64")):
        raise FusileError(f"Fusile runs on Linux for x86-64 and aarch64, but this machine is {triple}")
    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present) - _AMD_ONLY
    # A virtual machine may hide features that its CPU's name implies.
    missing = frozenset(llvm.get_host_cpu_features()) - features
    return Target("host", triple, llvm.get_host_cpu_name(), features, missing, **_cache_sizes())


def _cache_sizes() -> dict[str, Any]:
    sizes: dict[str, int] = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        try:
            level, kind, size = ((folder / name).read_text().strip() for name in ("level", "type", "size"))
            if level in ("1", "2") and kind != "Instruction" and int(size.removesuffix("K")) > 0:
                sizes[f"l{level}_bytes"] = int(size.removesuffix("K")) * 1024
        except (OSError, ValueError):
            continue  # The defaults will do.
    return sizes


def features_of(target: Target) -> str:
    return ",".join([f"+{name}" for name in sorted(target.features)] + [f"-{name}" for name in sorted(target.missing)])


class MachineCode(Optimised):
    def __init__(self, module: Any, target: Target, *others: Any) -> None:
        super().__init__([*map(str, (module, *others))], target.triple, target.cpu, features_of(target))

    def assembly(self) -> str:
        # To a GPU the two are the same. Only the second tells the simulator that every thread must come.
        return super().assembly().replace("\tbar.sync \t0;", "\tbarrier.sync.aligned \t0;")

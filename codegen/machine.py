"""LLVM itself: describing the host, optimising, and emitting machine code."""

from __future__ import annotations

import importlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ..base.errors import FusileError
from ..base.target import Target

llvm: Any = importlib.import_module("llvmlite.binding")


@cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


@cache
def host_target() -> Target:
    """The CPU that this process runs on."""
    _initialize()
    triple = llvm.get_process_triple()
    if sys.platform != "linux" or not triple.startswith(("x86_64", "aarch64")):
        raise FusileError(f"Fusile runs on Linux for x86-64 and aarch64, but this machine is {triple}")
    features = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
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


class MachineCode:
    """A module that LLVM has verified and optimised for a target. Take one form of output from it."""

    def __init__(self, module: Any, target: Target) -> None:
        _initialize()
        features = [f"+{name}" for name in sorted(target.features)] + [f"-{name}" for name in sorted(target.missing)]
        self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu, features=",".join(features), opt=2, reloc="pic", codemodel="small"
        )
        module.data_layout = str(self._machine.target_data)
        self._context = llvm.create_context()
        self._module = llvm.parse_assembly(str(module), self._context)
        self._module.verify()
        # The IR is already vectorised and unrolled where that pays.
        options = llvm.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
        passes = llvm.create_pass_builder(self._machine, options)
        passes.getModulePassManager().run(self._module, passes)

    def __del__(self) -> None:
        if hasattr(self, "_module"):
            self._module.close()  # Before its context goes.

    def llvm_ir(self) -> str:
        return str(self._module)

    def assembly(self) -> str:
        return self._machine.emit_assembly(self._module)

    def object_file(self) -> bytes:
        return self._machine.emit_object(self._module)

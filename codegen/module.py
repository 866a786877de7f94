"""From a module that has been through the pipeline to machine code."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..base.target import Target, baseline_of
from ..base.threads import map_in_threads
from ..ir import host, kernel
from ..ir.locations import describe
from .escape_trial import check_escapes
from .gpu.launches import DeviceModule, emit_launcher
from .gpu.program import GpuProgram
from .llvm import ir
from .machine import MachineCode, host_target
from .program import Program
from .tasks import emit_kernel

# Of LLVM's instructions. This many take it a tenth of a second or so, and starting on a part a hundredth.
_PART_SIZE = 1000


class CpuCode:
    """Parts that LLVM can compile side by side. The last has the host program, which calls into the others."""

    def __init__(self, parts: Sequence[Any], target: Target) -> None:
        self.parts, self._target = parts, target

    def assembly(self) -> str:
        return self._whole().assembly()

    def llvm_ir(self) -> str:
        return self._whole().llvm_ir()

    def object_files(self, threads: int) -> list[bytes]:
        """They are the same for any number of threads."""
        longest_first = sorted(self.parts, key=_size, reverse=True)
        return map_in_threads(lambda part: MachineCode(part, self._target).object_file(), longest_first, threads)

    def _whole(self) -> MachineCode:
        return MachineCode(self.parts[0], self._target, *self.parts[1:])


class GpuCode:
    """PTX, and a host program for this CPU that launches it."""

    def __init__(self, host_module: Any, device: DeviceModule, program: host.ProgramOp) -> None:
        self._host_module, self._device = host_module, MachineCode(device.llvm, device.target)
        self.entry_names, self.has_checks = device.entry_names, any(op.checks is not None for op in program.launches)
        self.reads_back = next((describe(op) for op in program.walk() if isinstance(op, host.FetchOp)), "")

    @cached_property
    def ptx(self) -> str:
        return self._device.assembly()

    def assembly(self) -> str:
        return self.ptx

    def llvm_ir(self) -> str:
        return self._device.llvm_ir()

    def object_files(self, threads: int) -> list[bytes]:
        # It only launches kernels, so it gains nothing from features that another machine may lack.
        return [MachineCode(self._host_module, baseline_of(host_target())).object_file()]


def generate_code(module: ModuleOp, target: Target) -> Any:
    """A `CpuCode`, or for a GPU a `GpuCode`."""
    program, codes = host.program_of(module), kernel.kernels_of(module)
    in_place = {op.kernel.data for op in program.launches if len(set(op.operands)) < len(op.operands)}
    check_escapes(list(codes.values()), target)
    parts, device, functions = [ir.Module("fusile")], DeviceModule(target), dict[str, Any]()
    for title, code in codes.items():
        if target.is_gpu:
            functions[title] = emit_launcher(parts[0], device, code, distinct_arguments=title not in in_place)
            continue
        if _size(parts[-1]) >= _PART_SIZE:
            parts.append(ir.Module("fusile"))
        parts[-1].triple = target.triple
        functions[title] = emit_kernel(parts[-1], code, distinct_arguments=title not in in_place)
    kernels = {title: (_declared_in(parts[-1], functions[title]), code.symbols) for title, code in codes.items()}
    (GpuProgram if target.is_gpu else Program)(parts[-1], program, kernels).emit_all()
    return GpuCode(parts[0], device, program) if target.is_gpu else CpuCode(parts, target)


def _size(part: Any) -> int:
    return sum(len(block.instructions) for function in part.functions for block in function.blocks)


def _declared_in(part: Any, function: Any) -> Any:
    if function.module is part:
        return function
    function.linkage = ""
    return ir.Function(part, function.ftype, function.name)

"""From a module that has been through the pipeline to machine code."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from ..base.target import Target, baseline_of
from ..ir import host, kernel
from ..ir.locations import describe
from .escape_trial import check_escapes
from .gpu.launches import DeviceModule, emit_launcher
from .gpu.program import GpuProgram
from .llvm import ir
from .machine import MachineCode, host_target
from .program import Program
from .tasks import emit_kernel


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

    def object_file(self) -> bytes:
        # It only launches kernels, so it gains nothing from features that another machine may lack.
        return MachineCode(self._host_module, baseline_of(host_target())).object_file()


def generate_code(module: ModuleOp, target: Target) -> Any:
    """A `MachineCode`, or for a GPU a `GpuCode`."""
    program, codes = host.program_of(module), kernel.kernels_of(module)
    in_place = {op.kernel.data for op in program.launches if len(set(op.operands)) < len(op.operands)}
    result, device = ir.Module("fusile"), DeviceModule(target)

    def emit(code: kernel.FuncOp, distinct: bool) -> Any:
        if target.is_gpu:
            return emit_launcher(result, device, code, distinct_arguments=distinct)
        return emit_kernel(result, code, distinct_arguments=distinct)

    check_escapes(list(codes.values()), target)
    kernels = {title: (emit(code, title not in in_place), code.symbols) for title, code in codes.items()}
    (GpuProgram if target.is_gpu else Program)(result, program, kernels).emit_all()
    if target.is_gpu:
        return GpuCode(result, device, program)
    return MachineCode(result, target)

"""From graph IR to a model that can be called."""

from __future__ import annotations

from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from ..base.errors import FusileError
from ..base.target import Target
from ..codegen.machine import MachineCode, host_target
from ..codegen.program import constants_of
from ..codegen.thread_pool import emit_thread_pool
from ..ir import host, kernel
from ..ir.attributes import type_of
from ..runtime.devices import CPU, Device, GpuDevice, gpu_of
from ..runtime.executable import Executable
from ..runtime.gpu.executable import GpuExecutable
from ..runtime.services import services_for
from .compiler import compile_source
from .explain.recording import Recording
from .explain.text import explanation
from .model import KernelInfo, Model
from .model_inputs import InputInfo
from .sources import Source


def build_model(
    source: Source,
    target: Target,
    threads: int,
    pipeline: Any = None,
    *,
    verify_each: bool = False,
    device: Device | None = None,
) -> Model:
    """The target must be one that the device can run. The device is the CPU by default."""
    if target.is_gpu != isinstance(device, GpuDevice):
        raise FusileError(f"code for {target.name} cannot run on {device or CPU()}")
    recording = Recording()
    module, code = compile_source(source, target, pipeline, verify_each=verify_each, before_pass=recording)
    program = host.program_of(module)
    inputs = [_input_info(op) for op in program.block.ops if isinstance(op, host.InputOp)]
    outputs = [op.title.data for op in program.block.ops if isinstance(op, host.OutputOp)]
    constants = [op.data.data.storage for op in constants_of(program)]
    if isinstance(device, GpuDevice):
        executable = GpuExecutable(gpu_of(device), code, constants, [each.is_buffer for each in inputs], len(outputs))
    else:
        executable = Executable(code.object_file(), constants, len(outputs), services_for(threads, _thread_pool))
    return Model(executable, inputs, outputs, _kernels(module), explanation(recording.flow, program, threads))


def target_of(device: Device) -> Target:
    return gpu_of(device).target if isinstance(device, GpuDevice) else host_target()


def _thread_pool() -> bytes:
    return MachineCode(emit_thread_pool(host_target()), host_target()).object_file()


def _input_info(op: host.InputOp) -> InputInfo:
    default = op.get("default")
    return InputInfo(op.title.data, op.mutable is not None, default and default.elements(type_of(op.result)))


def _kernels(module: ModuleOp) -> list[KernelInfo]:
    launches = {title: max(_launches(code.block), 1) for title, code in kernel.kernels_of(module).items()}
    return [
        KernelInfo(op.kernel.data, op.covers.data)
        for op in host.program_of(module).block.ops
        if isinstance(op, host.LaunchOp)
        for _ in range(launches[op.kernel.data])
    ]


def _launches(block: Block) -> int:
    """The parallel loops in a kernel function. The arms of a branch are variants of one launch."""
    count = 0
    for op in block.ops:
        inner = [] if isinstance(op, kernel.LoopOp) else [_launches(b) for r in op.regions for b in r.blocks]
        count += isinstance(op, kernel.LoopOp) + (max(inner) if isinstance(op, scf.IfOp) else sum(inner))
    return count

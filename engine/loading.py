"""From graph IR to a model that can be called."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block
from xdsl.passes import ModulePass

from ..base.deferred import materialize
from ..base.errors import FusileError
from ..base.target import Target
from ..codegen.program import constants_of
from ..ir import host, kernel
from ..ir.attributes import type_of
from ..ir.expr import format_dim
from ..runtime.devices import CPU, Device, GpuDevice
from .artifact import Artifact, DeviceCode, KernelInfo, Port
from .compiler import compile_source, generating_code
from .explain.recording import Recording
from .explain.text import explanation
from .garbage import collecting_rarely
from .model import Model
from .progress import compiling
from .sources import Source
from .starting import start_model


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
    return start_model(build_artifact(source, target, threads, pipeline, verify_each=verify_each), device, threads)


@compiling("making machine code")
@collecting_rarely()
def build_artifact(
    source: Source,
    target: Target,
    threads: int,
    pipeline: Any = None,
    *,
    verify_each: bool = False,
    before_pass: Callable[[ModulePass, ModuleOp], None] = lambda step, module: None,
) -> Artifact:
    """`threads` may run LLVM. Of the result, they change only the explanation's figures."""
    recording = Recording()

    def watch(step: ModulePass, module: ModuleOp) -> None:
        before_pass(step, module)
        recording(step, module)

    module, code = compile_source(source, target, pipeline, verify_each=verify_each, before_pass=watch)
    with generating_code(source, target, pipeline):
        object_files = code.object_files(threads)
    program = host.program_of(module)
    ops = list(program.walk())
    bounded = {op.position.data for op in ops if isinstance(op, host.PromiseOp)}
    outputs = {op.position.data: op for op in ops if isinstance(op, host.OutputOp)}
    late = program.late_outputs
    return Artifact(
        target=target,
        object_files=object_files,
        device_code=_device_code(code) if target.is_gpu else None,
        constants=materialize([constant.contents for constant in constants_of(program)]),
        inputs=[_port(op) for op in ops if isinstance(op, host.InputOp)],
        outputs=[
            replace(_port(op), from_data=op in late, is_bounded=op not in late or position in bounded)
            for position, op in sorted(outputs.items())
        ],
        kernels=_kernels(module),
        steps=[KernelInfo(op.kernel.data, op.covers.data) for op in ops if isinstance(op, host.LaunchOp)],
        explanation=explanation(recording.flow, program, threads),
        work=recording.work,
        calls=sorted({int(call) for code in kernel.kernels_of(module).values() for call in code.calls}),
    )


def _device_code(code: Any) -> DeviceCode:
    return DeviceCode(code.ptx, tuple(code.entry_names), code.has_checks, code.reads_back)


def _port(op: host.InputOp | host.OutputOp) -> Port:
    tensor, default = type_of(op.result), op.get("default")
    shape = tuple(size if isinstance(size, int) else format_dim(size) for size in tensor.shape)
    return Port(op.title.data, tensor.dtype, shape, "mutable" in op.properties, default and default.elements(tensor))


def _kernels(module: ModuleOp) -> list[KernelInfo]:
    launches = {title: max(_launches(code.block), 1) for title, code in kernel.kernels_of(module).items()}
    return [
        KernelInfo(op.kernel.data, op.covers.data)
        for op in host.program_of(module).launches
        for _ in range(launches[op.kernel.data])
    ]


def _launches(block: Block) -> int:
    """The parallel loops in a kernel function. The arms of a branch are variants of one launch."""
    count = 0
    for op in block.ops:
        inner = [] if isinstance(op, kernel.LoopOp) else [_launches(b) for r in op.regions for b in r.blocks]
        count += isinstance(op, kernel.LoopOp) + (max(inner) if isinstance(op, scf.IfOp) else sum(inner))
    return count

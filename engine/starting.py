"""From an artifact to a model that can be called. It needs no compiler, once the cache has the thread pool."""

from __future__ import annotations

from ..base.ranks import Call
from ..base.target import Target
from ..codegen.machine import MachineCode, host_target
from ..runtime.devices import Device, GpuDevice, gpu_of
from ..runtime.executable import Executable
from ..runtime.gpu.executable import GpuExecutable
from ..runtime.services import services_for
from .artifact import Artifact
from .cache.host_objects import host_object
from .model import Model


def target_of(device: Device) -> Target:
    return gpu_of(device).target if isinstance(device, GpuDevice) else host_target()


def start_model(artifact: Artifact, device: Device | None, threads: int) -> Model:
    """The device is the CPU by default."""
    for port in (*artifact.inputs, *artifact.outputs):
        _ = port.dtype.numpy  # NumPy must know bfloat16 before a call can take or give it.
    ranks, model = (0, 0), Model
    if artifact.calls:
        from .ranks import RankModel, engine_for

        engine = engine_for(device, for_collectives=min(artifact.calls) < Call.PUT)
        ranks, model = (engine.function, engine.recipes), RankModel
    if isinstance(device, GpuDevice):
        assert artifact.device_code is not None
        buffers = [each.is_buffer for each in artifact.inputs]
        code = artifact.object_files, artifact.device_code
        program = GpuExecutable(gpu_of(device), *code, artifact.constants, buffers, len(artifact.outputs), ranks)
        return model(artifact, program)
    services = services_for(threads, thread_pool_object)
    if artifact.calls:  # All models for the CPU have the same engine.
        services.communicate, services.recipes = ranks
    updated = [position for position, each in enumerate(artifact.inputs) if each.is_buffer]
    executable = Executable(artifact.object_files, artifact.constants, len(artifact.outputs), services, updated)
    return model(artifact, executable)


def thread_pool_object() -> bytes:
    return host_object("thread pool", _compile_thread_pool)


def _compile_thread_pool() -> bytes:
    from ..codegen.python_entry import add_python_entry
    from ..codegen.thread_pool import emit_thread_pool

    module = emit_thread_pool(host_target())
    add_python_entry(module)
    return MachineCode(module, host_target()).object_file()

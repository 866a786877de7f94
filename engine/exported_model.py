"""A model that was exported, loaded again. It needs no part of the compiler."""

from __future__ import annotations

import ctypes
import math
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, cast

import numpy as np

from ..base.dtypes import DType
from ..base.errors import FusileError
from ..base.exported import ExportedPort
from ..base.target import Target
from ..runtime.devices import CPU, Accelerator, Device, gpu_of
from ..runtime.exported import Handle, Library, Options, loading
from ..runtime.gpu.streams import Stream
from ..runtime.gpu.tensors import GpuTensor
from ..runtime.tensor import Tensor
from .artifact import Artifact, KernelInfo, Port
from .model import Model


def load_exported(path: str | os.PathLike[str], device: Device, threads: int) -> Model:
    with loading(path):
        return ExportedModel(Library(Path(path)), device, threads)


class ExportedModel(Model):
    def __init__(self, library: Library, device: Device, threads: int) -> None:
        description = library.description
        is_gpu = description.device != "cpu"
        if not isinstance(device, Accelerator if is_gpu else CPU):
            wanted = "an Accelerator()" if is_gpu else "CPU()"
            raise FusileError(f"it was compiled for {description.target}, so it runs on {wanted}, not on {device}")
        self._library, self._options = library, Options(ctypes.sizeof(Options), weights_path=library.weights_path)
        if isinstance(device, Accelerator):
            self._options.device, self._options.stream = device.index, gpu_of(device).stream.handle
        else:
            self._options.threads = threads
        self._idle, self._one_at_a_time = [Handle(library, self._options)], threading.Lock()

        def port(each: ExportedPort) -> Port:
            return Port(each.name, DType(each.dtype), tuple(each.shape), each.is_buffer, library.default_of(each))

        artifact = Artifact(
            target=Target(description.target, "", "", frozenset(), is_gpu=is_gpu),
            object_files=(),
            device_code=None,
            constants=(),
            inputs=[*map(port, description.inputs)],
            outputs=[*map(port, description.outputs)],
            kernels=[KernelInfo(each.name, tuple(each.ops)) for each in description.kernels],
            steps=(),
            explanation=description.explanation,
        )
        super().__init__(artifact, cast("Any", None))
        self.device = gpu_of(device).device if isinstance(device, Accelerator) else device

    def export(self, path: str | os.PathLike[str], **_: Any) -> NoReturn:
        raise FusileError("this model was loaded from an exported library; copy that file, or export its source again")

    def _run(self, tensors: list[Tensor], stream: Stream | None) -> list[Tensor]:
        if isinstance(self.device, Accelerator):
            with self._one_at_a_time:  # A second handle would upload the weights again.
                return self._run_on_gpu(self.device, self._idle[0], cast("list[GpuTensor]", tensors))
        try:
            handle = self._idle.pop()
        except IndexError:
            handle = Handle(self._library, self._options)
        try:
            outputs = [_host_tensor(dtype, shape) for dtype, shape in handle.bind(tensors)]
            return [*map(_first_elements, outputs, handle.run(outputs))]
        finally:
            self._idle.append(handle)

    def _run_on_gpu(self, device: Accelerator, handle: Handle, inputs: Sequence[GpuTensor]) -> list[Tensor]:
        """Always on the default stream. The tensors order it with work on any other."""
        gpu = gpu_of(device)
        outputs = [
            GpuTensor(gpu, gpu.allocate(math.prod(shape) * dtype.itemsize), dtype, shape)
            for dtype, shape in handle.bind(inputs)
        ]
        for tensor, port in zip(inputs, self._inputs, strict=True):
            (tensor._block.write_on if port.is_buffer else tensor._block.read_on)(gpu.stream)
        for tensor in outputs:
            tensor._block.write_on(gpu.stream)
        shapes = handle.run(outputs)
        return [GpuTensor(gpu, x._memory, x.dtype, shape) for x, shape in zip(outputs, shapes, strict=True)]


def _first_elements(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    return (
        tensor if shape == tensor.shape else Tensor(tensor._array.reshape(-1)[: math.prod(shape)].reshape(shape).copy())
    )


def _host_tensor(dtype: DType, shape: tuple[int, ...]) -> Tensor:
    try:
        return Tensor(np.empty(shape, dtype.numpy))
    except (MemoryError, ValueError):
        raise FusileError(f"out of memory: NumPy cannot hold an output of {dtype}{list(shape)}") from None

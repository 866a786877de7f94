"""Where models are compiled and loaded."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..base.errors import FusileError
from ..base.exported import is_library_name
from ..base.limits import MAX_THREADS
from ..runtime.devices import CPU, Device, GpuDevice
from .cache.lookup import Request, artifact_for
from .model import Model
from .starting import start_model, target_of


class InferenceSession:
    """A device and a thread count. By default, the CPU and all the cores that this process may use."""

    def __init__(self, devices: Sequence[Device] | None = None, num_threads: int | None = None) -> None:
        chosen = [CPU()] if devices is None else devices
        if not isinstance(chosen, list | tuple) or len(chosen) != 1 or not isinstance(chosen[0], CPU | GpuDevice):
            raise FusileError(f"devices must be a list of one device, such as [CPU()], but it is {devices!r}")
        threads = min(len(os.sched_getaffinity(0)), MAX_THREADS) if num_threads is None else num_threads
        if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
            raise FusileError(f"num_threads must be an integer from 1 to {MAX_THREADS}, but it is {num_threads!r}")
        self.devices = list(chosen)
        self.num_threads = int(threads)

    def load(
        self,
        source: Any,
        custom_ops_path: str | os.PathLike[str] | None = None,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        pipeline: Iterable[Any] | None = None,
        *,
        checked: bool = False,
    ) -> Model:
        """Compile a `Graph`, an `onnx.ModelProto`, a `torch.export.ExportedProgram`, or a model's file.

        The file is a `.onnx`, `.onnxtxt`, `.pt2` or `.mlir`, or an exported `.so`, which is loaded as it is.
        `custom_ops_path` is a Python file or package that defines ops. `input_shapes` pins symbolic sizes.
        `pipeline` replaces the passes. With `checked`, a kernel that reaches outside a tensor or leaves an output
        element unwritten makes `execute` fail, with the kernel's line. The result is kept in the compile cache.
        """
        if isinstance(source, str | os.PathLike) and is_library_name(source):
            from .exported_model import load_exported

            if custom_ops_path is not None or input_shapes or pipeline is not None or checked:
                raise FusileError(f"{source} is compiled already, so it takes no custom ops, shapes, passes or checks")
            return load_exported(source, self.devices[0], self.num_threads)
        if custom_ops_path is not None:
            from .user_code import load_ops  # The compiler is imported only when it is needed.

            load_ops(custom_ops_path)
        (device,) = self.devices
        request = Request(source, input_shapes, pipeline, bool(checked), target_of(device), self.num_threads)
        return start_model(artifact_for(request), device, self.num_threads)

"""A compiled model."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from ..base.errors import FusileError, suggest
from ..runtime.devices import CPU, Device
from ..runtime.executable import Executable
from ..runtime.gpu.executable import CapturedCall, GpuExecutable
from ..runtime.gpu.streams import Stream
from ..runtime.gpu.tensors import GpuTensor
from ..runtime.tensor import Tensor
from .artifact import Artifact
from .model_inputs import as_input, inputs_inside_buffers
from .timing.hook import recorders


class Model:
    """Made by `InferenceSession.load`. It serves every size of its symbolic dimensions, from any number of threads."""

    def __init__(self, artifact: Artifact, executable: Executable | GpuExecutable) -> None:
        self._artifact, self._executable, self._inputs = artifact, executable, list(artifact.inputs)
        self._has_buffers = any(each.is_buffer for each in artifact.inputs)
        self.device: Device = executable.gpu.device if isinstance(executable, GpuExecutable) else CPU()
        self.input_names = [each.name for each in artifact.inputs]
        self.output_names = [each.name for each in artifact.outputs]
        self.kernels = list(artifact.kernels)
        # The usual call needs no conversion, and skips straight to native code.
        self._names = tuple(self.input_names)
        self._directly = executable.run_directly if type(executable) is Executable else None

    def __repr__(self) -> str:
        return f"<Model {self.input_names} -> {self.output_names}, {len(self.kernels)} kernels>"

    def __deepcopy__(self, _: object) -> Model:
        return self  # Nothing in it changes.

    def __reduce__(self) -> NoReturn:
        raise FusileError("a compiled model cannot be pickled; load its source again in the other process")

    def explain(self) -> str:
        """What fused, what did not and why, the packed layouts, and the size of the workspace."""
        return self._artifact.explanation

    def export(
        self, path: str | os.PathLike[str], *, prefix: str | None = None, external_weights: bool = False
    ) -> None:
        """Write a shared library for this model's device and, beside it, its C header.

        `prefix` starts its C names, and is by default the file's stem without `lib`. With `external_weights`, or if
        they exceed 1 GiB, the weights go in a file of their own.
        """
        from .export import export, plan_export

        export(self._artifact, plan_export(path, self._artifact.target, prefix), external_weights=external_weights)

    def execute(self, *inputs: Any) -> list[Tensor]:
        """Run on `Tensor`s, NumPy arrays or DLPack objects, given in order or as one dict by name.

        On a GPU it may return before the work is done. Whatever uses an output waits for it.
        """
        if self._directly is not None and not recorders:
            values: Any = inputs
            if len(inputs) == 1 and type(named := inputs[0]) is dict:
                values = [*map(named.get, self._names)] if len(named) == len(self._names) else ()
            if len(values) == len(self._names) > 0:
                if (outputs := self._directly(values)) is None:
                    outputs = self._directly([np.asarray(x) if isinstance(x, np.generic) else x for x in values])
                if outputs is not None:
                    return outputs
        return self._execute(inputs, None)

    def _execute(self, inputs: Sequence[Any], stream: Stream | None) -> list[Tensor]:
        tensors = self._on_device(inputs)
        if self._has_buffers:
            for position in inputs_inside_buffers(self._inputs, tensors):
                tensors[position] = tensors[position]._copy()
        for recorder in recorders:
            with recorder.call(self._artifact.steps, self._executable, stream):
                return self._run(tensors, stream)
        return self._run(tensors, stream)

    def _run(self, tensors: list[Tensor], stream: Stream | None) -> list[Tensor]:
        if isinstance(executable := self._executable, GpuExecutable):
            return [*executable(cast("list[GpuTensor]", tensors), stream or executable.gpu.stream)]
        return [Tensor(array) for array in executable([tensor._array for tensor in tensors])]

    def capture(self, *inputs: Any) -> Replay:
        """Record a call, without running it. On a GPU all its launches then replay as one CUDA graph.

        It takes what `execute` takes. To change an input, copy into its tensor in the replay's `inputs`.
        """
        if self._artifact.calls and isinstance(self._executable, GpuExecutable):
            raise FusileError("cannot capture: the ranks' hosts meet in each call, which a CUDA graph cannot hold")
        tensors = self._on_device(inputs)
        for position in inputs_inside_buffers(self._inputs, tensors):
            raise FusileError(f"cannot capture: input {self.input_names[position]!r} shares memory with a buffer")
        if isinstance(self._executable, GpuExecutable):
            return Replay(tensors, CapturedCall(self._executable, cast("list[GpuTensor]", tensors)))
        return Replay(tensors, lambda: self.execute(*tensors))

    def _on_device(self, inputs: Sequence[Any]) -> list[Tensor]:
        values = self._in_order(inputs)
        return [as_input(info, value, self.device) for info, value in zip(self._inputs, values, strict=True)]

    def _in_order(self, inputs: Sequence[Any]) -> Sequence[Any]:
        by_name = len(inputs) == 1 and isinstance(inputs[0], Mapping)
        if not by_name and len(inputs) == len(self._inputs):
            return inputs
        names = [each.name for each in self._inputs]
        required = [each.name for each in self._inputs if each.default is None]
        if not by_name and len(inputs) != len(required):
            count = len(names) if len(names) == len(required) else f"{len(required)} or {len(names)}"
            raise FusileError(f"the model takes {count} input{'s' * (count != 1)} {names}, but got {len(inputs)}")
        given = inputs[0] if by_name else dict(zip(required, inputs, strict=True))
        for name in given:
            if name not in names:
                raise FusileError(
                    f"the model has no input {name!r}{suggest(str(name), names) or f'; it takes {names}'}"
                )
        if missing := [name for name in required if name not in given]:
            raise FusileError(f"missing input {', '.join(map(repr, missing))}; the model takes {names}")
        return [given.get(each.name, each.default) for each in self._inputs]


class Replay:
    """Made by `Model.capture`. A call runs the model on what `inputs` hold then."""

    def __init__(self, inputs: list[Tensor], run: Callable[[], Sequence[Tensor]]) -> None:
        self.inputs, self._run = tuple(inputs), run

    def __call__(self) -> list[Tensor]:
        """The outputs, which the next call may overwrite."""
        return list(self._run())

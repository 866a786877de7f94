"""A compiled model."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..base.arrays import Array, densified, is_dense
from ..base.errors import FusileError, suggest
from ..runtime.executable import Executable
from ..runtime.tensor import Tensor


@dataclass(frozen=True)
class KernelInfo:
    """One launch: its kernel's name, and the source ops that it covers."""

    name: str
    ops: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name} ({', '.join(self.ops)})"


@dataclass(frozen=True, eq=False)
class InputInfo:
    name: str
    is_buffer: bool
    default: Array | None


class Model:
    """Made by `InferenceSession.load`. It serves every size of its symbolic dimensions, from any number of threads."""

    def __init__(
        self,
        executable: Executable,
        inputs: Sequence[InputInfo],
        output_names: Sequence[str],
        kernels: Sequence[KernelInfo],
        explanation: str,
    ) -> None:
        self._executable, self._inputs, self._explanation = executable, list(inputs), explanation
        self._has_buffers = any(each.is_buffer for each in inputs)
        self.input_names = [each.name for each in inputs]
        self.output_names = list(output_names)
        self.kernels = list(kernels)

    def __repr__(self) -> str:
        return f"<Model {self.input_names} -> {self.output_names}, {len(self.kernels)} kernels>"

    def __deepcopy__(self, _: object) -> Model:
        return self  # Nothing in it changes.

    def __reduce__(self) -> NoReturn:
        raise FusileError("a compiled model cannot be pickled; load its source again in the other process")

    def explain(self) -> str:
        """What fused, what did not and why, the packed layouts, and the size of the workspace."""
        return self._explanation

    def execute(self, *inputs: Any) -> list[Tensor]:
        """Run on `Tensor`s, NumPy arrays or DLPack objects, given in order or as one dict by name."""
        values = self._in_order(inputs)
        arrays = [_as_array(info, value) for info, value in zip(self._inputs, values, strict=True)]
        if self._has_buffers:
            self._separate_from_buffers(arrays)
        return [Tensor(array) for array in self._executable(arrays)]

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

    def _separate_from_buffers(self, arrays: list[Array]) -> None:
        """Compiled code takes it that nothing else changes when it writes a buffer."""
        spans = sorted((x.ctypes.data, x.nbytes, position) for position, x in enumerate(arrays) if x.nbytes)
        for number, (start, size, first) in enumerate(spans):
            for other_start, _, second in itertools.islice(spans, number + 1, None):
                if other_start >= start + size:
                    break
                plain = [position for position in (first, second) if not self._inputs[position].is_buffer]
                if not plain:
                    names = sorted(self._inputs[position].name for position in (first, second))
                    raise FusileError(f"the buffers {names[0]!r} and {names[1]!r} share memory")
                if len(plain) == 1:
                    arrays[plain[0]] = arrays[plain[0]].copy()


def _as_array(info: InputInfo, value: Any) -> Array:
    if info.is_buffer:
        array = value.to_numpy() if isinstance(value, Tensor) else None
        if array is None or not is_dense(array) or not array.flags.writeable:
            found = f"it is a {type(value).__name__}" if array is None else "it is strided, unaligned or read-only"
            raise FusileError(
                f"input {info.name!r} is updated in place, so it must be a dense, writable Tensor, but {found}"
            )
        return array
    try:
        if isinstance(value, np.ndarray | np.generic):
            value = Tensor(np.asarray(value))
        elif not isinstance(value, Tensor):
            if not hasattr(value, "__dlpack__"):
                raise FusileError(
                    f"expected a Tensor, a NumPy array or a DLPack object, but got {type(value).__name__}"
                )
            value = Tensor.from_dlpack(value)
        return densified(value.to_numpy())
    except FusileError as error:
        raise FusileError(f"input {info.name!r}: {error}") from None
    except MemoryError:
        raise FusileError(f"out of memory: input {info.name!r} is strided, and too large to copy") from None

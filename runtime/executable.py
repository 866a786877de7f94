"""A loaded program, and the one native call that runs it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base.abi import ENTRY_POINT, CallState, Cell, Services, TensorDescriptor
from ..base.arrays import Array, densified, is_dense
from ..base.dtypes import DType
from ..base.errors import FusileError
from .loader import LoadedObject
from .python_entry import FAILED, python_function
from .services import python_entry_address, release
from .tensor import Tensor

# ctypes releases the GIL for the length of the call.
Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class _Call:
    """What one call at a time uses, kept for the next so that the workspace is allocated once."""

    def __init__(
        self, program: int, services: Services, constants: Any, buffers: Any, inputs: int, outputs: int
    ) -> None:
        self.state = CallState(ctypes.addressof(services), ctypes.addressof(constants))
        self.inputs, self.outputs = (TensorDescriptor * inputs)(), (TensorDescriptor * outputs)()
        parts = python_entry_address(), program, self.state, self.inputs, self.outputs
        self.run, self.run_vetted = python_function(*parts, buffers), python_function(*parts)
        self._release, self._cells = release, ctypes.POINTER(Cell).from_buffer(self.state, CallState.cells.offset)

    def __del__(self) -> None:
        for cell in self._cells[: self.state.cell_count]:
            self._release(cell.memory)
        self._release(self.state.cells)
        self._release(self.state.workspace)


class Executable:
    """Any number of threads may call it at once."""

    def __init__(
        self,
        object_files: Sequence[bytes],
        constants: Sequence[Array],
        output_count: int,
        services: Services,
        buffers: Sequence[int] = (),
    ) -> None:
        self._code = LoadedObject(object_files, ENTRY_POINT)
        self._constants = [densified(array) for array in constants]
        self._table = (ctypes.c_void_p * len(constants))(*(array.ctypes.data for array in self._constants))
        self._output_count, self._services = output_count, services
        self._buffers = (ctypes.c_int64 * len(buffers))(*buffers)
        self._idle: list[_Call] = []

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The inputs must be dense, as many as the program takes, and if buffers, fit to update. It checks all else."""
        plain = [np.asarray(array).view(DType.of(array.dtype).numpy) for array in inputs]
        assert all(map(is_dense, plain))
        while (outputs := self.run_directly(plain, vetted=True)) is None:
            self._idle.clear()  # They were made before bfloat16 was first used.
        return [tensor._array for tensor in outputs]

    def run_directly(self, inputs: Sequence[Any], vetted: bool = False) -> list[Tensor] | None:
        """Run on as many inputs as the program takes, unless one is anything but a dense array or CPU tensor.

        Unless the inputs have been `vetted`, a buffer must also be a writable `Tensor` that overlaps no other input.
        """
        try:
            call = self._idle.pop()
        except IndexError:
            call = _Call(
                self._code.address, self._services, self._table, self._buffers, len(inputs), self._output_count
            )
        try:
            if (outputs := (call.run_vetted if vetted else call.run)(*inputs)) is FAILED:
                raise FusileError(call.state.error.decode(errors="replace"))
            return outputs
        except ValueError:  # No elements, but the other sizes are vast.
            raise FusileError("the inputs' sizes make an output's shape too large for NumPy") from None
        finally:
            self._idle.append(call)

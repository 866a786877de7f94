"""A loaded program, and the one native call that runs it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np

from ..base.abi import ENTRY_POINT, CallState, Services, TensorDescriptor
from ..base.arrays import Array, densified
from ..base.dtypes import DType
from ..base.errors import FusileError
from ..base.limits import MAX_RANK
from .loader import LoadedObject
from .services import release

# ctypes releases the GIL for the length of the call.
Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class _OutputMemory:
    """Memory that the program allocated. NumPy keeps this object alive for as long as any array uses it."""

    def __init__(self, descriptor: TensorDescriptor, itemsize: int) -> None:
        self._address, self._release = descriptor.data, release
        self.__array_interface__ = {
            "version": 3,
            "data": (descriptor.data, False),
            "shape": tuple(descriptor.shape[: descriptor.rank]),
            "typestr": f"|V{itemsize}",
        }

    def __del__(self) -> None:
        self._release(self._address)


class _Call:
    """What one call at a time uses, kept for the next so that the workspace is allocated once."""

    def __init__(self, services: Services, constants: ctypes.Array[ctypes.c_void_p], inputs: int, outputs: int) -> None:
        self.state = CallState(ctypes.addressof(services), ctypes.addressof(constants))
        self.inputs, self.outputs = (TensorDescriptor * inputs)(), (TensorDescriptor * outputs)()
        self.addresses = [ctypes.addressof(each) for each in (self.state, self.inputs, self.outputs)]
        self._release = release

    def __del__(self) -> None:
        self._release(self.state.workspace)


class Executable:
    """Any number of threads may call it at once."""

    def __init__(self, object_file: bytes, constants: Sequence[Array], output_count: int, services: Services) -> None:
        self._code = LoadedObject(object_file, ENTRY_POINT)
        self._entry = Entry(self._code.address)
        self._constants = [densified(array) for array in constants]
        self._table = (ctypes.c_void_p * len(constants))(*(array.ctypes.data for array in self._constants))
        self._output_count, self._services = output_count, services
        self._idle: list[_Call] = []

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        """The inputs must be dense, and as many as the program takes. It checks all else itself."""
        try:
            call = self._idle.pop()
        except IndexError:
            call = _Call(self._services, self._table, len(inputs), self._output_count)
        try:
            for descriptor, array in zip(call.inputs, inputs, strict=True):
                descriptor.data, descriptor.dtype = array.ctypes.data, DType.of(array.dtype).value
                descriptor.rank, descriptor.shape = array.ndim, array.shape[:MAX_RANK]
            if self._entry(*call.addresses):
                raise FusileError(call.state.error.decode(errors="replace"))
            dtypes = [DType(descriptor.dtype).numpy for descriptor in call.outputs]
            memories = [_OutputMemory(each, dtype.itemsize) for each, dtype in zip(call.outputs, dtypes, strict=True)]
        finally:
            self._idle.append(call)
        try:
            return [np.asarray(memory).view(dtype) for memory, dtype in zip(memories, dtypes, strict=True)]
        except ValueError:  # No elements, but the other sizes are vast.
            raise FusileError("the inputs' sizes make an output's shape too large for NumPy") from None

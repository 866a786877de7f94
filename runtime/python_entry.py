"""The native function behind `execute`, as a Python function for one call's tables."""

from __future__ import annotations

import ctypes
import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from ..base.dtypes import DType
from ..base.python_abi import PythonCall
from .tensor import Tensor

# What the function gives in place of a list of outputs.
DECLINED, FAILED = None, False

_METH_FASTCALL = 0x80
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _definition(address: int) -> _MethodDefinition:
    definition = _MethodDefinition(b"execute", address, _METH_FASTCALL)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(definition))  # Functions use it even while the interpreter shuts down.
    return definition


def python_function(
    address: int, program: int, state: Any, inputs: Any, outputs: Any, buffers: Any = None
) -> Callable[..., Any]:
    """`address` is the native function's. The caller must keep the program and the tables alive.

    It declines unless the inputs at the positions in `buffers` are fit to update in place.
    It knows bfloat16 only if that has been used before, as it must have been if an output is one.
    """
    numpy_functions = _pointer_in(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    call = PythonCall(program, *map(ctypes.addressof, (state, inputs, outputs)), len(inputs), len(outputs))
    call.numpy_functions = numpy_functions
    if buffers is not None:
        call.buffers, call.buffer_count = ctypes.addressof(buffers), len(buffers)
    call.array_type, call.tensor_type, call.declined, call.failed = map(id, (np.ndarray, Tensor, DECLINED, FAILED))
    call.array_slot = object.__basicsize__  # A tensor's only slot.
    for dtype in DType:
        if dtype is not DType.bfloat16 or "ml_dtypes" in sys.modules:  # That import is slow, and few models need it.
            call.dtypes[dtype.value], call.itemsizes[dtype.value] = id(dtype.numpy), dtype.itemsize
    return _new_function(ctypes.addressof(_definition(address)), bytes(call), None)

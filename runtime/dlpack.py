"""DLPack capsules for any device and for bfloat16.

NumPy makes and consumes the capsules, because their deleters must be native code: they run on any thread, with an
exception pending, and while Python shuts down. It knows neither GPUs nor bfloat16, so it is shown host memory of
unsigned integers, and we rewrite those two labels. It never reads the elements.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.dtypes import DType

HOST, CUDA, CUDA_HOST, EXTENSION, CUDA_MANAGED = 1, 2, 3, 12, 13  # Device types.
_UNSIGNED, _BFLOAT = 1, 4  # Type codes.
_READ_ONLY, _COPIED = 1, 2  # Flags.

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Labels(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("labels", _Labels),
    )


@dataclass(frozen=True)
class Borrowed:
    """Elements on a GPU that stay there for as long as `owner` lives. Strides are in bytes."""

    address: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_dense: bool
    is_writable: bool
    owner: object


def _contents(capsule: Any) -> tuple[_Labels, _Versioned | None]:
    name = _name_of(capsule)
    if name == b"dltensor":
        return _Labels.from_address(_pointer_of(capsule, name)), None
    if name != b"dltensor_versioned":
        raise BufferError("its capsule has been used already")
    versioned = _Versioned.from_address(_pointer_of(capsule, name))
    if versioned.major != 1:
        raise BufferError(f"it has DLPack version {versioned.major}, and Fusile has 1")
    return versioned.labels, versioned


def array_at(address: int, dtype: DType, shape: tuple[int, ...], owner: object, *, writable: bool = True) -> Array:
    """Dense memory as an array, which keeps its owner alive."""
    interface = {"version": 3, "data": (address, not writable), "shape": shape, "typestr": f"|V{dtype.itemsize}"}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype.numpy)


def to_capsule(array: Array, device: tuple[int, int], max_version: Any, *, is_copy: bool = False) -> Any:
    is_bfloat = array.dtype.type.__name__ == "bfloat16"
    capsule = (array.view(np.uint16) if is_bfloat else array).__dlpack__(max_version=max_version)
    labels, versioned = _contents(capsule)
    labels.device_type, labels.device_id = device
    if is_bfloat:
        labels.code = _BFLOAT
    if is_copy and versioned is not None:
        versioned.flags |= _COPIED
    return capsule


def capsule_of(source: Any, **options: Any) -> Any:
    try:
        return source.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # It is older than DLPack 1.0.
        return source.__dlpack__(**options)


def host_array(capsule: Any) -> Array:
    labels, _ = _contents(capsule)
    if labels.device_type not in (HOST, CUDA_HOST, CUDA_MANAGED):
        raise BufferError(f"it is on a device of DLPack type {labels.device_type}, which Fusile does not run on")
    return _consume(capsule, labels)


def borrow(capsule: Any) -> Borrowed:
    labels, versioned = _contents(capsule)
    is_writable = versioned is None or not versioned.flags & _READ_ONLY
    unreadable = _consume(capsule, labels)
    owner: Any = unreadable
    while isinstance(owner, np.ndarray):  # To print such an array would crash, so keep only what it holds.
        owner = owner.base
    layout = unreadable.shape, unreadable.strides, unreadable.flags.c_contiguous
    address, dtype = unreadable.ctypes.data, unreadable.dtype
    del unreadable
    return Borrowed(address, DType.of(dtype), *layout, is_writable, owner)


def _consume(capsule: Any, labels: _Labels) -> Array:
    producer: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    original = labels.device_type, labels.device_id, labels.code
    is_bfloat = (labels.code, labels.bits) == (_BFLOAT, 16)
    labels.device_type, labels.device_id, labels.code = HOST, 0, _UNSIGNED if is_bfloat else labels.code
    try:
        array = np.from_dlpack(producer)
    finally:
        labels.device_type, labels.device_id, labels.code = original
    return array.view(DType.bfloat16.numpy) if is_bfloat else array

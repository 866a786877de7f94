"""An exported library, used through the same C interface as any other program uses."""

from __future__ import annotations

import ctypes
import json
import os
import platform
import shutil
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.dtypes import DType
from ..base.errors import FusileError
from ..base.exported import DESCRIPTION_SECTION, FORMAT_VERSION, WEIGHTS_SECTION, Description, ExportedPort
from ..base.limits import MAX_RANK
from .elf import ElfFile
from .tensor import Tensor

_dlclose = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("dlclose", ctypes.CDLL(None)))


class _CTensor(ctypes.Structure):
    """`fusile_tensor`. Unlike the structures of `base.abi`, it can never change."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 8),
    )


class Options(ctypes.Structure):
    """`fusile_options`."""

    _fields_ = (
        ("size", ctypes.c_size_t),
        ("threads", ctypes.c_int32),
        ("device", ctypes.c_int32),
        ("stream", ctypes.c_void_p),
        ("weights_path", ctypes.c_char_p),
    )


@contextmanager
def loading(path: str | os.PathLike[str]) -> Iterator[None]:
    """Errors inside it speak of "it", and leave with the file's name."""
    try:
        if not os.path.isfile(path):
            raise FusileError("it is a folder" if os.path.isdir(path) else "there is no such file")
        yield
    except (OSError, FusileError) as error:
        raise FusileError(f"cannot load {path}: {error.strerror if isinstance(error, OSError) else error}") from None


def read_description(path: str) -> Description:
    """Of a library for any machine."""
    with loading(path), open(path, "rb") as file:
        return _description_in(ElfFile(file.fileno()))


class Library:
    """It loads a copy of the file, which is then free to be replaced or overwritten."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as cleanup:
            with open(path, "rb") as file:
                elf = ElfFile(file.fileno())
                self.description = _description_in(elf)
                if elf.architecture != platform.machine():
                    raise FusileError(f"it is for {elf.architecture}, but this machine is {platform.machine()}")
                # The loader knows libraries by name, so this stays open: no other can then have its number.
                copy = cleanup.enter_context(open(os.memfd_create(path.name[:200]), "wb"))
                shutil.copyfileobj(file, copy, 2**20)
                copy.flush()
            name = f"/proc/self/fd/{copy.fileno()}"
            self.weights_path: bytes | None = None
            if (weights_file := self.description.weights_file) is None:
                self._weights = name, elf.sections[WEIGHTS_SECTION].offset
            else:
                places = path.resolve().with_name(weights_file), path.with_name(weights_file)  # It may be a link.
                weights = cleanup.enter_context(_open_weights(next(filter(Path.exists, places), places[0])))
                # Handles are made as threads need them, and must all get these weights, even after another export.
                self._weights = f"/proc/self/fd/{weights.fileno()}", 0
                self.weights_path = self._weights[0].encode()
            self._weights_name = str(path.with_name(weights_file or path.name))
            try:
                loaded = ctypes.CDLL(name)
            except OSError as error:
                raise FusileError(str(error).replace(f"{name}: ", "")) from None
            cleanup.callback(_dlclose, loaded._handle)
            self._bind(loaded)
            weakref.finalize(self, cleanup.pop_all().close).atexit = False

    def _bind(self, loaded: ctypes.CDLL) -> None:
        def function(name: str, result: Any, pointers: int) -> Any:
            prototype = ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * pointers)
            return prototype((f"{self.description.prefix}_{name}", loaded))

        self._create, self.destroy = function("create", ctypes.c_int, 2), function("destroy", None, 1)
        self.output_shapes, self.run = function("output_shapes", ctypes.c_int, 3), function("run", ctypes.c_int, 3)
        self._last_error = function("last_error", ctypes.c_char_p, 1)

    def create(self, options: Options) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        if self._create(ctypes.byref(handle), ctypes.byref(options)):
            raise self.failure(None)
        return handle

    def failure(self, handle: ctypes.c_void_p | None) -> FusileError:
        message = self._last_error(handle).decode(errors="replace")
        return FusileError(message.replace(self._weights[0], self._weights_name))

    def default_of(self, port: ExportedPort) -> Array | None:
        if port.default_offset is None or port.default_shape is None:
            return None
        (file, start), shape = self._weights, tuple(port.default_shape)
        count = int(np.prod(shape))
        return np.fromfile(file, DType(port.dtype).numpy, count, offset=start + port.default_offset).reshape(shape)


def _open_weights(path: Path) -> Any:
    try:
        return open(path, "rb")
    except OSError as error:
        raise FusileError(f"cannot open the weights file {path}: {error.strerror}") from None


def _description_in(file: ElfFile) -> Description:
    if DESCRIPTION_SECTION not in file.sections:
        raise FusileError("it is a shared library, but not one that Fusile exported")
    try:
        found = json.loads(file.read(*file.sections[DESCRIPTION_SECTION]).partition(b"\0")[0])
        if found["format"] > FORMAT_VERSION:
            raise FusileError(
                f"it has format version {found['format']}, but this Fusile reads up to {FORMAT_VERSION}; upgrade Fusile"
            )
        return Description.from_json(found)
    except (ValueError, KeyError, TypeError):
        raise FusileError("its description is damaged") from None


class Handle:
    """One of a library's handles, for one call at a time."""

    def __init__(self, library: Library, options: Options) -> None:
        self._library, self._pointer = library, library.create(options)
        weakref.finalize(self, _destroy, library, self._pointer).atexit = False
        description = library.description
        self._inputs, self._outputs = (_CTensor * len(description.inputs))(), (_CTensor * len(description.outputs))()

    def bind(self, inputs: Sequence[Tensor]) -> list[tuple[DType, tuple[int, ...]]]:
        """Gives the types of the outputs for these inputs."""
        for descriptor, tensor in zip(self._inputs, inputs, strict=True):
            descriptor.data, descriptor.dtype = tensor.data_ptr, tensor.dtype.value
            descriptor.rank, descriptor.shape = len(tensor.shape), tensor.shape[:MAX_RANK]
        self._call(self._library.output_shapes)
        return self._output_types()

    def _output_types(self) -> list[tuple[DType, tuple[int, ...]]]:
        return [(DType(each.dtype), tuple(each.shape[: each.rank])) for each in self._outputs]

    def run(self, outputs: Sequence[Tensor]) -> list[tuple[int, ...]]:
        """Gives the outputs' real shapes. Where a size comes from data, `bind` gave only a bound."""
        for descriptor, tensor in zip(self._outputs, outputs, strict=True):
            descriptor.data = tensor.data_ptr
        self._call(self._library.run)
        return [shape for _, shape in self._output_types()]

    def _call(self, function: Any) -> None:
        if function(self._pointer, self._inputs, self._outputs):
            raise self._library.failure(self._pointer)


def _destroy(library: Library, handle: ctypes.c_void_p) -> None:
    """Being given the library keeps it loaded until the handle's threads have ended."""
    library.destroy(handle)

"""`enqueue_function` for kernels. A launch of one that is compiled already must take only microseconds."""

from __future__ import annotations

import struct
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..base.dtypes import DType
from ..base.errors import FusileError
from ..base.tensor_maps import TENSOR_MAP_BYTES
from ..runtime.gpu.driver import Dim3
from ..runtime.gpu.gpu import Gpu
from ..runtime.gpu.launch import Launcher, block_of, grid_of
from ..runtime.gpu.memory import Memory
from ..runtime.gpu.streams import Stream
from ..runtime.gpu.tensor_maps import TensorMap, tensor_map
from ..runtime.gpu.tensors import GpuTensor
from .model_inputs import as_tensor, wrong_device

# An argument as far as it decides the compiled code: the fields of `kernel_compiler.Argument`, with a dtype's name.
Signature = tuple[str, str, int, bool]

_INTEGER, _FLOAT = ("number", "int64", 0, True), ("number", "float64", 0, True)
_NUMPY_NUMBERS = {dtype.numpy: ("number", dtype.name, 0, False) for dtype in DType}


class PtxFunction:
    """Made by `DeviceContext.load_ptx`."""

    def __init__(self, gpu: Gpu, text: str, name: str) -> None:
        if not isinstance(text, str) or not isinstance(name, str) or "\0" in text + name:
            raise FusileError("load_ptx takes the PTX as text, and the name of one of its kernels")
        self.name, self._launcher = name, Launcher(gpu, text, name)

    def __repr__(self) -> str:
        return f"<PTX function {self.name!r} on {self._launcher.gpu.device}>"

    def _launch(
        self, arguments: Sequence[Any], parameters: Mapping[str, Any], grid: Dim3, block: Dim3, shared: int, on: Stream
    ) -> None:
        launcher = self._launcher
        if launcher.gpu is not on.gpu:
            raise FusileError(f"it was loaded on {launcher.gpu.device}, not on {on.gpu.device}")
        if parameters:
            raise FusileError(f"PTX has no compile-time parameters, but got {', '.join(parameters)}")
        if len(arguments) != len(launcher.sizes):
            raise FusileError(f"it takes {len(launcher.sizes)} arguments, but got {len(arguments)}")
        values: list[bytes] = []
        tensors: list[GpuTensor] = []
        for position, (argument, size) in enumerate(zip(arguments, launcher.sizes, strict=True)):
            if isinstance(argument, np.generic):
                values.append(argument.tobytes())
            elif isinstance(argument, TensorMap):
                _on_stream(argument.tensor, f"argument {position}", False, on)._block.write_on(on)
                values.append(argument.encoded)
            elif isinstance(argument, int | float):
                raise FusileError(f"argument {position} needs a size: give a NumPy scalar, as in np.int32(7)")
            else:
                tensors.append(tensor := _on_stream(argument, f"argument {position}", False, on))
                tensor._block.write_on(on)  # Nothing says which tensors it writes.
                values.append(tensor.data_ptr.to_bytes(8, sys.byteorder))
            if len(values[-1]) != size:
                raise FusileError(f"argument {position} must have {size} bytes, but it has {len(values[-1])}")
        if 0 not in grid:
            launcher.launch(values, grid, block, shared, on)


class _Variant:
    """A kernel, compiled for one GPU, block, parameters, and kind of each argument."""

    def __init__(
        self, kernel: Any, signatures: Sequence[Signature], parameters: Mapping[str, Any], block: Dim3, gpu: Gpu
    ) -> None:
        from .kernel_compiler import Argument, compile_kernel

        for declared, (kind, *_) in zip(kernel._declaration.arguments, signatures, strict=True):
            _check_kind(declared, kind)
        arguments = tuple(Argument(kind, DType[name], rank, weak) for kind, name, rank, weak in signatures)
        compiled = compile_kernel(kernel, arguments, dict(parameters), block, gpu.target)
        self.fixed_shared_bytes, self.shared_bytes = compiled.fixed_shared_bytes, compiled.shared_bytes
        formats = [each for signature in signatures for each in _formats(signature)] + ["q"]
        self.size_positions = [position for position, each in enumerate(formats) if each == "q"]
        formats += [f"{TENSOR_MAP_BYTES}s"] * len(compiled.tensor_maps)
        self.launcher = Launcher(gpu, compiled.ptx, compiled.name, [each.lstrip("=") for each in formats])
        self.compiled, self.is_plain = compiled, compiled.cluster == 1 and not compiled.tensor_maps

    def tensor_maps(self, arguments: Sequence[Any], values: Sequence[Any]) -> list[bytes]:
        sizes, encoded = [values[position] for position in self.size_positions], list[bytes]()
        for position, wanted in self.compiled.tensor_maps:
            shape = [self.compiled.value_of(dim, sizes) for dim in wanted.shape]
            encoded.append(tensor_map(arguments[position], wanted.box, wanted.swizzle, shape).encoded)
        return encoded


def _check_kind(declared: Any, kind: str) -> None:
    if declared.role is None and kind != "number":
        raise FusileError(f"{declared.name!r} is a {kind}, so annotate it with lang.Input, lang.Output or lang.InOut")
    if declared.role is not None and kind != (wanted := "list" if declared.is_list else "tensor"):
        raise FusileError(f"{declared.name!r} must be a {wanted}, but it is a {kind}")


def _formats(signature: Signature) -> list[str]:
    """The `struct` formats of an argument's parameters. Only a size is a bare `q`."""
    kind, _, rank, _ = signature
    if kind == "number":
        return ["=q" if signature == _INTEGER else "d" if signature == _FLOAT else "8s"]
    return ["Q", *"q" * (rank if kind == "tensor" else 1)]


class _CompiledKernel:
    """All the variants of a `lang.kernel`."""

    def __init__(self, kernel: Any) -> None:
        self._kernel, self.name = weakref.ref(kernel), kernel.name
        self._declared = declared = kernel._declaration.arguments
        if any(each.is_starred for each in declared):
            raise FusileError(f"{self.name}: take the tensors as one list, as in xs: list[lang.Input], not as *xs")
        self._writes = [each.role in ("Output", "InOut") for each in declared]
        self._variants: dict[object, _Variant] = {}
        self._tables: dict[int, tuple[object, Memory]] = {}  # The latest of each list, which a loop passes again.

    def _launch(
        self, arguments: Sequence[Any], parameters: Mapping[str, Any], grid: Dim3, block: Dim3, shared: int, on: Stream
    ) -> None:
        if len(arguments) != len(self._writes):
            names = ", ".join(each.name for each in self._declared)
            raise FusileError(f"it takes {len(self._declared)} arguments ({names}), but got {len(arguments)}")
        if 0 in grid:
            return
        gpu, signatures, values = on.gpu, [], []
        made: dict[int, object] = {}  # By position. What is made here must not be released before the launch.
        for position, argument in enumerate(arguments):
            if type(argument) is GpuTensor and argument._gpu is gpu and argument._writable:
                memory = argument._block
                if memory.writer is not on or memory.readers:
                    (memory.write_on if self._writes[position] else memory.read_on)(on)
                signatures.append(argument._signature)
                values += argument._words
            else:
                signature, words = self._described(argument, position, on, made)
                signatures.append(signature)
                values += words
        values.append(shared)
        # The text tells 1 from 1.0 and True.
        key = (gpu, block, repr(parameters) if parameters else "", *signatures)
        if (variant := self._variants.get(key)) is None:
            variant = self._variants[key] = _Variant(self._kernel(), signatures, parameters, block, gpu)
        if (needed := variant.fixed_shared_bytes) is None:
            needed = variant.shared_bytes([values[position] for position in variant.size_positions])
        if not variant.is_plain:
            if grid[0] % (size := variant.compiled.cluster):
                raise FusileError(f"the grid has {grid[0]} blocks along x, which do not make whole clusters of {size}")
            values += variant.tensor_maps([*map(made.get, range(len(arguments)), arguments)], values)
        try:
            variant.launcher.launch(values, grid, block, needed, on)
        except struct.error:
            raise FusileError("an integer does not fit in int64; give a NumPy scalar such as np.uint64") from None

    def _described(
        self, value: Any, position: int, on: Stream, made: dict[int, object]
    ) -> tuple[Signature, Sequence[Any]]:
        """An argument's signature, and the values of its parameters."""
        if type(value) is int or type(value) is float:
            return _INTEGER if type(value) is int else _FLOAT, (value,)
        name, is_written = self._declared[position].name, self._writes[position]
        if isinstance(value, np.generic | int | float):
            number = np.asarray(value)
            if number.dtype not in _NUMPY_NUMBERS:
                raise FusileError(f"{name!r}: a kernel cannot take a {type(value).__name__}")
            return _NUMPY_NUMBERS[number.dtype], (number.tobytes(),)
        if not isinstance(value, list | tuple):
            made[position] = tensor = _on_stream(value, repr(name), is_written, on)
            return tensor._signature, tensor._words
        tensors = [_on_stream(each, f"{name}[{number}]", is_written, on) for number, each in enumerate(value)]
        if len({each._signature for each in tensors}) != 1:
            found = ", ".join(sorted({f"{each.dtype} of rank {len(each.shape)}" for each in tensors})) or "no tensors"
            raise FusileError(f"{name!r} must hold tensors of one dtype and rank, but it holds {found}")
        rows = [each._words for each in tensors]
        key, table = self._tables.get(position, (None, None))
        if table is None or key != (on.gpu, rows):
            table = on.gpu.upload(np.array(rows, np.int64), on)
            self._tables[position] = (on.gpu, rows), table
        table.block.read_on(on)
        made[position] = tensors, table
        return ("list", *tensors[0]._signature[1:]), (table.block.address, len(tensors))


def _on_stream(value: Any, name: str, is_written: bool, stream: Stream) -> GpuTensor:
    """A tensor that the stream's next work can use."""
    try:
        tensor = as_tensor(value)
        if not isinstance(tensor, GpuTensor) or tensor._gpu is not stream.gpu:
            raise FusileError(wrong_device(tensor, stream.gpu.device))
        if is_written and not tensor._is_writable:
            raise FusileError("the kernel writes it, but it is strided, unaligned or read-only")
    except FusileError as error:
        raise FusileError(f"{name}: {error}") from None
    (tensor._block.write_on if is_written else tensor._block.read_on)(stream)
    return tensor


_compiled: dict[int, _CompiledKernel] = {}  # By the kernel's id, for as long as the kernel lives.


def launch(
    function: Any,
    arguments: Sequence[Any],
    parameters: Mapping[str, Any],
    grid: Any,
    block: Any,
    shared: Any,
    on: Stream,
) -> bool:
    """False if the function is no kernel."""
    code = _compiled.get(id(function)) or _code_of(function)
    if code is None:
        return False
    try:
        if shared != 0 or type(shared) is not int:
            shared = _shared_bytes(shared, on.gpu)
        code._launch(arguments, parameters, grid_of(grid), block_of(block), shared, on)
    except FusileError as error:
        if type(error) is not FusileError or str(error).startswith(f"{code.name}: "):
            raise
        raise FusileError(f"{code.name}: {error}") from None
    return True


def _code_of(function: Any) -> PtxFunction | _CompiledKernel | None:
    if isinstance(function, PtxFunction):
        return function
    from ..frontend.lang.gpu import Kernel

    if not isinstance(function, Kernel):
        return None
    weakref.finalize(function, _compiled.pop, id(function), None)
    return _compiled.setdefault(id(function), _CompiledKernel(function))


def _shared_bytes(given: Any, gpu: Gpu) -> int:
    if not isinstance(given, int | np.integer) or given < 0:
        raise FusileError(f"shared_mem_bytes must be a number of bytes, but it is {given!r}")
    if given > (limit := gpu.driver.shared_bytes):
        raise FusileError(f"too much shared memory: shared_mem_bytes is {given:,}, and {gpu.device} has {limit:,}")
    return int(given)

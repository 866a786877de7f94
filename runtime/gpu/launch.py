"""Launching one kernel from Python: the limits, and packing its parameters."""

from __future__ import annotations

import ctypes
import itertools
import math
import operator
import struct
import threading
from collections.abc import Sequence
from typing import Any

from ...base.errors import FusileError
from ...base.limits import MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID
from .driver import Dim3
from .gpu import Gpu, Module
from .streams import Stream


def grid_of(given: Any) -> Dim3:
    if type(given) is int and 0 <= given <= MAX_GRID[0]:
        return given, 1, 1
    return _within(_dim3(given, "grid_dim", 0), MAX_GRID, "grid_dim")


def block_of(given: Any) -> Dim3:
    if type(given) is int and 0 < given <= MAX_BLOCK_THREADS:
        return given, 1, 1
    block = _dim3(given, "block_dim", 1)
    if (threads := math.prod(block)) > MAX_BLOCK_THREADS:
        raise FusileError(f"too many threads: block_dim has {threads}, and a block can have {MAX_BLOCK_THREADS}")
    return _within(block, MAX_BLOCK, "block_dim")


def _dim3(given: Any, name: str, least: int) -> Dim3:
    sizes = given if isinstance(given, tuple | list) else (given,)
    try:
        x, y, z = map(operator.index, (*sizes, 1, 1)[: max(len(sizes), 3)])
        if sizes and x >= least and y >= least and z >= least:
            return x, y, z
    except (TypeError, ValueError):
        pass
    raise FusileError(f"{name} must be an integer of at least {least}, or up to three of them, but it is {given!r}")


def _within(sizes: Dim3, limits: Dim3, name: str) -> Dim3:
    if sizes[0] > limits[0] or sizes[1] > limits[1] or sizes[2] > limits[2]:
        raise FusileError(f"{name} is {sizes}, but a GPU allows at most {limits}")
    return sizes


class Launcher:
    """A loaded kernel. `formats` has a `struct` format for each of its parameters."""

    def __init__(self, gpu: Gpu, ptx: str, name: str, formats: Sequence[str] | None = None) -> None:
        """Without `formats`, each parameter is given as its bytes."""
        self.gpu, self._module = gpu, Module(gpu, ptx)
        self._function = gpu.driver.function(self._module.handle, name)
        self._shared_limit = gpu.driver.shared_bytes - self._function.static_shared_bytes
        if formats is None:
            formats = [f"{size}s" for size in gpu.driver.parameter_sizes(self._function.handle)]
        self.sizes = [struct.calcsize(each) for each in formats]
        gaps = [-size % 8 for size in self.sizes]
        self._layout = struct.Struct("=" + "".join(f"{each}{gap}x" for each, gap in zip(formats, gaps, strict=True)))
        self._values = ctypes.create_string_buffer(self._layout.size)
        starts = itertools.accumulate(map(operator.add, self.sizes, gaps), initial=ctypes.addressof(self._values))
        self._table = (ctypes.c_void_p * (len(formats) + 1))(*starts)
        self._table_address, self._packing = ctypes.addressof(self._table), threading.Lock()

    def launch(self, values: Sequence[Any], grid: Dim3, block: Dim3, shared_bytes: int, stream: Stream) -> None:
        function, driver = self._function, self.gpu.driver
        if (threads := block[0] * block[1] * block[2]) > function.max_threads:
            raise FusileError(f"too many threads: block_dim has {threads}, and it can run with {function.max_threads}")
        if shared_bytes > self._shared_limit:
            raise FusileError(
                f"too much shared memory: a block needs {shared_bytes + function.static_shared_bytes:,} bytes, "
                f"and {self.gpu.device} has {driver.shared_bytes:,}"
            )
        with self._packing:
            self._layout.pack_into(self._values, 0, *values)
            driver.launch(function.handle, grid, block, shared_bytes, stream.handle, self._table_address)

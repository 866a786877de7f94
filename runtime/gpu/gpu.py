"""An opened GPU, real or simulated."""

from __future__ import annotations

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ...base.arrays import Array, densified
from ...base.mapped_file import MappedFile
from ...base.target import Target
from .driver import Driver, MemoryKind, OutOfMemory
from .memory import Block, ExactPool, Memory, Pool
from .streams import Mark, Stream

if TYPE_CHECKING:
    from ..devices import GpuDevice

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class DeviceConstant:
    array: Array  # So that no other array gets its id.
    memory: Memory


class Gpu:
    """What all equal devices share: the driver, the pool and the default stream."""

    def __init__(self, device: GpuDevice, driver: Driver, target: Target, *, is_simulated: bool = False) -> None:
        self.device, self.driver, self.target, self.is_simulated = device, driver, target, is_simulated
        self._chores: deque[Callable[[], object]] = deque()
        self._returning: deque[tuple[object, list[Mark]]] = deque()
        self._constants: weakref.WeakValueDictionary[int, DeviceConstant] = weakref.WeakValueDictionary()
        self._constants_lock = threading.Lock()
        self.pool = ExactPool(driver) if is_simulated else Pool(driver)
        self.stream = Stream(self, is_default=True)

    def allocate(self, size: int, kind: MemoryKind = "device") -> Memory:
        self.collect()
        limit = _host_bytes() if kind == "pinned" else self.driver.memory_bytes
        try:
            if size <= limit:  # For absurd sizes the driver has other errors, or sets off the OOM killer.
                return self.pool.allocate(kind, size)
        except OutOfMemory:
            pass
        raise OutOfMemory(
            f"out of memory: {self.device} cannot give {size:,} bytes of {kind} memory; there are {limit:,} in all"
        )

    def upload(self, array: Array, stream: Stream) -> Memory:
        """A dense array's bytes in device memory. The array is free to change afterwards."""
        memory = self.allocate(array.nbytes)
        memory.block.write_on(stream)
        if array.nbytes:
            self.driver.copy(memory.block.address, array.ctypes.data, array.nbytes, stream.handle)
            stream.synchronize()
        return memory

    def constant(self, array: Array) -> DeviceConstant:
        """An array that never changes, in device memory. All the models that hold this very array share one copy."""
        with self._constants_lock:
            if (found := self._constants.get(id(array))) is None:
                found = self._constants[id(array)] = DeviceConstant(array, self.upload(densified(array), self.stream))
                if place := MappedFile.place_of(array):
                    place[0].release_pages()
            return found

    def borrow(self, address: int, size: int, owner: object) -> Memory:
        """Another library's memory, ready on the default stream. Its owner lives until our work on it is done."""

        def give_back(block: Block) -> None:
            self._returning.append((owner, [stream.mark() for stream in block.streams()]))

        self.collect()
        block = Block("device", address, size)
        block.write_on(self.stream)
        return Memory(block, lambda block: self._chores.append(partial(give_back, block)))

    def when_dropped(self, owner: object, chore: Callable[[], object]) -> None:
        """A finalizer can run anywhere and cannot report an error, so it leaves driver calls to `collect`."""
        weakref.finalize(owner, self._chores.append, chore).atexit = False

    def collect(self) -> None:
        if self._chores or self._returning:
            for chore in _taken(self._chores):
                chore()
            for entry in _taken(self._returning):
                if not all(self.driver.is_reached(mark.handle) for mark in entry[1]):
                    self._returning.appendleft(entry)
                    break


class Module:
    """Loaded PTX. Its functions work for as long as this object lives."""

    def __init__(self, gpu: Gpu, ptx: str) -> None:
        gpu.collect()
        self.handle = gpu.driver.load(ptx)
        gpu.when_dropped(self, partial(gpu.driver.unload, self.handle))


def _host_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def _taken(queue: deque[T]) -> Iterator[T]:
    """Empty a queue that other threads are emptying too."""
    while True:
        try:
            yield queue.popleft()
        except IndexError:
            return


@contextmanager
def current_on(gpu: Gpu) -> Iterator[None]:
    """For native functions, which take the GPU from the thread's current context."""
    entered = gpu.driver.enter()
    try:
        yield
    finally:
        gpu.driver.leave(entered)

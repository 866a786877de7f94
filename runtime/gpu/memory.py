"""Memory that knows which streams use it, and the pool that it comes from."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from .driver import Driver, MemoryKind, OutOfMemory
from .streams import Stream


class Block:
    """A stretch of memory, and the streams whose work a new use of it must wait for."""

    __slots__ = ("address", "is_lent", "kind", "readers", "size", "writer")

    def __init__(self, kind: MemoryKind, address: int, size: int) -> None:
        self.kind: MemoryKind = kind
        self.address, self.size = address, size
        self.writer: Stream | None = None
        self.readers: set[Stream] = set()  # Other streams that have read it since.
        self.is_lent = False  # To another library, which uses it on a stream that we cannot follow.

    def streams(self) -> list[Stream]:
        return [*self.readers] if self.writer is None else [self.writer, *self.readers]

    def read_on(self, stream: Stream) -> None:
        if self.writer is not stream and stream not in self.readers:
            if self.writer is not None:
                self.writer.precede(stream.handle)
            self.readers.add(stream)

    def write_on(self, stream: Stream) -> None:
        if self.writer is not stream or self.readers:
            for earlier in self.streams():
                earlier.precede(stream.handle)
            self.writer, self.readers = stream, set()

    def wait(self) -> None:
        """Return when the host may read and write it."""
        for stream in self.streams():
            stream.synchronize()


class Memory:
    """The ownership of a block, which ends when this object is dropped."""

    __slots__ = ("block",)

    # Not in the object: if that dies in a cycle, all that only it reaches is finalized too, such as its streams.
    _releases: ClassVar[dict[Block, Callable[[Block], object]]] = {}

    def __init__(self, block: Block, release: Callable[[Block], object]) -> None:
        self.block, self._releases[block] = block, release

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_exiting():  # By then, the driver's modules may have been emptied.
            self._releases.pop(self.block)(self.block)


class Pool:
    """Keeps released blocks, because the driver is slow to allocate and stalls the GPU to free.

    A block keeps its streams while it is here, so its next owner waits for them as for any earlier use.
    Nothing takes a lock: the garbage collector may release a block in the middle of any of this.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._idle: defaultdict[tuple[MemoryKind, int], list[Block]] = defaultdict(list)

    def allocate(self, kind: MemoryKind, size: int) -> Memory:
        size = _size_class(size)
        try:
            block = self._idle[kind, size].pop()
        except IndexError:
            return Memory(self._new_block(kind, size), self._release)
        memory = Memory(block, self._release)
        if block.is_lent:
            self._driver.synchronize_all()
            block.is_lent = False
        return memory

    def _new_block(self, kind: MemoryKind, size: int) -> Block:
        if self.idle_bytes() > self._driver.memory_bytes // 4:  # Other libraries cannot ask for it back.
            self.free_idle()
        try:
            return Block(kind, self._driver.allocate(kind, size), size)
        except OutOfMemory:
            self.free_idle()
            return Block(kind, self._driver.allocate(kind, size), size)

    def _release(self, block: Block) -> None:
        self._idle[block.kind, block.size].append(block)

    def idle_bytes(self) -> int:
        return sum(size * len(blocks) for (_, size), blocks in self._idle.copy().items())

    def free_idle(self) -> None:
        for blocks in self._idle.copy().values():
            with suppress(IndexError):
                while block := blocks.pop():
                    self._driver.free(block.kind, block.address)


class ExactPool(Pool):
    """Neither rounds sizes nor reuses blocks, so that a simulator sees overruns and uses after a free."""

    def allocate(self, kind: MemoryKind, size: int) -> Memory:
        return Memory(Block(kind, self._driver.allocate(kind, max(size, 1)), size), self._release)

    def _release(self, block: Block) -> None:
        self._driver.free(block.kind, block.address)


def _size_class(size: int) -> int:
    """Eight sizes to each doubling, so that near sizes share blocks and at most an eighth is wasted."""
    step = max(512, 1 << size.bit_length() >> 4)
    return max(size + -size % step, step)

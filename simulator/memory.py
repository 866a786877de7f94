"""Global memory: the stretches of this process's memory that kernels may reach."""

from __future__ import annotations

import bisect
from collections import deque
from dataclasses import dataclass

import numpy as np

from ..base.errors import FusileError
from .core.state import GARBAGE, Cell, Region
from .native.structs import WORD, Pages

_ALIGNMENT = 256
# Freed memory is held back for a while, so that its address is not reused and a late access is noticed.
_QUARANTINE_BYTES, _QUARANTINE_COUNT = 64 << 20, 256


@dataclass
class Allocation:
    start: int
    size: int
    name: str
    storage: np.ndarray | None = None  # None for the host's memory.
    is_read_only: bool = False
    cells: Pages | None = None


def plane_of(size: int) -> int:
    """How many words a stretch of memory can touch."""
    return size // 4 + 2


class Memory:
    def __init__(self, capacity: int, checks: bool) -> None:
        self.capacity, self.used = capacity, 0
        self.freed: deque[Allocation] = deque()
        self._checks = checks
        self._live: dict[int, Allocation] = {}
        self._starts: list[int] = []
        self._regions: np.ndarray | None = None

    def allocate(self, size: int, name: str = "allocation", is_read_only: bool = False) -> Allocation:
        if size < 0 or self.used + size > self.capacity:
            raise MemoryError(f"cannot allocate {size} bytes: the simulator has {self.capacity - self.used} free")
        storage = np.full(size + 2 * _ALIGNMENT, GARBAGE, np.uint8)
        start = (storage.ctypes.data // _ALIGNMENT + 1) * _ALIGNMENT
        self.add(allocation := Allocation(start, size, name, storage, is_read_only))
        self.used += size
        return allocation

    def add(self, allocation: Allocation) -> None:
        before = self.before(allocation.start + max(allocation.size, 1) - 1)
        if before and before.start + max(before.size, 1) > allocation.start:
            raise FusileError(f"the {allocation.size} bytes at {allocation.start:#x} overlap memory that the GPU has")
        if self._checks and not allocation.is_read_only:
            try:
                allocation.cells = Pages(4 * plane_of(allocation.size) * Cell.SIZE)
            except OSError as error:
                raise MemoryError(f"no memory to check accesses to {allocation.size} bytes: {error}") from None
        self._live[allocation.start] = allocation
        bisect.insort(self._starts, allocation.start)
        self._regions = None

    def remove(self, start: int, is_hosts: bool) -> None:
        allocation = self._live.get(start)
        if not allocation or (allocation.storage is None) != is_hosts:
            raise FusileError(f"{start:#x} is not the start of {'registered memory' if is_hosts else 'an allocation'}")
        del self._live[start], self._starts[bisect.bisect_left(self._starts, start)]
        self._regions = allocation.cells = None
        if not is_hosts:
            self.used -= allocation.size
            self.freed.append(allocation)
            held = sum(each.size for each in self.freed)
            while len(self.freed) > _QUARANTINE_COUNT or (held > _QUARANTINE_BYTES and len(self.freed) > 1):
                held -= self.freed.popleft().size

    def before(self, address: int) -> Allocation | None:
        index = bisect.bisect_right(self._starts, address)
        return self._live[self._starts[index - 1]] if index else None

    def holding(self, address: int) -> Allocation | None:
        found = self.before(address)
        return found if found and address < found.start + max(found.size, 1) else None

    def nearest(self, address: int) -> Allocation | None:
        def distance(each: Allocation) -> int:
            return max(each.start - address, address - each.start - each.size)

        return min(self._live.values(), key=distance, default=None)

    def regions(self) -> np.ndarray:
        """The table of `Region`s, in order. The first is empty, so that there always is one."""
        if self._regions is None:
            rows = [(0,) * (Region.SIZE // WORD)]
            for each in map(self._live.__getitem__, self._starts):
                cells = each.cells.address if each.cells else 0
                rows.append((each.start, each.start + each.size, each.is_read_only, cells, plane_of(each.size)))
            self._regions = np.array(rows, np.int64)
        return self._regions

    def forget_accesses(self) -> None:
        for allocation in self._live.values():
            allocation.cells = allocation.cells and Pages(allocation.cells.size)
        self._regions = None

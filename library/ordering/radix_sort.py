"""Sorting on a CPU, in linear time. One thread sorts a line.

To find a few elements of a long line, it collects those that beat the worst of the best so far, and sorts only when its
small store is full. Most elements then cost one comparison.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
# Up to this many keys, comparing all pairs in vectors is faster than counting digits.
_FEW = 64
_LEAST_ROOM = 16
_BLOCK = 256


@dataclass(frozen=True)
class Store:
    """One thread's keys and their positions. Each step of a sort moves them from one side to the other."""

    keys: lang.Ref
    positions: lang.Ref
    owner: Any

    def key(self, side: Any, slot: Any) -> Any:
        return self.keys[self.owner, side, slot]

    def position(self, side: Any, slot: Any) -> Any:
        return self.positions[self.owner, side, slot]

    def put(self, side: Any, slot: Any, key: Any, position: Any) -> None:
        self.keys[self.owner, side, slot], self.positions[self.owner, side, slot] = key, position

    def move(self, side: Any, slot: Any, target: Any) -> None:
        self.put(1 - side, target, self.key(side, slot), self.position(side, slot))


def radix_sort(
    lines: Any, length: Any, wanted: Any, dtype: DType, read: Callable[..., Any], write: Callable[..., None]
) -> None:
    """Call `write(line, rank, position)` for the `wanted` smallest of each line's keys, `read(line, position)`."""
    threads, room = min(lines, lang.thread_count()), min(length, max(4 * wanted, _LEAST_ROOM))
    keys, positions = (lang.scratch(each, [threads, 2, room]) for each in (dtype, DType.int64))

    def sort_line(store: Store, line: Any) -> None:
        side = _select(store, length, wanted, room, lambda position: read(line, position))
        for rank in lang.vector_range(wanted):
            write(line, rank, store.position(side, rank))

    for thread in lang.parallel_range(threads if wanted > 0 else 0):
        for line in range(thread * lines // threads, (thread + 1) * lines // threads):
            sort_line(Store(keys, positions, thread), line)


def _select(store: Store, length: Any, wanted: Any, room: Any, read: Callable[[Any], Any]) -> Any:
    """Leave the `wanted` smallest keys in order at the start of a side, and tell which."""
    for position in lang.vector_range(room):
        store.put(0, position, read(position), position)
    if lang.upper_bound(length - room) <= 0:
        return _sort(store, 0, room)
    block = lang.local(store.keys.dtype, [_BLOCK])
    side, held, seen = 0, room, room
    while held > 0:
        side = _sort(store, side, held)
        held, worst = wanted if seen < length else 0, store.key(side, wanted - 1)
        while seen < length and held < room:
            count = min(_BLOCK, length - seen)
            for offset in lang.vector_range(count):
                block[offset] = read(seen + offset)
            offset = 0
            while offset < count and held < room:
                if block[offset] < worst:
                    store.put(side, held, block[offset], seen + offset)
                    held += 1
                offset += 1
            seen += offset
    return side


def _sort(store: Store, side: Any, count: Any) -> Any:
    """Sort the first keys of a side, keeping equal ones in order, and tell which side they end on."""
    if count <= _FEW:
        _place_by_rank(store, side, count)
        return 1 - side
    varying = lang.cast(0, store.keys.dtype)
    for slot in range(count):
        varying |= store.key(side, slot) ^ store.key(side, 0)
    for shift in range(0, store.keys.dtype.bits, _DIGIT_BITS):
        if _digit(varying, shift) != 0:
            _place_by_digit(store, side, count, shift)
            side = 1 - side
    return side


def _digit(key: Any, shift: Any) -> Any:
    return lang.cast(key >> lang.cast(shift, key.dtype), DType.int64) & (_DIGITS - 1)


def _place_by_rank(store: Store, side: Any, count: Any) -> None:
    ranks = lang.local(DType.int32, [_FEW])
    for slot in lang.vector_range(count):
        key, own, rank = store.key(side, slot), lang.cast(slot, DType.int32), lang.cast(0, DType.int32)
        for other in range(count):
            rival = store.key(side, other)
            rank += lang.cast((rival < key) | ((rival == key) & (lang.cast(other, DType.int32) < own)), DType.int32)
        ranks[slot] = rank
    for slot in range(count):
        store.move(side, slot, ranks[slot])


def _place_by_digit(store: Store, side: Any, count: Any, shift: Any) -> None:
    slots = lang.local(DType.int64, [_DIGITS])  # How many keys have each digit, and then where the next one goes.
    for digit in lang.vector_range(_DIGITS):
        slots[digit] = 0
    for slot in range(count):
        slots[_digit(store.key(side, slot), shift)] += 1
    start = 0
    for digit in range(_DIGITS):
        slots[digit], start = start, start + slots[digit]
    for slot in range(count):
        digit = _digit(store.key(side, slot), shift)
        target = slots[digit]
        slots[digit] = target + 1
        store.move(side, slot, target)

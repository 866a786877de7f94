"""The allocator that programs get in Python. It hands the memory of dead outputs out again.

malloc gives a large block back to the system, and faulting its successor's pages in takes several times as long as an
elementwise kernel takes to fill them. Every block still comes from `aligned_alloc`, so plain `free` releases it too.
"""

from __future__ import annotations

import ctypes
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..base.python_abi import ALLOCATOR
from .llvm import I32, I64, POINTER, VOID, Emitter, Value, ir

_SMALLEST = 128 << 10  # malloc itself reuses blocks below this.
_MOST_BLOCKS, _MOST_BYTES = 16, 256 << 20
_WORTH_HUGE_PAGES = 4 << 20  # A block of this size holds at least one.
_MADV_HUGEPAGE = 14


class _Spares(ctypes.Structure):
    _fields_ = (
        ("busy", ctypes.c_int64),
        ("count", ctypes.c_int64),
        ("bytes", ctypes.c_int64),
        ("blocks", ctypes.c_void_p * _MOST_BLOCKS),  # The oldest is first.
    )


def add_spare_memory(module: Any) -> Any:
    """Define `void* ALLOCATOR(alignment, bytes)`, and give the `void (pointer)` that takes a block back."""
    spares = ir.GlobalVariable(module, ir.ArrayType(I64, ctypes.sizeof(_Spares) // 8), "spares")
    spares.initializer, spares.linkage, spares.type = spares.value_type(None), "internal", POINTER
    _Code(Emitter(module, ALLOCATOR, POINTER, [I64, I64], exported=True), spares).allocate()
    recycling = Emitter(module, "recycle", VOID, [POINTER])
    _Code(recycling, spares).recycle()
    return recycling.function


class _Code:
    def __init__(self, emit: Emitter, spares: Value) -> None:
        self.emit, self.spares = emit, spares

    def allocate(self) -> None:
        emit, (alignment, size) = self.emit, self.emit.function.args
        with emit.if_then(emit.icmp_unsigned(">=", size, I64(_SMALLEST))), self._if_unlocked():
            count = self._get(_Spares.count)
            with emit.counting(count) as age:  # The newest is the likeliest to be in a cache.
                number = emit.sub(emit.sub(count, I64(1)), age)
                excess = emit.sub(self._size_of(emit.load(self._slot(number), typ=POINTER)), size)
                with emit.if_then(emit.icmp_unsigned("<=", excess, emit.lshr(size, I64(2)))):
                    block = self._remove(number)
                    self._unlock()
                    emit.ret(block)
        block = emit.external("aligned_alloc", POINTER, [alignment, size])
        with emit.if_then(emit.icmp_unsigned("==", block, POINTER(None)), likely=False):
            self._free_all()  # They may be what has used the memory up.
            emit.ret(emit.external("aligned_alloc", POINTER, [alignment, size]))
        with emit.if_then(emit.icmp_unsigned(">=", size, I64(_WORTH_HUGE_PAGES))):
            skipped = emit.and_(emit.neg(emit.ptrtoint(block, I64)), I64(mmap.PAGESIZE - 1))
            emit.external("madvise", I32, [emit.at(block, skipped), emit.sub(size, skipped), I32(_MADV_HUGEPAGE)])
        emit.ret(block)

    def recycle(self) -> None:
        emit, (block,) = self.emit, self.emit.function.args
        size = self._size_of(block)
        is_large = emit.icmp_unsigned(">=", size, I64(_SMALLEST))
        with emit.if_then(emit.and_(is_large, emit.icmp_unsigned("<=", size, I64(_MOST_BYTES)))), self._if_unlocked():
            self._add_to(_Spares.bytes, size)
            with emit.forever() as has_room:
                has_slot = emit.icmp_unsigned("<", self._get(_Spares.count), I64(_MOST_BLOCKS))
                has_bytes = emit.icmp_unsigned("<=", self._get(_Spares.bytes), I64(_MOST_BYTES))
                emit.leave_if(emit.and_(has_slot, has_bytes), has_room)
                emit.external("free", VOID, [self._remove(I64(0))])
            emit.store(block, self._slot(self._get(_Spares.count)))
            self._add_to(_Spares.count, I64(1))
            self._unlock()
            emit.ret_void()
        emit.external("free", VOID, [block])
        emit.ret_void()

    def _free_all(self) -> None:
        with self._if_unlocked(), self.emit.counting(self._get(_Spares.count)):
            self.emit.external("free", VOID, [self._remove(I64(0))])

    @contextmanager
    def _if_unlocked(self) -> Iterator[None]:
        """Nobody waits for the lock, since malloc will do as well. So a `fork` while it is held cannot hang."""
        was_busy = self.emit.atomic_rmw("xchg", self.emit.at(self.spares, _Spares.busy.offset), I64(1), "acquire")
        with self.emit.if_then(self.emit.icmp_unsigned("==", was_busy, I64(0))):
            yield
            if not self.emit.block.is_terminated:
                self._unlock()

    def _unlock(self) -> None:
        self.emit.atomic_rmw("xchg", self.emit.at(self.spares, _Spares.busy.offset), I64(0), "release")

    def _remove(self, number: Value) -> Value:
        emit, slot = self.emit, self._slot(number)
        block = emit.load(slot, typ=POINTER)
        self._add_to(_Spares.bytes, emit.neg(self._size_of(block)))
        self._add_to(_Spares.count, I64(-1))
        later = emit.mul(emit.sub(self._get(_Spares.count), number), I64(ctypes.sizeof(ctypes.c_void_p)))
        emit.external("memmove", POINTER, [slot, emit.at(slot, 1, POINTER), later])
        return block

    def _size_of(self, block: Value) -> Value:
        return self.emit.external("malloc_usable_size", I64, [block])

    def _slot(self, number: Value) -> Value:
        return self.emit.at(self.emit.at(self.spares, _Spares.blocks.offset), number, POINTER)

    def _get(self, field: Any) -> Value:
        return self.emit.get_field(self.spares, field)

    def _add_to(self, field: Any, amount: Value) -> None:
        self.emit.set_field(self.spares, field, self.emit.add(self._get(field), amount))

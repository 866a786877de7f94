"""Cells: memory of the host program that grows when it must, and stays between calls as the workspace does."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

from ..base.abi import CallState, Cell
from ..ir import host
from .llvm import I64, POINTER, Value

if TYPE_CHECKING:
    from .program import Program


class Cells:
    """The value of a `host.cell` is a stack slot that points at one of the call's `Cell`s, so a swap moves no data."""

    def __init__(self, program: Program) -> None:
        self.program, self.emit = program, program.emit

    def create_all(self) -> None:
        emit, state = self.emit, self.program.state
        numbers = [op.get("number") for op in self.program.program.walk() if isinstance(op, host.CellOp)]
        if not numbers or None in numbers:
            return
        count = I64(max(numbers) + 1)
        with emit.if_then(self._is_null(emit.get_field(state, CallState.cells, POINTER)), likely=False):
            table = emit.external("calloc", POINTER, [count, I64(ctypes.sizeof(Cell))])
            self.program.fail_if(self._is_null(table), "out of memory")
            emit.set_field(state, CallState.cells, table)
            emit.set_field(state, CallState.cell_count, count)

    def cell(self, number: int) -> Value:
        emit, slot = self.emit, self.emit.stack_slot(POINTER)
        table = emit.get_field(self.program.state, CallState.cells, POINTER)
        emit.store(emit.at(table, number * ctypes.sizeof(Cell)), slot)
        return slot

    def swap(self, first: Value, second: Value) -> None:
        cells = [self.emit.load(slot, typ=POINTER) for slot in (first, second)]
        for cell, slot in zip(cells, (second, first), strict=True):
            self.emit.store(cell, slot)

    def resize(self, slot: Value, needed: Value, what: str, *, keeping: bool) -> Value:
        """It at least doubles, so a tensor that grows a little at a time is allocated and copied only a few times."""
        emit, program, cell = self.emit, self.program, self.emit.load(slot, typ=POINTER)
        memory, size = emit.get_field(cell, Cell.memory, POINTER), emit.get_field(cell, Cell.bytes)
        with emit.if_then(emit.or_(emit.icmp_signed(">", needed, size), self._is_null(memory)), likely=False):
            wanted = emit.intrinsic("smax", [needed, emit.add(size, size)])
            larger = program.allocate(wanted, what)
            emit.set_field(cell, Cell.memory, larger)
            emit.set_field(cell, Cell.bytes, wanted)
            if keeping:
                program.copy(larger, memory, size)
            program.release(memory)
        return emit.get_field(cell, Cell.memory, POINTER)

    def _is_null(self, pointer: Value) -> Value:
        return self.emit.icmp_unsigned("==", pointer, POINTER(None))

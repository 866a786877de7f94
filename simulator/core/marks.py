"""The rules for the registers of wgmma. In a function that has one, the word after each register marks its last use."""

from __future__ import annotations

from ..native.structs import WORD, Words
from ..native.subset import fill_bytes, native
from .faults import fail
from .state import (
    ACCESSED,
    ACCUMULATES,
    FIRST_REGISTER,
    MARK_COUNT_SHIFT,
    MARK_KIND_MASK,
    SITE_MASK,
    SITE_SHIFT,
    Operand,
    Problem,
    Thread,
)


@native
def clear_marks(thread: Thread, register_bytes: int) -> None:
    fill_bytes(thread.registers.nth(FIRST_REGISTER).address, 0, register_bytes - FIRST_REGISTER * WORD)


@native
def mark_of(thread: Thread, operand: Operand) -> Words:
    return Words(thread.registers.address + operand.register + WORD)


@native
def new_mark(thread: Thread, kind: int, count: int) -> int:
    """The count is of the thread's fences for ACCESSED, and else the wgmma's group."""
    return count << MARK_COUNT_SHIFT | (thread.pc.site & SITE_MASK) << SITE_SHIFT | kind


@native
def is_in_flight(thread: Thread, mark: int) -> bool:
    return mark & MARK_KIND_MASK >= ACCUMULATES and mark >> MARK_COUNT_SHIFT >= thread.products.ended


@native
def access_registers(thread: Thread, operands: Operand, count: int) -> int:
    """An instruction other than wgmma is about to use these."""
    for index in range(count if thread.run.checks else 0):
        mark = mark_of(thread, operands.nth(index))
        if is_in_flight(thread, mark[0]):
            return fail(thread, Problem.REGISTER_IN_FLIGHT, 0, mark[0])
        mark[0] = new_mark(thread, ACCESSED, thread.product_fences)
    return 1


@native
def move_register(thread: Thread, operands: Operand, count: int) -> int:
    """Compilers put moves among wgmmas for ptxas to remove, so a copy only inherits its source's mark."""
    target = mark_of(thread, operands)
    mark = mark_of(thread, operands.nth(1))[0] if count > 1 else target[0]
    if thread.run.checks and is_in_flight(thread, target[0]) and (count == 1 or not is_in_flight(thread, mark)):
        return fail(thread, Problem.REGISTER_IN_FLIGHT, 0, target[0])
    target[0] = mark
    return 1


@native
def claim_registers(thread: Thread, operands: Operand, count: int, kind: int) -> int:
    """A wgmma takes these as its accumulators or as A. Only one in the same role may have them already."""
    if not thread.product_fences:
        return fail(thread, Problem.NO_PRODUCT_FENCE, 0, 0)
    claim = new_mark(thread, kind, thread.products.committed)
    for index in range(count):
        if operands.nth(index).register >= FIRST_REGISTER * WORD:
            mark = mark_of(thread, operands.nth(index))
            if mark[0] & MARK_KIND_MASK != kind and is_in_flight(thread, mark[0]):
                return fail(thread, Problem.REGISTER_IN_FLIGHT, 0, mark[0])
            if mark[0] & MARK_KIND_MASK == ACCESSED and mark[0] >> MARK_COUNT_SHIFT == thread.product_fences:
                return fail(thread, Problem.NO_PRODUCT_FENCE, 0, mark[0])
            mark[0] = claim
    return 1

"""Calls of device functions. Each has a frame of registers, and one of local memory that starts with its parameters."""

from __future__ import annotations

from ..native.structs import WORD, Words
from ..native.subset import copy_bytes, native
from .copies import wait_for_copies
from .faults import fail
from .state import (
    EXITED,
    FIRST_REGISTER,
    FUNCTION_WINDOW,
    LOCAL_FRAME,
    LOW_HALF,
    RETURN_LOCAL_END,
    RETURN_PC,
    RETURN_REGISTERS,
    Problem,
    Record,
    Thread,
)


@native
def enter(thread: Thread, function: int, register_bytes: int, local_frame: int, return_pc: int) -> int:
    run = thread.run
    index = function - FUNCTION_WINDOW
    if index <= 0 or index >= run.callee_count or not run.callees.nth(index).start.address:
        return fail(thread, Problem.BAD_JUMP, 0, function)
    callee = run.callees.nth(index)
    registers = Words(thread.registers.address + register_bytes)
    local_end = (local_frame & LOW_HALF) + callee.local_bytes
    stack_end = registers.address + callee.register_bytes - thread.stack.address
    if stack_end > run.stack_bytes or local_end > run.local_bytes:
        return fail(thread, Problem.STACK_OVERFLOW, 0, 0)
    copy_bytes(registers.address, thread.registers.address, FIRST_REGISTER * WORD)
    registers[LOCAL_FRAME] = local_frame
    registers[RETURN_PC] = return_pc
    registers[RETURN_REGISTERS] = thread.registers.address
    registers[RETURN_LOCAL_END] = thread.local_end
    thread.registers = registers
    thread.local_end = local_end
    thread.pc = callee.start
    return 1


@native
def exit_thread(thread: Thread) -> None:
    if wait_for_copies(thread, -1):
        thread.state = EXITED


@native
def leave(thread: Thread) -> None:
    registers = thread.registers
    if registers.address == thread.stack.address:
        exit_thread(thread)
        return
    thread.pc = Record(registers[RETURN_PC])
    thread.local_end = registers[RETURN_LOCAL_END]
    thread.registers = Words(registers[RETURN_REGISTERS])


@native
def copy_parameter(thread: Thread, destination: int, source: int, size: int) -> None:
    """Both lie in the caller's frame."""
    copy_bytes(thread.local + (destination & LOW_HALF), thread.local + (source & LOW_HALF), size)

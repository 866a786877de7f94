"""Branches, calls and barriers. The opcodes that start with an underscore are the translator's own."""

from __future__ import annotations

from ..core.calls import copy_parameter, enter, exit_thread, leave
from ..core.faults import fail
from ..core.state import AT_BARRIER, AT_HOST_CALL, NEEDS_ALL, PASSES_ON, SAME_INSTRUCTION, TICKS, Problem
from ..native.values import Value
from .op import Op
from .table import opcode


def _go_to(op: Op, target: Value) -> None:
    """A jump backwards costs fuel, so that no loop keeps the CPU."""
    op.when(target > op.pc, lambda: op.jump(target))
    _spend_fuel(op, target, op.registers)


def _spend_fuel(op: Op, target: Value, registers: Value) -> None:
    fuel = op.field("fuel").load() - 1
    op.field("fuel").store(fuel)
    op.when(fuel.equals(0), lambda: op.pause(target))
    op.jump(target, registers)


opcode("bra", "uni?")(lambda op: _go_to(op, op.label(0)))


@opcode("_bra_if")
def branch_if(op: Op) -> None:
    op.when(op.read(0, "pred"), lambda: _go_to(op, op.label(1)))


@opcode("brx", "idx uni?")
def branch_by_index(op: Op) -> None:
    index, target = op.read(0, "u32"), op.label(1)
    op.when(index >= op.parts(1), lambda: op.attempt(fail, Problem.BAD_JUMP, 0, index))
    for part in range(1, op.parts(1)):
        target = index.equals(part).select(op.label(1, part), target)
    _go_to(op, target)


@opcode("call", "uni?")
def call(op: Op) -> None:
    """The translator has copied the arguments, and gives the function, and where its two frames start."""
    op.attempt(enter, op.read(0, "u64"), op.read(1, "u64"), op.read(2, "u64"), op.following())
    _spend_fuel(op, op.field("pc").load(), op.field("registers").load())


@opcode("_copy")
def copy(op: Op) -> None:
    op.call(copy_parameter, op.thread, *(op.read(index, "u64") for index in range(3)))


@opcode("_call_host")
def call_host(op: Op) -> None:
    op.count("host_calls", 1)
    op.wait(AT_HOST_CALL, offer=op.read(0, "u64"), location=op.read(1, "u64"))


@opcode("ret", "uni?")
def return_(op: Op) -> None:
    op.field("pc").store(op.pc)
    op.call(leave, op.thread)
    op.stop()


@opcode("exit")
def exit_(op: Op) -> None:
    op.field("pc").store(op.pc)
    op.call(exit_thread, op.thread)
    op.stop()


@opcode("trap brkpt")
def trap(op: Op) -> None:
    op.attempt(fail, Problem.TRAP, 0, 0)


@opcode("nanosleep", "u32")
def sleep(op: Op) -> None:
    op.read(0)
    op.pause()


opcode("griddepcontrol", "wait|launch_dependents", sm=90)(lambda op: None)  # Launches never overlap here.


@opcode("_tick")
def tick(op: Op) -> None:
    op.register(TICKS).store(op.register(TICKS).load() + 1000)


@opcode("bar", "cta? sync|arrive", "cta? red popc u32", "cta? red and|or pred")
@opcode("barrier", "cta? sync|arrive aligned?", "cta? red popc aligned? u32", "cta? red and|or aligned? pred")
def barrier(op: Op) -> Value | None:
    reduces = "red" in op
    has_count = len(op.shape) > (3 if reduces else 1) or "arrive" in op
    op.wait(
        AT_BARRIER,
        barrier=op.read(int(reduces), "u32"),
        expected_threads=op.read(reduces + 1, "u32") if has_count else 0,
        offer=op.read(2 + has_count, "pred") if reduces else 0,
        manner=SAME_INSTRUCTION * (op.name == "bar" or "aligned" in op)
        | NEEDS_ALL * ("aligned" in op)
        | PASSES_ON * ("arrive" in op),
    )
    if reduces:
        votes = op.field("offer").load()
        return votes if "popc" in op else votes > 0 if "or" in op else votes.equals(op.field("group").load())

"""The view that an opcode's meaning has of an instruction, while it writes the handler that executes it.

A handler is a native function of the thread, its registers and the instruction's record. It ends by jumping to the next
record's handler, so a thread stops by returning and resumes by a call.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from ...base.errors import FusileError
from ..core.state import AT_MEETING, FIRST_SPECIAL, SPECIAL_REGISTERS, Record, Run, Thread
from ..native.code import Code
from ..native.structs import WORD
from ..native.subset import addresses
from ..native.values import Number, Value, constant
from ..ptx import type_bits

OPERAND_BYTES = 2 * WORD
_TYPE = re.compile(r"[subf](8|16|32|64)|b?f16(x2)?|f32x2|[su]16x2|tf32|e\dm\d(x2)?|pred")


def types_in(modifiers: list[str]) -> list[str]:
    return [modifier for modifier in modifiers if _TYPE.fullmatch(modifier)]


class Op:
    def __init__(self, opcode: str, shape: tuple[int, ...], symbol: str) -> None:
        """`shape` has the number of parts of each operand: 4 for {a, b, c, d}, 2 for p|q, and else 1."""
        self.name, *self.modifiers = opcode.split(".")
        self.types = types_in(self.modifiers)
        self.type = self.types[0] if self.types else ""
        self.shape = shape
        self.roles: dict[int, str] = {}  # What each part must be: a "value", "register", "address" or "label".
        self.functions: list[Code] = []
        self._symbol, self._has_waited = symbol, False
        self._begin(symbol)

    def _begin(self, symbol: str) -> None:
        self.code = Code(f"void @{symbol}(i64 %thread, i64 %registers, i64 %pc)")
        self.functions.append(self.code)
        self.thread, self.registers, self.pc = (Value(self.code, "u64", f"%{x}") for x in ("thread", "registers", "pc"))
        self._has_ended = False

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def which(self, choices: str) -> str:
        """The first modifier that is among these, or nothing."""
        return next((modifier for modifier in self.modifiers if modifier in choices.split("|")), "")

    def constant(self, number: float, type_: str = "u64") -> Value:
        return constant(self.code, type_, number)

    # Operands. A register has 64 bits, whatever its type.

    def _declare(self, operand: int, part: int, role: str) -> int:
        if not 0 <= operand < len(self.shape) or part >= self.shape[operand]:
            raise FusileError("it has too few operands")
        index = sum(self.shape[:operand]) + part
        self.roles[index] = role
        return Record.SIZE + index * OPERAND_BYTES

    def _part(self, operand: int, part: int, role: str) -> Value:
        return self.pc + self._declare(operand, part, role)

    def operands(self, operand: int, role: str) -> Value:
        """The address of an operand's parts, for native code that goes through them."""
        return self.pc + min(self._declare(operand, part, role) for part in range(self.parts(operand) or 1))

    def _sum(self, part: Value) -> Value:
        return (self.registers + part.load()).load() + (part + WORD).load()

    def parts(self, operand: int) -> int:
        return self.shape[operand] if operand < len(self.shape) else 0

    def read(self, operand: int, type_: str = "", part: int = 0) -> Value:
        """An operand as an integer. Floats come as their bits."""
        return self._sum(self._part(operand, part, "value")).to(integer_type(type_ or self.type))

    def address(self, operand: int) -> Value:
        return self._sum(self._part(operand, 0, "address"))

    def label(self, operand: int, part: int = 0) -> Value:
        return self.pc + (self._part(operand, part, "label") + WORD).load()

    def write(self, value: Value, part: int = 0) -> None:
        """Set the first operand."""
        word = value.bits() if value.type[0] == "f" else value
        (self.registers + self._part(0, part, "register").load()).store(word.to("u64"))

    # The simulator's state.

    def register(self, index: int) -> Value:
        """The address of one of the fixed registers."""
        return self.registers + index * WORD

    def field(self, name: str, thread: Value | None = None) -> Value:
        """The address of a field of this thread, or of another."""
        return (thread or self.thread) + Thread.FIELDS[name].offset

    def run_field(self, name: str) -> Value:
        return self.field("run").load() + Run.FIELDS[name].offset

    def special(self, name: str) -> Value:
        return self.register(FIRST_SPECIAL + SPECIAL_REGISTERS.index(name)).load()

    def count(self, name: str, amount: Number) -> None:
        counter = self.run_field(name)
        counter.store(counter.load() + amount)

    def lane(self) -> Value:
        return self.field("index").load() & 31

    def thread_of(self, lane: Number) -> Value:
        return self.thread + (self.thread.like(lane) - self.lane()) * Thread.SIZE

    def call(self, function: Callable[..., Any], *arguments: Number) -> Value:
        listed = ", ".join(str(self.thread.like(argument).to("u64")) for argument in arguments)
        return self.thread.emit("u64", f"call i64 inttoptr (i64 {addresses()[function]} to ptr)({listed})")

    def attempt(self, function: Callable[..., Any], *arguments: Number) -> Value:
        """Call a native function of the thread that gives 0 if it has failed."""
        self.field("pc").store(self.pc)
        result = self.call(function, self.thread, *arguments)
        self.when(result.equals(0), lambda: None)
        return result

    def helper(self, body: Callable[[Value, Value, Value], None]) -> Value:
        """The address of a function of three words, for native code to `invoke`."""
        symbol = f"{self._symbol}.{len(self.functions)}"
        outer = self.code, self.thread, self.registers, self.pc
        self._begin(symbol)
        body(self.thread, self.registers, self.pc)
        self.code.do("ret void")
        self.code, self.thread, self.registers, self.pc = outer
        return self.thread.emit("u64", f"ptrtoint ptr @{symbol} to i64")

    # Control.

    def when(self, condition: Value, way_out: Callable[[], Any]) -> None:
        """If the condition holds, do this instead of the rest: jump, or else return to the scheduler."""
        yes, no = self.code.name(), self.code.name()
        self.code.branch(condition.name, yes, no)
        self.code.place(yes)
        way_out()
        self.stop()
        self.code.place(no)
        self._has_ended = False

    def following(self) -> Value:
        return self.pc + (Record.SIZE + sum(self.shape) * OPERAND_BYTES)

    def jump(self, record: Value, registers: Value | None = None) -> None:
        handler = self.code.pointer(record.load().name)
        self.code.do(f"musttail call void {handler}({self.thread}, {registers or self.registers}, {record})")
        self.stop()

    def stop(self) -> None:
        if not self._has_ended:
            self.code.do("ret void")
        self._has_ended = True

    def pause(self, record: Value | None = None) -> None:
        """Give the other threads a turn."""
        self.field("pc").store(record or self.following())
        self.stop()

    def wait(self, state: int = AT_MEETING, **fields: Number) -> None:
        """Wait for other threads. What follows runs when they have come, and cannot use values from before."""
        symbol = f"{self._symbol}.{len(self.functions)}"
        finish = self.thread.emit("u64", f"ptrtoint ptr @{symbol} to i64")
        for name, value in {"manner": 0, "state": state, "finish": finish, **fields}.items():
            self.field(name).store(self.thread.like(value).to("u64"))
        self.pause(self.pc)
        self._has_waited = True
        self._begin(symbol)

    def end(self) -> None:
        if len(self.roles) < sum(self.shape):
            raise FusileError("it has too many operands")
        if self._has_ended:
            return
        if self._has_waited:
            self.pause()  # No lane goes on until all have their results.
        else:
            self.jump(self.following())


def integer_type(type_: str) -> str:
    """The integer type that holds the bits of a PTX type."""
    return type_ if re.fullmatch(r"[su]\d+", type_) else f"u{type_bits(type_)}"

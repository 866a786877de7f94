"""Numbers whose arithmetic writes LLVM instructions. Types have PTX's names: u32, s64, f32, and u1 for truth."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from .code import Code


def llvm_type(type_: str) -> str:
    return {"f32": "float", "f64": "double"}.get(type_) or f"i{type_[1:]}"


def constant(code: Code, type_: str, number: float) -> Value:
    if type_[0] == "f":
        return Value(code, type_, "0x" + struct.pack(">d", number).hex())
    return Value(code, type_, str(int(number) % (1 << int(type_[1:]))))


@dataclass(frozen=True)
class Value:
    code: Code
    type: str
    name: str

    def __str__(self) -> str:
        return f"{llvm_type(self.type)} {self.name}"

    @property
    def width(self) -> int:
        return int(self.type[1:])

    def like(self, other: Number) -> Value:
        return other if isinstance(other, Value) else constant(self.code, self.type, other)

    def emit(self, type_: str, instruction: str) -> Value:
        return Value(self.code, type_, self.code.compute(instruction))

    def _binary(self, other: Number, unsigned: str, signed: str = "", floating: str = "", result: str = "") -> Value:
        operation = {"u": unsigned, "s": signed or unsigned, "f": floating}[self.type[0]]
        return self.emit(result or self.type, f"{operation} {self}, {self.like(other).name}")

    def __add__(self, other: Number) -> Value:
        return self._binary(other, "add", floating="fadd")

    def __sub__(self, other: Number) -> Value:
        return self._binary(other, "sub", floating="fsub")

    def __mul__(self, other: Number) -> Value:
        return self._binary(other, "mul", floating="fmul")

    def __truediv__(self, other: Number) -> Value:
        return self._binary(other, "udiv", "sdiv", "fdiv")

    def __and__(self, other: Number) -> Value:
        return self._binary(other, "and")

    def __or__(self, other: Number) -> Value:
        return self._binary(other, "or")

    def __xor__(self, other: Number) -> Value:
        return self._binary(other, "xor")

    def __lshift__(self, count: Number) -> Value:
        return self._binary(self.like(count).to(self.type), "shl")

    def __rshift__(self, count: Number) -> Value:
        return self._binary(self.like(count).to(self.type), "lshr", "ashr")

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        return self.emit(self.type, f"fneg {self}") if self.type[0] == "f" else self.like(0) - self

    def __abs__(self) -> Value:
        return self.intrinsic("fabs") if self.type[0] == "f" else (self < 0).select(-self, self)

    def __lt__(self, other: Number) -> Value:
        return self._binary(other, "icmp ult", "icmp slt", "fcmp olt", "u1")

    def __le__(self, other: Number) -> Value:
        return self._binary(other, "icmp ule", "icmp sle", "fcmp ole", "u1")

    def __gt__(self, other: Number) -> Value:
        return self.like(other) < self

    def __ge__(self, other: Number) -> Value:
        return self.like(other) <= self

    def equals(self, other: Number) -> Value:
        return self._binary(other, "icmp eq", floating="fcmp oeq", result="u1")

    def is_nan(self) -> Value:
        return ~self.equals(self)

    def select(self, yes: Number, no: Number) -> Value:
        """`yes if self else no`. Two Python numbers give a u64."""
        model = yes if isinstance(yes, Value) else no if isinstance(no, Value) else constant(self.code, "u64", 0)
        return self.emit(model.type, f"select {self}, {model.like(yes)}, {model.like(no)}")

    def min(self, other: Number) -> Value:
        return (self < other).select(self, other)

    def max(self, other: Number) -> Value:
        return (self > other).select(self, other)

    def intrinsic(self, name: str, *others: Value) -> Value:
        suffix = self.type if self.type[0] == "f" else f"i{self.width}"
        arguments = ", ".join(map(str, (self, *others)))
        return self.emit(self.type, f"call {llvm_type(self.type)} @llvm.{name}.{suffix}({arguments})")

    def to(self, type_: str) -> Value:
        """Convert as C would, except that floats saturate on their way to integers."""
        source, target = llvm_type(self.type), llvm_type(type_)
        if source == target:
            return Value(self.code, type_, self.name)
        is_wider = int(type_[1:]) > self.width
        if self.type[0] == "f" and type_[0] != "f":
            return self.emit(type_, f"call {target} @llvm.fpto{type_[0]}i.sat.{target}.{self.type}({self})")
        if self.type[0] == "f":
            cast = "fpext" if is_wider else "fptrunc"
        elif type_[0] == "f":
            cast = f"{self.type[0]}itofp"
        else:
            cast = "trunc" if not is_wider else "sext" if self.type[0] == "s" else "zext"
        return self.emit(type_, f"{cast} {self} to {target}")

    def view(self, type_: str) -> Value:
        """The same bits as another type."""
        return self.emit(type_, f"bitcast {self} to {llvm_type(type_)}")

    def bits(self) -> Value:
        return self.view(f"u{self.width}") if self.type[0] == "f" else self.to(f"u{self.width}")

    def split(self, type_: str) -> list[Value]:
        """The pieces of an integer, from the lowest."""
        return [(self >> start).to(type_) for start in range(0, self.width, int(type_[1:]))]

    def load(self, type_: str = "u64", *, volatile: bool = False) -> Value:
        """What is at this address."""
        pointer = self.code.pointer(self.name)
        return self.emit(type_, f"load {'volatile ' * volatile}{llvm_type(type_)}, ptr {pointer}, align 1")

    def store(self, value: Number, *, volatile: bool = False) -> None:
        self.code.do(f"store {'volatile ' * volatile}{self.like(value)}, ptr {self.code.pointer(self.name)}, align 1")


Number = Value | float


def join(pieces: list[Value]) -> Value:
    """The opposite of `split`."""
    width = pieces[0].width
    whole, *others = (piece.bits().to(f"u{width * len(pieces)}") for piece in pieces)
    for index, piece in enumerate(others, 1):
        whole |= piece << index * width
    return whole

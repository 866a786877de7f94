"""`wmma`, the tensor-core instructions of CUDA C. PTX does not say which lane holds which element of a fragment.

Here a matrix is dealt out to the lanes in turn, row by row, and again from its start while they have room.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from ...base.errors import FusileError
from ..core.accesses import access, store
from ..core.state import ORDERS_MEMORY, READS, WRITES
from ..native.values import Value, join
from ..ptx import type_bits
from .matrices import B_ROW, dot, meet, numbers_in, rounded_sum, tile
from .memory import space_of
from .op import Op
from .table import opcode

_SHAPES = "m16n16k16|m8n32k16|m32n8k16"
_ACCESS = "sync aligned row|col global|shared|shared::cta?"


class Fragment(NamedTuple):
    rows: int
    columns: int
    type: str
    per_lane: int

    @property
    def per_register(self) -> int:
        return 32 // type_bits(self.type)

    def places(self, op: Op) -> list[tuple[Value, Value]]:
        """The row and the column of each element of this lane."""
        indices = [op.lane() + index * 32 & self.rows * self.columns - 1 for index in range(self.per_lane)]
        return [(index / self.columns, index & self.columns - 1) for index in indices]

    def read(self, op: Op, operand: int) -> list[Value]:
        registers = (op.read(operand, "u32", part) for part in range(self.per_lane // self.per_register))
        return [element for register in registers for element in register.split(f"u{type_bits(self.type)}")]

    def write(self, op: Op, elements: list[Value]) -> None:
        for part, start in enumerate(range(0, self.per_lane, self.per_register)):
            op.write(join(elements[start : start + self.per_register]), part)


def _fragment(op: Op, matrix: str, type_: str) -> Fragment:
    m, n, k = map(int, re.findall(r"\d+", op.which(f"{_SHAPES}|m16n16k8")))
    rows, columns = {"a": (m, k), "b": (k, n)}.get(matrix, (m, n))
    return Fragment(rows, columns, type_, 16 if type_ == "f16" and matrix in "ab" else rows * columns // 32)


def _addresses(op: Op, fragment: Fragment, operand: int) -> list[Value]:
    is_by_rows = "row" in op
    stride = op.read(2, "u32").to("u64") if op.parts(2) else fragment.columns if is_by_rows else fragment.rows
    offsets = [row * stride + column if is_by_rows else column * stride + row for row, column in fragment.places(op)]
    return [op.address(operand) + offset * (type_bits(fragment.type) // 8) for offset in offsets]


@opcode("wmma", f"load a|b {_ACCESS} {_SHAPES} f16|bf16|s8|u8", f"load a|b {_ACCESS} m16n16k8 tf32")
@opcode("wmma", f"load c {_ACCESS} {_SHAPES}|m16n16k8 f16|f32|s32")
def load_fragment(op: Op) -> None:
    fragment, bits = _fragment(op, op.which("a|b|c"), op.type), type_bits(op.type)
    # A program cannot know which lane reads what, so the reads come after all that the warp did, and before the rest.
    meet(op, ORDERS_MEMORY)
    hosts = [op.attempt(access, space_of(op), address, bits // 8, READS) for address in _addresses(op, fragment, 1)]
    fragment.write(op, [host.load(f"u{bits}") for host in hosts])
    meet(op, ORDERS_MEMORY)


@opcode("wmma", f"store d {_ACCESS} {_SHAPES}|m16n16k8 f16|f32|s32")
def store_fragment(op: Op) -> None:
    fragment = _fragment(op, "d", op.type)
    meet(op, ORDERS_MEMORY)
    for address, element in zip(_addresses(op, fragment, 0), fragment.read(op, 1), strict=True):
        op.field("data").store(element)
        op.attempt(store, space_of(op), address, element.width // 8, WRITES)
    meet(op, ORDERS_MEMORY)


_MULTIPLY = "mma sync aligned row|col row|col"


@opcode("wmma", f"{_MULTIPLY} {_SHAPES} f16|f32 f16|f32", f"{_MULTIPLY} {_SHAPES} f32 bf16 bf16 f32")
@opcode("wmma", f"{_MULTIPLY} m16n16k8 f32 tf32 tf32 f32", f"{_MULTIPLY} {_SHAPES} s32 s8|u8 s8|u8 s32 satfinite?")
def multiply_fragments(op: Op) -> None:
    types = op.types if len(op.types) == 4 else [op.types[0], "f16", "f16", op.types[1]]
    if not {types[0], types[3]} <= {"f16", "f32", "s32"}:
        raise FusileError("its types are out of order")
    d, a, b, c = (_fragment(op, matrix, type_) for matrix, type_ in zip("dabc", types, strict=True))
    for (row, k), element in zip(a.places(op), a.read(op, 1), strict=True):
        tile(op, row, k).store(*numbers_in(element, a.type))
    for (k, column), element in zip(b.places(op), b.read(op, 2), strict=True):
        tile(op, column + B_ROW, k).store(*numbers_in(element, b.type))
    meet(op)
    totals = [
        dot(tile(op, row, 0), tile(op, column + B_ROW, 0), a.columns, *numbers_in(start, c.type))
        for (row, column), start in zip(c.places(op), c.read(op, 3), strict=True)
    ]
    d.write(op, [rounded_sum(op, total) for total in totals])

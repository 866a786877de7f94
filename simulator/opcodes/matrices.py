"""Tensor-core instructions. Lane 4 * row + quarter holds a quarter of a row of each 8-row fragment."""

from __future__ import annotations

from ...base.errors import FusileError
from ..core.accesses import read_row, store
from ..core.state import ALL_LANES, ORDERS_MEMORY, SAME_INSTRUCTION, WRITES
from ..native.structs import WORD
from ..native.values import Number, Value, join
from ..ptx import type_bits
from .formats import decode, encode
from .memory import space_of
from .op import Op, integer_type
from .table import opcode
from .warps import require_lanes

# A warp's tiles hold the rows of A and then the columns of B, as f64.
_DEPTH = B_ROW = 32
TILE_BYTES = 2 * B_ROW * _DEPTH * WORD


def meet(op: Op, manner: int = 0) -> None:
    op.wait(mask=ALL_LANES, manner=SAME_INSTRUCTION | manner)
    require_lanes(op, op.constant(ALL_LANES))


def _row_of(op: Op, lane: Number) -> Value:
    return op.field("data", op.thread_of(lane))


def _transposed(op: Op, rows: list[Value]) -> Value:
    return join([(row + (op.lane() >> 2) * 2).load("u16") for row in rows])


@opcode("ldmatrix", "sync aligned m8n8 x1|x2|x4 trans? shared|shared::cta? b16")
def load_matrices(op: Op) -> None:
    """Each lane reads the row whose address it has. All have read when any goes on, so the rows may then be written."""
    count = int(op.which("x1|x2|x4")[1])
    op.attempt(read_row, space_of(op), op.address(1), 8 * count)
    meet(op, ORDERS_MEMORY)
    quarter = op.lane() & 3
    for index in range(count):
        if "trans" in op:
            op.write(_transposed(op, [_row_of(op, quarter * 2 + (8 * index + half)) for half in range(2)]), index)
        else:
            op.write((_row_of(op, (op.lane() >> 2) + 8 * index) + quarter * 4).load("u32"), index)


@opcode("stmatrix", "sync aligned m8n8 x1|x2|x4 trans? shared|shared::cta? b16", sm=90)
def store_matrices(op: Op) -> None:
    count = int(op.which("x1|x2|x4")[1])
    for index in range(count):
        for half, element in enumerate(op.read(1, "u32", index).split("u16")):
            row, column = op.lane() >> 2, (op.lane() & 3) * 2 + half
            row, column = (column, row) if "trans" in op else (row, column)
            tile(op, row + 8 * index, column, 8, 2).store(element)
    meet(op)
    op.when(op.lane() >= 8 * count, op.pause)
    op.field("data").store(tile(op, op.lane(), 0, 8, 2).load("u128"))
    op.attempt(store, space_of(op), op.address(0), 16, WRITES)


@opcode("movmatrix", "sync aligned m8n8 trans b16")
def transpose(op: Op) -> Value:
    tile(op, op.lane(), 0, 1, 4).store(op.read(1, "u32"))
    meet(op)
    return _transposed(op, [tile(op, (op.lane() & 3) * 2 + half, 0, 8, 2) for half in range(2)])


def tile(op: Op, row: Value, column: Number, columns: int = _DEPTH, size: int = WORD) -> Value:
    return op.field("tiles").load() + (row * columns + column) * size


def numbers_in(bits: Value, type_: str) -> list[Value]:
    """The elements in some bits, as f64."""
    pieces = bits.split(integer_type(type_))
    if type_ == "tf32":
        return [decode(piece & -1 << 13, "f32").to("f64") for piece in pieces]
    return [(piece if type_[0] in "su" else decode(piece, type_)).to("f64") for piece in pieces]


def rounded_sum(op: Op, total: Value) -> Value:
    if op.type == "s32":
        return total.to("s32") if "satfinite" in op else total.to("s64").to("s32")
    return encode(op, total.to("f32") if op.type == "f32" else total, op.type)


def dot(row: Value, column: Value, depth: int, start: Value) -> Value:
    code, vector = row.code, f"<{depth} x double>"
    a, b = (code.compute(f"load {vector}, ptr {code.pointer(each.name)}, align 8") for each in (row, column))
    products = code.compute(f"fmul {vector} {a}, {b}")
    return start.emit("f64", f"call reassoc double @llvm.vector.reduce.fadd.v{depth}f64({start}, {vector} {products})")


@opcode("mma", *(f"sync aligned m16n8k8|m16n8k16 row col {t}" for t in ("f32 f16 f16 f32", "f32 bf16 bf16 f32")))
@opcode("mma", "sync aligned m16n8k8|m16n8k16 row col f16 f16 f16 f16")
@opcode("mma", "sync aligned m16n8k4|m16n8k8 row col f32 tf32 tf32 f32")
@opcode("mma", "sync aligned m8n8k16|m16n8k16|m16n8k32 row col satfinite? s32 s8|u8 s8|u8 s32")
@opcode("mma", "sync aligned m16n8k32 row col f32 e4m3|e5m2 e4m3|e5m2 f32", sm=89)
def multiply_matrices(op: Op) -> None:
    """The sum is formed in f64 and rounded once. A GPU keeps fewer bits, so it may differ in the last place or two."""
    if op.types[0] != op.types[3] or type_bits(op.types[1]) != type_bits(op.types[2]):
        raise FusileError("its types are out of order")
    shape = next(modifier for modifier in op.modifiers if modifier[0] == "m")
    halves, depth = 2 if shape.startswith("m16") else 1, int(shape.partition("k")[2])
    per_register = 32 // type_bits(op.types[1])
    steps = depth // (4 * per_register)
    for operand, fragments, first_row in ((1, halves, 0), (2, 1, B_ROW)):
        for index in range(fragments * steps):
            row = (op.lane() >> 2) + (first_row + 8 * (index % fragments))
            start = tile(op, row, ((op.lane() & 3) + 4 * (index // fragments)) * per_register)
            for offset, factor in enumerate(numbers_in(op.read(operand, "u32", index), op.types[operand])):
                (start + offset * WORD).store(factor)
    meet(op)
    per_result = 32 // type_bits(op.type)
    registers = [op.read(3, "u32", part) for part in range(2 * halves // per_result)]
    results: list[Value] = []
    for index, start in enumerate(number for register in registers for number in numbers_in(register, op.type)):
        row, column = (op.lane() >> 2) + 8 * (index // 2), (op.lane() & 3) * 2 + index % 2
        results.append(rounded_sum(op, dot(tile(op, row, 0), tile(op, column + B_ROW, 0), depth, start)))
    for part in range(len(registers)):
        op.write(join(results[part * per_result :][:per_result]), part)

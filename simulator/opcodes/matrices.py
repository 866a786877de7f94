"""Tensor-core instructions. Lane 4 * row + quarter holds a quarter of a row of each 8-row fragment."""

from __future__ import annotations

from ...base.errors import FusileError
from ..core.accesses import read_row, store
from ..core.state import ALL_LANES, ORDERS_MEMORY, SAME_INSTRUCTION, WRITES
from ..native.structs import WORD
from ..native.values import Number, Value, join
from ..ptx import type_bits
from .formats import decode, encode, unpack
from .memory import space_of
from .op import Op
from .table import opcode
from .warps import require_lanes

_DEPTH = 32  # Of the deepest product. A warp's tiles are 16 rows of A and then 8 columns of B, as f64.
TILE_BYTES = (16 + 8) * _DEPTH * WORD


def _meet(op: Op, manner: int = 0) -> None:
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
    _meet(op, ORDERS_MEMORY)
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
            _tile(op, row + 8 * index, column, 8, 2).store(element)
    _meet(op)
    op.when(op.lane() >= 8 * count, op.pause)
    op.field("data").store(_tile(op, op.lane(), 0, 8, 2).load("u128"))
    op.attempt(store, space_of(op), op.address(0), 16, WRITES)


@opcode("movmatrix", "sync aligned m8n8 trans b16")
def transpose(op: Op) -> Value:
    _tile(op, op.lane(), 0, 1, 4).store(op.read(1, "u32"))
    _meet(op)
    return _transposed(op, [_tile(op, (op.lane() & 3) * 2 + half, 0, 8, 2) for half in range(2)])


def _tile(op: Op, row: Value, column: Number, columns: int = _DEPTH, size: int = WORD) -> Value:
    return op.field("tiles").load() + (row * columns + column) * size


def _factors(bits: Value, type_: str) -> list[Value]:
    if type_ == "tf32":
        return [decode(bits & -1 << 13, "f32").to("f64")]
    return [each.to("f64") for each in bits.split(type_)] if type_[0] in "su" else unpack(bits, f"{type_}x2", False)


def _dot(row: Value, column: Value, depth: int, start: Value) -> Value:
    code, vector = row.code, f"<{depth} x double>"
    a, b = (code.compute(f"load {vector}, ptr {code.pointer(each.name)}, align 8") for each in (row, column))
    products = code.compute(f"fmul {vector} {a}, {b}")
    return start.emit("f64", f"call reassoc double @llvm.vector.reduce.fadd.v{depth}f64({start}, {vector} {products})")


@opcode("mma", *(f"sync aligned m16n8k8|m16n8k16 row col {t}" for t in ("f32 f16 f16 f32", "f32 bf16 bf16 f32")))
@opcode("mma", "sync aligned m16n8k8|m16n8k16 row col f16 f16 f16 f16")
@opcode("mma", "sync aligned m16n8k4|m16n8k8 row col f32 tf32 tf32 f32")
@opcode("mma", "sync aligned m8n8k16|m16n8k16|m16n8k32 row col satfinite? s32 s8|u8 s8|u8 s32")
def multiply_matrices(op: Op) -> None:
    """The sum is formed in f64 and rounded once. A GPU keeps fewer bits, so it may differ in the last place or two."""
    if op.types[0] != op.types[3] or type_bits(op.types[1]) != type_bits(op.types[2]):
        raise FusileError("its types are out of order")
    shape = next(modifier for modifier in op.modifiers if modifier[0] == "m")
    halves, depth = 2 if shape.startswith("m16") else 1, int(shape.partition("k")[2])
    per_register = 32 // type_bits(op.types[1])
    steps = depth // (4 * per_register)
    for operand, fragments, first_row in ((1, halves, 0), (2, 1, 16)):
        for index in range(fragments * steps):
            row = (op.lane() >> 2) + (first_row + 8 * (index % fragments))
            start = _tile(op, row, ((op.lane() & 3) + 4 * (index // fragments)) * per_register)
            for offset, factor in enumerate(_factors(op.read(operand, "u32", index), op.types[operand])):
                (start + offset * WORD).store(factor)
    _meet(op)
    if op.type == "f16":
        sums = [value for index in range(halves) for value in _factors(op.read(3, "u32", index), "f16")]
    else:
        sums = [op.read(3, part=index).view(op.type).to("f64") for index in range(2 * halves)]
    results: list[Value] = []
    for index, start in enumerate(sums):
        row, column = (op.lane() >> 2) + 8 * (index // 2), (op.lane() & 3) * 2 + index % 2
        total = _dot(_tile(op, row, 0), _tile(op, column + 16, 0), depth, start)
        if op.type == "s32":
            results.append(total.to("s32") if "satfinite" in op else total.to("s64").to("s32"))
        else:
            results.append(encode(op, total.to("f32") if op.type == "f32" else total, op.type))
    if op.type == "f16":
        results = [join(results[index : index + 2]) for index in range(0, len(results), 2)]
    for index, result in enumerate(results):
        op.write(result, index)

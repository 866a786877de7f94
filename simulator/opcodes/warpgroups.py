"""wgmma and setmaxnreg, and the translator's checks of the registers that wgmma uses."""

from __future__ import annotations

import re
from functools import partial

from ...base.errors import FusileError
from ..core.marks import access_registers, clear_marks, move_register
from ..core.state import AT_WARPGROUP, Product
from ..core.warpgroups import ROW_BYTES, commit_products, multiply, set_register_count, wait_for_products
from ..native.values import Number, Value, join
from ..ptx import type_bits
from .matrices import dot, meet, numbers_in, rounded_sum
from .op import Op
from .table import opcode

PRODUCT_TILE_BYTES = (64 + 256) * ROW_BYTES


def _form(depth: int, types: str) -> str:
    return f"mma_async sync aligned {'|'.join(f'm64n{n}k{depth}' for n in range(8, 257, 8))} {types}"


def _decode(type_: str, destination: Value, source: Value, step: Value) -> None:
    for index, number in enumerate(numbers_in(source.load("u32"), type_)):
        (destination + step * index).store(number)


def _accumulate(op: Op, depth: int, register: Value, row: Value, column: Value) -> None:
    starts = numbers_in(register.load("u32"), op.type)
    sums = [rounded_sum(op, dot(row, column + index * ROW_BYTES, depth, start)) for index, start in enumerate(starts)]
    register.store(join(sums).to("u64"))


@opcode(
    "wgmma",
    _form(16, "f16|f32 f16 f16"),
    _form(16, "f32 bf16 bf16"),
    _form(8, "f32 tf32 tf32"),
    _form(32, "f16|f32 e4m3|e5m2 e4m3|e5m2"),
    _form(32, "satfinite? s32 s8|u8 s8|u8"),
    only="sm_90a",
)
def multiply_asynchronously(op: Op) -> None:
    """As for `mma`, the sum is formed in f64 and rounded once."""
    _, columns, depth = map(int, re.findall(r"\d+", next(each for each in op.modifiers if each.startswith("m64"))))
    if {type_bits(each) for each in op.types[1:]} != {256 // depth} or op.type not in ("f16", "f32", "s32"):
        raise FusileError("its types are out of order")
    if op.parts(0) != (needed := columns * type_bits(op.type) // 64) or op.shape[1:4] not in ((1, 1, 1), (4, 1, 1)):
        raise FusileError(f"it takes {needed} accumulators, A as a descriptor or 4 registers, B, and a predicate")
    op.wait(AT_WARPGROUP)
    is_in_registers, transposes = op.parts(1) == 4, depth == 16
    op.operands(3, "value")
    fields: dict[str, Number] = {
        "results": op.operands(0, "register"),
        "result_count": needed,
        "left": op.operands(1, "value"),
        "is_left_in_registers": is_in_registers,
        "right": op.operands(2, "value"),
        "columns": columns,
        "depth": depth,
        "negates": 0 if op.type == "s32" else (op.read(4, "s32") < 0) ^ (op.read(5, "s32") < 0),
        "transposes_left": op.read(6, "u32") if transposes and not is_in_registers else 0,
        "transposes_right": op.read(7 - is_in_registers, "u32") if transposes else 0,
        "decode_left": op.helper(partial(_decode, op.types[1])),
        "decode_right": op.helper(partial(_decode, op.types[2])),
        "accumulate": op.helper(partial(_accumulate, op, depth)),
    }
    for name, value in fields.items():
        (op.run_field("product") + Product.FIELDS[name].offset).store(op.thread.like(value).to("u64"))
    op.attempt(multiply)


@opcode("wgmma", "fence sync aligned", only="sm_90a")
def fence(op: Op) -> None:
    op.field("product_fences").store(op.field("product_fences").load() + 1)


@opcode("wgmma", "commit_group sync aligned", only="sm_90a")
def commit(op: Op) -> None:
    op.call(commit_products, op.thread)


@opcode("wgmma", "wait_group sync aligned", only="sm_90a")
def wait(op: Op) -> None:
    meet(op)
    op.attempt(wait_for_products, op.read(0, "u32"))


@opcode("setmaxnreg", "inc|dec sync aligned u32", only="sm_90a sm_100a")
def set_registers(op: Op) -> None:
    op.wait(AT_WARPGROUP)
    op.attempt(set_register_count, op.read(0), "inc" in op)


@opcode("_clear_marks")
def clear(op: Op) -> None:
    op.call(clear_marks, op.thread, op.read(0, "u64"))


@opcode("_access _move")
def check_registers(op: Op) -> None:
    op.attempt(access_registers if op.name == "_access" else move_register, op.operands(0, "value"), op.parts(0))

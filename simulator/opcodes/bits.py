"""Logic, shifts and fields of bits."""

from __future__ import annotations

from ..native.values import Value, join
from .integers import INTEGERS
from .op import Op
from .table import opcode

BITS = "b16|b32|b64"
LOGIC = {"and": Value.__and__, "or": Value.__or__, "xor": Value.__xor__}

# For each mode of `prmt`, the selector that the low two bits of the last operand stand for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def shift_left(value: Value, count: Value) -> Value:
    return (count < value.width).select(value << count, 0)


def shift_right(value: Value, count: Value) -> Value:
    return (count < value.width).select(value >> count, value >> value.width - 1 >> 1)


def low_ones(like: Value, count: Value) -> Value:
    return ~shift_left(like.like(-1), count)


def leading_zeros(value: Value) -> Value:
    return value.intrinsic("ctlz", Value(value.code, "u1", "0")).to("u32")


@opcode("and or xor", f"pred|{BITS}")
def logic(op: Op) -> Value:
    return LOGIC[op.name](op.read(1), op.read(2))


opcode("not", f"pred|{BITS}")(lambda op: ~op.read(1))
opcode("cnot", BITS)(lambda op: op.read(1).equals(0))
opcode("shl", BITS)(lambda op: shift_left(op.read(1), op.read(2, "u32")))
opcode("shr", f"{BITS}|{INTEGERS}")(lambda op: shift_right(op.read(1), op.read(2, "u32")))
opcode("popc", "b32|b64")(lambda op: op.read(1).intrinsic("ctpop"))
opcode("clz", "b32|b64")(lambda op: leading_zeros(op.read(1)))
opcode("brev", "b32|b64")(lambda op: op.read(1).intrinsic("bitreverse"))


@opcode("lop3", "b32")
def truth_table(op: Op) -> Value:
    a, b, c, table = (op.read(index) for index in range(1, 5))
    result = op.constant(0, "u32")
    for row in range(8):
        result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) & -(table >> row & 1)
    return result


@opcode("shf", "l|r clamp|wrap b32")
def funnel_shift(op: Op) -> Value:
    both = join([op.read(1), op.read(2)])
    count = op.read(3).min(32) if "clamp" in op else op.read(3) & 31
    return (both << count >> 32 if "l" in op else both >> count).to("u32")


@opcode("bfind", "shiftamt? u32|s32|u64|s64")
def find_leading_bit(op: Op) -> Value:
    a = op.read(1)
    a = (a < 0).select(~a, a)
    zeros = leading_zeros(a)
    return a.equals(0).select(-1, zeros if "shiftamt" in op else zeros.like(a.width - 1) - zeros)


@opcode("fns", "b32")
def find_nth_set_bit(op: Op) -> Value:
    mask, base, offset = op.read(1), op.read(2), op.read(3, "s32")
    found = op.constant(-1, "u32")
    for bit in range(32):
        upwards = (mask & (2 << bit) - 1 & ~low_ones(mask, base)).intrinsic("ctpop")
        downwards = (mask & -1 << bit & low_ones(mask, base + 1)).intrinsic("ctpop")
        is_nth = offset.equals(0).select(base.equals(bit), (offset > 0).select(upwards, downwards).equals(abs(offset)))
        found = (is_nth & (mask >> bit).to("u1")).select(bit, found)
    return found


@opcode("bfe", "u32|s32|u64|s64")
def extract_field(op: Op) -> Value:
    a, start, length = op.read(1), op.read(2, "u32") & 255, op.read(3, "u32") & 255
    field, mask = shift_right(a, start), low_ones(a, length)
    if op.type[0] == "u":
        return field & mask
    sign = -(shift_right(field, length - 1) & 1)
    return length.equals(0).select(0, field & mask | sign & ~mask)


@opcode("bfi", "b32|b64")
def insert_field(op: Op) -> Value:
    a, b, start, length = op.read(1), op.read(2), op.read(3, "u32") & 255, op.read(4, "u32") & 255
    mask = shift_left(low_ones(a, length), start)
    return b & ~mask | shift_left(a, start) & mask


@opcode("szext", "clamp|wrap u32|s32")
def extend(op: Op) -> Value:
    count = op.read(2, "u32").min(32) if "clamp" in op else op.read(2, "u32") & 31
    spare = count.like(32) - count
    return shift_right(shift_left(op.read(1), spare), spare)


@opcode("bmsk", "clamp|wrap b32")
def bit_mask(op: Op) -> Value:
    start, length = (op.read(index) if "clamp" in op else op.read(index) & 31 for index in (1, 2))
    return shift_left(low_ones(start, length), start)


@opcode("prmt", f"b32 {'|'.join(_PERMUTATIONS)}?")
def permute_bytes(op: Op) -> Value:
    both, selector = join([op.read(1), op.read(2)]), op.read(3)
    if mode := op.which("|".join(_PERMUTATIONS)):
        selector = join([op.constant(each, "u16") for each in _PERMUTATIONS[mode]]) >> (selector & 3) * 16
    picked: list[Value] = []
    for digit in selector.to("u16").split("u4"):
        byte = (both >> (digit & 7).to("u64") * 8).to("s8")
        picked.append((digit >= 8).select(byte >> 7, byte))
    return join(picked)

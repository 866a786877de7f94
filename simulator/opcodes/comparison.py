"""Comparisons and choices."""

from __future__ import annotations

from ...base.errors import FusileError
from ..native.values import Value, join
from .bits import BITS, LOGIC
from .floats import BF16, F16
from .formats import FORMATS, element_of, unpack
from .integers import INTEGERS
from .op import Op
from .table import opcode

_ORDERED = {
    "eq": Value.equals,
    "ne": lambda a, b: (a < b) | (a > b),
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_OF_INTEGERS = "|".join([*_ORDERED, *_UNSIGNED])
_OF_FLOATS = "|".join([*_ORDERED, *(f"{name}u" for name in _ORDERED), "num", "nan"])
_SCALARS = f"{BITS}|{INTEGERS}|f32|f64"


def _compare(op: Op) -> list[Value]:
    type_, relation = op.types[-1], op.which(f"{_OF_INTEGERS}|{_OF_FLOATS}")
    is_float = element_of(type_) in FORMATS
    if not op.which(_OF_FLOATS if is_float else _OF_INTEGERS):
        raise FusileError(f".{relation} does not compare .{type_}")
    if not is_float:
        return [_ORDERED[_UNSIGNED.get(relation, relation)](op.read(1, type_), op.read(2, type_))]
    results: list[Value] = []
    for a, b in zip(*(unpack(op.read(index, type_), type_, "ftz" in op) for index in (1, 2)), strict=True):
        has_nan = a.is_nan() | b.is_nan()
        if relation in ("num", "nan"):
            results.append(has_nan if relation == "nan" else ~has_nan)
        else:
            holds = _ORDERED[relation[:2]](a, b)
            results.append(holds | has_nan if relation.endswith("u") else holds)
    return results


def _combined(op: Op, results: list[Value]) -> list[Value]:
    logic = op.which("and|or|xor")
    return [LOGIC[logic](result, op.read(3, "pred")) if logic else result for result in results]


@opcode("setp", f"{_OF_INTEGERS} and|or|xor? {BITS}|{INTEGERS}", f"{_OF_FLOATS} and|or|xor? ftz? f32|f64|{F16}")
@opcode("setp", f"{_OF_FLOATS} and|or|xor? {BF16}", sm=90)
def set_predicate(op: Op) -> None:
    results = _compare(op)
    if len(results) == 1 and op.parts(0) == 2:
        results.append(~results[0])
    for part, result in enumerate(_combined(op, results)):
        op.write(result, part)


@opcode("set", f"{_OF_INTEGERS} and|or|xor? u32|s32|f32|f16 {BITS}|{INTEGERS}")
@opcode("set", f"{_OF_FLOATS} and|or|xor? ftz? u16|s16|u32|s32|f32|{F16} f32|f64|{F16}")
@opcode("set", f"{_OF_FLOATS} and|or|xor? u16|s16|u32|s32|{BF16} f32|f64|{BF16}", sm=90)
def set_number(op: Op) -> Value:
    results = _combined(op, _compare(op))
    form = FORMATS.get(element_of(op.type))
    width = form.width if form else int(op.type[1:]) // len(results)
    true = op.constant(form.bias << form.fraction_bits if form else -1, f"u{width}")
    return join([result.select(true, 0) for result in results])


opcode("selp", _SCALARS)(lambda op: op.read(3, "pred").select(op.read(1), op.read(2)))


@opcode("slct", f"ftz? {_SCALARS} s32|f32")
def select_by_sign(op: Op) -> Value:
    key = op.read(3, op.types[1])
    if op.types[1] == "f32":
        (key,) = unpack(key, "f32", "ftz" in op)
    return (key >= 0).select(op.read(1), op.read(2))

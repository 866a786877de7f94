"""Every scalar primitive, in one table: its ops, its meaning in NumPy, and what it costs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from xdsl.dialects import arith, math
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Attribute, Operation
from xdsl.irdl import IRDLOperation

from ..base.dtypes import DType
from . import scalar_numpy as special
from . import scalar_ops as own
from .attributes import LiteralAttr, scalar_of
from .scalar_numpy import in_float64


@dataclass(frozen=True)
class Spelling:
    """An op class, with its predicate if it is a comparison."""

    op: type[IRDLOperation]
    predicate: str | None = None


OpChoice = type[IRDLOperation] | Spelling | None


@dataclass(frozen=True)
class Primitive:
    name: str
    numpy: Callable[..., Any]
    price: int  # Roughly how many vector instructions it takes.
    on_float: OpChoice = None
    on_signed: OpChoice = None
    on_unsigned: OpChoice = None
    on_bool: OpChoice = None

    def spelling(self, dtype: DType) -> Spelling | None:
        integer = self.on_signed if dtype.is_signed else self.on_unsigned
        choice = self.on_float if dtype.is_float else integer if dtype.is_integer else self.on_bool
        return choice if isinstance(choice, Spelling | None) else Spelling(choice)


def _comparison(name: str, numpy: Callable[..., Any], on_float: str, signed: str, unsigned: str) -> Primitive:
    on_unsigned = Spelling(arith.CmpiOp, unsigned)
    return Primitive(
        name, numpy, 1, Spelling(arith.CmpfOp, on_float), Spelling(arith.CmpiOp, signed), on_unsigned, on_unsigned
    )


_ROWS = [
    Primitive("add", np.add, 1, arith.AddfOp, arith.AddiOp, arith.AddiOp),
    Primitive("subtract", np.subtract, 1, arith.SubfOp, arith.SubiOp, arith.SubiOp),
    Primitive("multiply", np.multiply, 1, arith.MulfOp, arith.MuliOp, arith.MuliOp),
    Primitive("divide", np.divide, 6, arith.DivfOp),
    Primitive("truncating_divide", special.truncating_divide, 40, None, own.DivSIOp, own.DivUIOp),
    Primitive("fmod", np.fmod, 40, own.RemFOp, own.RemSIOp, own.RemUIOp),
    Primitive("fma", in_float64(lambda a, b, c: a * b + c), 1, math.FmaOp),
    Primitive("negative", np.negative, 1, arith.NegfOp),
    Primitive("abs", np.abs, 1, math.AbsFOp, math.AbsIOp),
    Primitive("copysign", np.copysign, 2, math.CopySignOp),
    Primitive("maximum", special.maximum, 2, arith.MaximumfOp, arith.MaxSIOp, arith.MaxUIOp, arith.MaxUIOp),
    Primitive("minimum", special.minimum, 2, arith.MinimumfOp, arith.MinSIOp, arith.MinUIOp, arith.MinUIOp),
    Primitive("and", np.bitwise_and, 1, None, arith.AndIOp, arith.AndIOp, arith.AndIOp),
    Primitive("or", np.bitwise_or, 1, None, arith.OrIOp, arith.OrIOp, arith.OrIOp),
    Primitive("xor", np.bitwise_xor, 1, None, arith.XOrIOp, arith.XOrIOp, arith.XOrIOp),
    Primitive("left_shift", np.left_shift, 2, None, own.ShLIOp, own.ShLIOp),
    Primitive("right_shift", np.right_shift, 2, None, own.ShRSIOp, own.ShRUIOp),
    _comparison("equal", np.equal, "oeq", "eq", "eq"),
    _comparison("not_equal", np.not_equal, "une", "ne", "ne"),
    _comparison("less", np.less, "olt", "slt", "ult"),
    _comparison("less_equal", np.less_equal, "ole", "sle", "ule"),
    _comparison("greater", np.greater, "ogt", "sgt", "ugt"),
    _comparison("greater_equal", np.greater_equal, "oge", "sge", "uge"),
    Primitive("floor", np.floor, 1, math.FloorOp),
    Primitive("ceil", np.ceil, 1, math.CeilOp),
    Primitive("trunc", np.trunc, 1, math.TruncOp),
    Primitive("round", np.rint, 1, math.RoundEvenOp),
    Primitive("sqrt", np.sqrt, 8, math.SqrtOp),
    Primitive("integer_power", special.integer_power, 60, None, own.PowSIOp, own.PowUIOp),
    Primitive("pow", in_float64(np.power), 120, math.PowFOp),
    Primitive("exp", in_float64(np.exp), 16, math.ExpOp),
    Primitive("expm1", in_float64(np.expm1), 22, math.ExpM1Op),
    Primitive("log", in_float64(np.log), 28, math.LogOp),
    Primitive("log1p", in_float64(np.log1p), 36, math.Log1pOp),
    Primitive("log2", in_float64(np.log2), 28, math.Log2Op),
    Primitive("log10", in_float64(np.log10), 28, math.Log10Op),
    Primitive("sin", in_float64(np.sin), 36, math.SinOp),
    Primitive("cos", in_float64(np.cos), 36, math.CosOp),
    Primitive("tan", in_float64(np.tan), 42, math.TanOp),
    Primitive("asin", in_float64(np.arcsin), 44, math.AsinOp),
    Primitive("acos", in_float64(np.arccos), 44, math.AcosOp),
    Primitive("atan", in_float64(np.arctan), 30, math.AtanOp),
    Primitive("atan2", in_float64(np.arctan2), 36, math.Atan2Op),
    Primitive("sinh", in_float64(np.sinh), 50, math.SinhOp),
    Primitive("cosh", in_float64(np.cosh), 26, math.CoshOp),
    Primitive("tanh", in_float64(np.tanh), 30, math.TanhOp),
    Primitive("asinh", in_float64(np.arcsinh), 56, math.AsinhOp),
    Primitive("acosh", in_float64(np.arccosh), 50, math.AcoshOp),
    Primitive("atanh", in_float64(np.arctanh), 46, math.AtanhOp),
    Primitive("erf", in_float64(special.erf), 24, math.ErfOp),
]

PRIMITIVES = {row.name: row for row in _ROWS}

# Later entries win, so an op that serves signed and unsigned alike reads its operands as signed.
_BY_SPELLING = {
    spelling: (row, dtype.is_unsigned)
    for row in _ROWS
    for dtype in (DType.uint8, DType.int8, DType.float32)
    if (spelling := row.spelling(dtype)) is not None
}
_PREDICATES = {arith.CmpfOp: arith.CMPF_COMPARISON_OPERATIONS, arith.CmpiOp: arith.CMPI_COMPARISON_OPERATIONS}


def spelling_of(op: Operation) -> Spelling:
    if isinstance(op, arith.CmpfOp | arith.CmpiOp):
        return Spelling(type(op), _PREDICATES[type(op)][op.predicate.value.data])
    if isinstance(op, own.CompareOp):
        return Spelling(arith.CmpfOp if scalar_of(op.lhs)[0].is_float else arith.CmpiOp, op.predicate.data)
    return Spelling(type(op))  # type: ignore[arg-type]


def primitive_of(op: Operation) -> tuple[Primitive, bool] | None:
    """The op's row, and whether the op reads integers as unsigned."""
    return _BY_SPELLING.get(spelling_of(op))


@cache
def op_for(spelling: Spelling, on_vectors: bool) -> tuple[type[Operation], dict[str, Attribute]]:
    """The class and the properties of a spelling's op."""
    if on_vectors and spelling.predicate is not None:
        return own.CompareOp, {"predicate": LiteralAttr.new(spelling.predicate)}
    definitions = spelling.op.get_irdl_definition().properties.items()
    properties = {name: field.default_value for name, field in definitions if field.default_value is not None}
    if spelling.predicate is not None:
        properties["predicate"] = IntegerAttr(_PREDICATES[spelling.op].index(spelling.predicate), i64)  # type: ignore
    return spelling.op, properties


def is_scalar_op(op: Operation) -> bool:
    """Whether `op` may appear in the region of a `graph.map` or `graph.reduce`."""
    return primitive_of(op) is not None or isinstance(
        op, arith.ConstantOp | arith.SelectOp | arith.BitcastOp | own.CastOp
    )


def price_of(op: Operation) -> int:
    found = primitive_of(op)
    return found[0].price if found else int(isinstance(op, arith.SelectOp))

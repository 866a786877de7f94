"""Promotion, and the arithmetic that is more than one row of the scalar table."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from xdsl.dialects import arith

from ...base.dtypes import DType, promote
from ...base.errors import FusileError
from .. import expr
from ..attributes import LiteralAttr
from ..expr import Dim, Expr, proves_le, proves_lt
from ..scalar_ops import BlendOp, CastOp
from ..scalar_table import PRIMITIVES, op_for
from .core import CoreBuilder, common_lanes
from .scalar import Operand, Scalar

_ON_EXPRESSIONS: dict[str, Callable[[Any, Any], Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "minimum": expr.minimum,
    "maximum": expr.maximum,
}
# Expressions assume that nothing overflows. Larger factors are hashes and the like, and must wrap.
_LARGEST_FACTOR = 2**40


class ArithmeticBuilder(CoreBuilder):
    def operand(self, value: Any) -> Scalar | bool | int | float:
        """A run-time value or a Python number, from whatever stands for one."""
        if isinstance(value, Scalar):
            if value.builder is not self:
                raise FusileError("this value belongs to another kernel")
            return value
        if isinstance(value, np.generic):
            return self.constant(value.item(), DType.of(value.dtype))
        if isinstance(value, bool | int | float):
            return value
        if isinstance(value, Expr):
            return self.index(value)
        raise FusileError(f"expected a number, but got {type(value).__name__}")

    def common_type(self, values: Sequence[Any]) -> tuple[DType, bool]:
        """The dtype that operands meet in, and whether it is still weak. An integer gives way to a float."""
        strong = [value.dtype for value in values if isinstance(value, Scalar) and not value.weak]
        weak = [_default_type(value) for value in values if not isinstance(value, Scalar) or value.weak]
        rank = max(map(_kind, strong + weak))
        leading = [dtype for dtype in strong if _kind(dtype) == rank]
        if leading:
            return reduce(promote, leading), False
        return next(dtype for dtype in weak if _kind(dtype) == rank), rank > 0

    def unify(self, values: Sequence[Operand]) -> list[Scalar]:
        """The operands in one dtype and with one lane count."""
        operands = [self.operand(value) for value in values]
        dtype, weak = self.common_type(operands)
        lanes = common_lanes({value.lanes for value in operands if isinstance(value, Scalar)})
        return [self.convert(value, dtype, lanes, weak=weak) for value in operands]

    def convert(self, value: Operand, dtype: DType, lanes: int, *, weak: bool = False) -> Scalar:
        converted = self.splat(self.cast(value, dtype), lanes)
        return self.scalar(converted.ssa, dtype, lanes, weak=True) if weak else converted

    def cast(self, value: Operand, dtype: DType) -> Scalar:
        source = self.operand(value)
        if not isinstance(source, Scalar):
            if not isinstance(source, float) or dtype.is_float:
                return self.constant(source, dtype)
            source = self.constant(source, DType.float64)
        if source.dtype is dtype and not source.weak:
            return source
        if source.dtype is dtype or (source.dtype.is_integer and dtype.is_integer and source.dtype.bits == dtype.bits):
            return self.scalar(source.ssa, dtype, source.lanes)
        types = {"source": _DTYPE_ATTRIBUTES[source.dtype], "target": _DTYPE_ATTRIBUTES[dtype]}
        return self.pure(CastOp, [source.ssa], dtype, source.lanes, {**types})

    def bitcast(self, value: Scalar, dtype: DType) -> Scalar:
        if value.dtype.bits != dtype.bits:
            raise FusileError(f"bitcast needs types of one width, but got {value.dtype} and {dtype}")
        if value.dtype is dtype or (value.dtype.is_integer and dtype.is_integer):
            return self.cast(value, dtype)
        return self.pure(arith.BitcastOp, [value.ssa], dtype, value.lanes)

    def _expressions_of(self, *values: Operand) -> list[Dim] | None:
        """The operands as integer expressions, if they all are indices."""
        dims = [value.expr if isinstance(value, Scalar) else value for value in values]
        return dims if all(isinstance(dim, Expr) or type(dim) is int for dim in dims) else None  # type: ignore

    def apply(self, name: str, *values: Operand) -> Any:
        """A primitive from the scalar table. Arithmetic on indices stays symbolic, and may give a Python int."""
        if name in _ON_EXPRESSIONS and (dims := self._expressions_of(*values)):
            result = _ON_EXPRESSIONS[name](*dims)
            if all(abs(factor) < _LARGEST_FACTOR for _, factor in expr.polynomial.terms_of(result)):
                return self.index(result)
        operands = self.unify(values)
        first = operands[0]
        spelling = PRIMITIVES[name].spelling(first.dtype)
        if spelling is None:
            raise FusileError(f"{name} does not take {first.dtype}; cast with astype first")
        compares = spelling.predicate is not None
        dtype, weak = (DType.bool, False) if compares else (first.dtype, first.weak)
        ssas = [operand.ssa for operand in operands]
        op_class, properties = op_for(spelling, first.lanes > 1)
        return self.pure(op_class, ssas, dtype, first.lanes, properties, weak=weak)

    def compare(self, name: str, left: Operand, right: Operand) -> Any:
        """A comparison. One that the ranges decide gives a Python bool."""
        if dims := self._expressions_of(left, right):
            decided = _decide(name, *dims)
            if decided is not None:
                return decided
        pair = [self.operand(left), self.operand(right)]
        dtype, _ = self.common_type(pair)
        if dtype.is_integer and dtype.bits < 64 and not all(_fits(value, dtype) for value in pair):
            pair = [self.cast(value, DType.int64) for value in pair]
        return self.apply(name, *pair)

    def select(self, condition: Operand, if_true: Operand, if_false: Operand) -> Any:
        """One of two values that are both computed."""
        test = self.truth(condition)
        if not isinstance(test, Scalar):
            return if_true if test else if_false
        first, second = self.unify([if_true, if_false])
        lanes = common_lanes({first.lanes, test.lanes})
        ssas = [test.ssa, self.splat(first, lanes).ssa, self.splat(second, lanes).ssa]
        return self.pure(BlendOp if test.lanes > 1 else arith.SelectOp, ssas, first.dtype, lanes, weak=first.weak)

    def truth(self, value: Any) -> Scalar | bool:
        if isinstance(value, Expr):
            value = self.index(value)
        if not isinstance(value, Scalar):
            return bool(value)
        return value if value.dtype is DType.bool else self.compare("not_equal", value, 0)

    def divide(self, left: Operand, right: Operand) -> Scalar:
        """Python's `/`: integers give a weak float."""
        first, second = self.unify([left, right])
        if not first.dtype.is_float:
            first, second = (self.convert(value, DType.float64, value.lanes, weak=True) for value in (first, second))
        return self.apply("divide", first, second)

    def _dividing_expressions(self, left: Operand, right: Operand) -> list[Dim] | None:
        dims = self._expressions_of(left, right)
        # A divisor that is a size can be 0, which gives 0 either way. It cannot be negative.
        return dims if dims and proves_le(0, dims[1]) else None

    def floor_divide(self, left: Operand, right: Operand) -> Any:
        """Python's `//`."""
        if dims := self._dividing_expressions(left, right):
            return self.index(expr.floordiv(*dims))
        first, second = self.unify([left, right])
        if first.dtype.is_unsigned:
            return self.apply("truncating_divide", first, second)
        if first.dtype.is_float and (wide := first.dtype.accumulator) is not first.dtype:
            return self.floor_divide(first.astype(wide), second.astype(wide)).astype(first.dtype)
        rest = self.apply("fmod", first, second)
        rounded_up = self._signs_differ(rest, second)
        if not first.dtype.is_float:
            quotient = self.apply("truncating_divide", first, second)
            return self.select(rounded_up, quotient - 1, quotient)
        # Dividing what is left after the exact remainder keeps 1.0 // 0.1 at 9.
        quotient = (first - rest) / second
        quotient = self.select(rounded_up, quotient - 1, quotient)
        whole = self.apply("floor", quotient)
        whole = self.select(quotient - whole > 0.5, whole + 1, whole)
        ratio = first / second
        return self.select(second == 0, ratio, self.select(whole == 0, self.apply("copysign", whole, ratio), whole))

    def remainder(self, left: Operand, right: Operand) -> Any:
        """Python's `%`, which takes the divisor's sign."""
        if dims := self._dividing_expressions(left, right):
            return self.index(expr.mod(*dims))
        first, second = self.unify([left, right])
        rest = self.apply("fmod", first, second)
        if first.dtype.is_unsigned:
            return rest
        result = self.select(self._signs_differ(rest, second), rest + second, rest)
        return self.apply("copysign", result, second) if first.dtype.is_float else result

    def _signs_differ(self, rest: Scalar, divisor: Scalar) -> Scalar:
        return (rest != 0) & ((rest < 0) != (divisor < 0))

    def power(self, base: Operand, exponent: Operand) -> Scalar:
        first, second = self.unify([base, exponent])
        return self.apply("pow" if first.dtype.is_float else "integer_power", first, second)


_DTYPE_ATTRIBUTES = {dtype: LiteralAttr.new(dtype) for dtype in DType}


def _default_type(value: Any) -> DType:
    if isinstance(value, Scalar):
        return value.dtype
    return DType.bool if isinstance(value, bool) else DType.int64 if isinstance(value, int) else DType.float64


def _kind(dtype: DType) -> int:
    return 2 if dtype.is_float else int(dtype.is_integer)


def _fits(value: Any, dtype: DType) -> bool:
    return not value.weak if isinstance(value, Scalar) else dtype.lowest <= value <= dtype.highest


def _decide(name: str, left: Dim, right: Dim) -> bool | None:
    if name in ("greater", "greater_equal"):
        return _decide(name.replace("greater", "less"), right, left)
    if name == "less":
        return True if proves_lt(left, right) else False if proves_le(right, left) else None
    if name == "less_equal":
        return _decide("less", left, right + 1)
    if left == right or proves_lt(left, right) or proves_lt(right, left):
        return (left == right) == (name == "equal")
    return None

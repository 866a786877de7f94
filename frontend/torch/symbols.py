"""PyTorch's symbolic numbers, which are SymPy expressions, as sizes or as tensors of rank 0.

An expression of sizes in integer or exact rational arithmetic is a size, and costs no kernel. Any other is computed by
the model, and becomes a new symbol only where it decides a shape.
"""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

import sympy

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import Dim, Expr, product, proves_le
from ..graph import elementwise
from ..graph.elementwise import astype
from ..graph.primitives import require
from ..graph.sizes import size_from
from ..graph.value import TensorValue
from .sympy_functions import ON_SIZES, ON_TENSORS, ROUNDING_RATIOS, NotASize, as_float

# A float with a denominator up to this, times a size, is exact in float64.
_EXACT_DENOMINATOR = 2**16


def expression_of(number: Any) -> Any:
    """The SymPy form of a Python number, a `SymInt`, a `SymFloat` or a `SymBool`."""
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


def as_line(size: Any) -> tuple[Any, int, int] | None:
    """`(symbol, a, b)` if the size is `a * symbol + b`, as a derived dimension is."""
    offset, rest = size.as_coeff_Add()
    factor, root = rest.as_coeff_Mul()
    return (root, int(factor), int(offset)) if root.is_Symbol and factor.is_Integer else None


def signed_size(number: TensorValue) -> Dim:
    """An integer from data as an expression. A symbol is never negative, so it takes two."""
    wide = astype(number, DType.int64)
    return size_from(elementwise.maximum(wide, 0)) - size_from(elementwise.maximum(-wide, 0))


class Symbols:
    """What each of PyTorch's symbols stands for. A branch or a loop body has a copy, since it may bind more."""

    def __init__(self) -> None:
        self._sizes: dict[Any, Dim] = {}
        self._tensors: dict[Any, TensorValue] = {}

    def copy(self) -> Symbols:
        inner = Symbols()
        inner._sizes, inner._tensors = dict(self._sizes), dict(self._tensors)
        return inner

    def knows(self, expression: Any) -> bool:
        return all(each in self._sizes or each in self._tensors for each in expression.free_symbols)

    def bind(self, symbol: Any, value: Dim | TensorValue) -> None:
        if isinstance(value, TensorValue):
            self._tensors[symbol] = value
        else:
            self._sizes[symbol] = value

    def number(self, expression: Any) -> Any:
        """An operand: a Python number, a size, or a tensor."""
        if expression.is_Float:
            return float(expression)
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        try:
            return self._size(expression) if expression.is_integer else self._tensor(expression)
        except NotASize:
            return self._tensor(expression)

    def size(self, expression: Any) -> Dim:
        """An integer or a condition as an expression, with a new symbol for whatever comes from data."""
        for symbol in expression.free_symbols - self._sizes.keys():
            if symbol in self._tensors and self._tensors[symbol].dtype.is_integer:
                self._sizes[symbol] = (size_from if symbol.is_nonnegative else signed_size)(self._tensors[symbol])
        return self._size_or_new(expression)

    def require(self, condition: Any, message: str) -> None:
        """Check a condition when the model runs."""
        for part in condition.args if isinstance(condition, sympy.And) else [condition]:
            try:
                holds = self._size(part)
            except NotASize:
                holds = size_from(self._tensor(part))
            require(1, "<=", holds, message.replace("{", "{{").replace("}", "}}"))
            if (bound := _natural_in(part)) in self._tensors and bound not in self._sizes:
                self._sizes[bound] = size_from(self._tensors[bound])  # It needs no sign from here on.

    def _size_or_new(self, expression: Any) -> Dim:
        """Only the innermost parts that are no size get a symbol, so that sums of them still match."""
        with suppress(NotASize):
            return self._size(expression)
        if type(expression).__name__ in ON_SIZES and all(part.is_integer for part in expression.args):
            with suppress(NotASize):
                return ON_SIZES[type(expression).__name__](*map(self._size_or_new, expression.args))
        self._sizes[expression] = signed_size(self._tensor(expression))
        return self._sizes[expression]

    def _size(self, expression: Any) -> Dim:
        name = type(expression).__name__
        if expression in self._sizes:
            return self._sizes[expression]
        if expression.is_Integer or expression in (sympy.true, sympy.false):
            return int(expression if expression.is_Integer else bool(expression))
        if name in ROUNDING_RATIOS:
            return ROUNDING_RATIOS[name](*self._ratio(expression.args[0]))
        if name == "Piecewise" and len(expression.args) == 2:
            (first, condition), (second, _) = (map(self._size, pair) for pair in expression.args)
            return second + condition * (first - second)
        if name not in ON_SIZES:
            raise NotASize
        return ON_SIZES[name](*map(self._size, expression.args))

    def _ratio(self, expression: Any) -> tuple[Dim, Dim]:
        """A float that is the quotient of two sizes, with at most one rounding."""
        name, parts = type(expression).__name__, expression.args
        if name in ("IntTrueDiv", "FloatTrueDiv"):
            (top, below_top), (bottom, below_bottom) = map(self._exact_ratio, parts)
            if not proves_le(0, bottom):
                raise NotASize
            return top * below_bottom, bottom * below_top
        return self._exact_ratio(expression)

    def _exact_ratio(self, expression: Any) -> tuple[Dim, int]:
        if expression.is_Float and math.isfinite(expression):
            top, bottom = float(expression).as_integer_ratio()
            if bottom <= _EXACT_DENOMINATOR:
                return top, bottom
        if expression.is_Mul:
            tops, bottoms = zip(*map(self._exact_ratio, expression.args), strict=True)
            return product(tops), math.prod(bottoms)
        return self._size(expression.args[0] if type(expression).__name__ == "ToFloat" else expression), 1

    def _tensor(self, expression: Any) -> TensorValue:
        name = type(expression).__name__
        if expression in self._tensors:
            return self._tensors[expression]
        if expression in self._sizes or expression.is_Integer:
            return astype(self._size(expression), DType.int64)
        if expression in (sympy.true, sympy.false):
            return astype(bool(expression), DType.bool)
        if expression.is_Number:
            return astype(float(expression), DType.float64)
        if name == "Piecewise" and len(expression.args) == 2:
            (first, condition), (second, _) = (map(self._tensor, pair) for pair in expression.args)
            return elementwise.where(condition, first, second)
        if name not in ON_TENSORS:
            raise FusileError(f"cannot compute PyTorch's symbolic number {expression} from the inputs")
        operands = [self._tensor(part) for part in expression.args]
        has_float = any(each.dtype.is_float for each in operands)
        return ON_TENSORS[name](*(map(as_float, operands) if has_float else operands))


def _natural_in(condition: Any) -> Any:
    """The symbol that a condition such as `u0 >= 0` keeps from being negative."""
    if isinstance(condition, sympy.GreaterThan | sympy.LessThan | sympy.StrictGreaterThan | sympy.StrictLessThan):
        lesser, greater = condition.lts, condition.gts
        if greater.is_Symbol and greater.is_integer and lesser.is_Integer and lesser.is_nonnegative:
            return greater
    return None


def is_size(value: Any) -> bool:
    return isinstance(value, Expr | int) and not isinstance(value, bool)

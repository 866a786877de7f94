"""PyTorch's symbolic numbers, which are SymPy expressions, as sizes or as tensors of rank 0.

An expression of sizes in integer or exact rational arithmetic is a size, and costs no kernel. Any other is computed by
the model, and becomes a new symbol only where it decides a shape.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import sympy

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.expr import Dim, Expr, ceildiv, floordiv, maximum, minimum, mod, product, proves_le
from ..graph import elementwise
from ..graph.elementwise import astype
from ..graph.primitives import require
from ..graph.sizes import size_from
from ..graph.value import TensorValue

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


class _NotASize(Exception):
    """An expression needs data, or float arithmetic."""


def _at_most(left: Dim, right: Dim) -> Dim:
    return minimum(maximum(right - left + 1, 0), 1)


def _equal(left: Dim, right: Dim) -> Dim:
    return minimum(_at_most(left, right), _at_most(right, left))


def _dividing(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim]:
    def divide(numerator: Dim, divisor: Dim) -> Dim:
        if not proves_le(0, divisor):
            require(1, "<=", divisor, "a size can only be divided by a positive number, not by {}", divisor)
        return function(numerator, divisor)

    return divide


def _power(base: Dim, exponent: Dim) -> Dim:
    if not isinstance(exponent, int) or exponent < 0:
        raise _NotASize
    return product([base] * exponent)


def _by_name(table: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    return {name: function for names, function in table.items() for name in names.split()}


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


# By the name of SymPy's class. As a size, a condition is 0 or 1.
_ON_SIZES = _by_name(
    {
        "Add": _folding(operator.add),
        "Mul": _folding(operator.mul),
        "Pow PowByNatural": _power,
        "FloorDiv CleanDiv": _dividing(floordiv),
        "Mod PythonMod": _dividing(mod),
        "Min And": minimum,
        "Max Or": maximum,
        "Abs": lambda x: maximum(x, -x),
        "Identity": lambda x: x,
        "Not": lambda x: 1 - x,
        "Equality": _equal,
        "Unequality": lambda a, b: 1 - _equal(a, b),
        "LessThan": _at_most,
        "GreaterThan": lambda a, b: _at_most(b, a),
        "StrictLessThan": lambda a, b: _at_most(a + 1, b),
        "StrictGreaterThan": lambda a, b: _at_most(b + 1, a),
    }
)
_ROUNDING_RATIOS = _by_name(
    {
        "FloorToInt floor": floordiv,
        "CeilToInt ceiling": ceildiv,
        "TruncToInt": lambda top, bottom: floordiv(maximum(top, 0), bottom) - floordiv(maximum(-top, 0), bottom),
    }
)


def _as_float(x: TensorValue) -> TensorValue:
    return astype(x, DType.float64)


def _to_integer(rounding: Callable[[Any], TensorValue]) -> Callable[[TensorValue], TensorValue]:
    return lambda x: astype(rounding(x), DType.int64)


_FLOAT_FUNCTIONS = ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
_ON_TENSORS = _by_name(
    {
        "Add": _folding(operator.add),
        "Mul": _folding(operator.mul),
        "Pow PowByNatural FloatPow": operator.pow,
        "FloorDiv CleanDiv": operator.floordiv,
        "Mod PythonMod": operator.mod,
        "IntTrueDiv FloatTrueDiv": lambda a, b: _as_float(a) / _as_float(b),
        "Min And": _folding(elementwise.minimum),
        "Max Or": _folding(elementwise.maximum),
        "Abs": abs,
        "Identity": lambda x: x,
        "Not": operator.invert,
        "Equality": operator.eq,
        "Unequality": operator.ne,
        "LessThan": operator.le,
        "GreaterThan": operator.ge,
        "StrictLessThan": operator.lt,
        "StrictGreaterThan": operator.gt,
        "BitwiseFn_bitwise_and": operator.and_,
        "BitwiseFn_bitwise_or": operator.or_,
        "BitwiseFn_bitwise_xor": operator.xor,
        "ToFloat": _as_float,
        "TruncToFloat": elementwise.trunc,
        "FloorToInt floor": _to_integer(elementwise.floor),
        "CeilToInt ceiling": _to_integer(elementwise.ceil),
        "TruncToInt": _to_integer(elementwise.trunc),
        "RoundToInt": _to_integer(elementwise.round),
        **{f"OpaqueUnaryFn_{name}": getattr(elementwise, name) for name in _FLOAT_FUNCTIONS},
    }
)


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
        except _NotASize:
            return self._tensor(expression)

    def size(self, expression: Any) -> Dim:
        """An integer or a condition as an expression, with a new symbol for whatever comes from data."""
        for symbol in expression.free_symbols - self._sizes.keys():
            if symbol in self._tensors and self._tensors[symbol].dtype.is_integer:
                self._sizes[symbol] = (size_from if symbol.is_nonnegative else signed_size)(self._tensors[symbol])
        return self._size_or_new(expression)

    def require(self, condition: Any, message: str) -> None:
        """A symbol from data that is known not to be negative needs no expression of two."""
        for part in condition.args if isinstance(condition, sympy.And) else [condition]:
            try:
                holds = self._size(part)
            except _NotASize:
                holds = size_from(self._tensor(part))
            require(1, "<=", holds, message.replace("{", "{{").replace("}", "}}"))
            if (bound := _natural_in(part)) in self._tensors and bound not in self._sizes:
                self._sizes[bound] = size_from(self._tensors[bound])

    def _size_or_new(self, expression: Any) -> Dim:
        try:
            return self._size(expression)
        except _NotASize:
            parts = expression.args
            if type(expression).__name__ in _ON_SIZES and all(part.is_integer for part in parts):
                for part in parts:
                    self._size_or_new(part)
                if not expression.is_Pow and type(expression).__name__ != "PowByNatural":
                    return self._size(expression)
            self._sizes[expression] = signed_size(self._tensor(expression))
            return self._sizes[expression]

    def _size(self, expression: Any) -> Dim:
        name = type(expression).__name__
        if expression in self._sizes:
            return self._sizes[expression]
        if expression.is_Integer or expression in (sympy.true, sympy.false):
            return int(expression if expression.is_Integer else bool(expression))
        if name in _ROUNDING_RATIOS:
            return _ROUNDING_RATIOS[name](*self._ratio(expression.args[0]))
        if name == "Piecewise" and len(expression.args) == 2:
            (first, condition), (second, _) = (map(self._size, pair) for pair in expression.args)
            return second + condition * (first - second)
        if name not in _ON_SIZES:
            raise _NotASize
        return _ON_SIZES[name](*map(self._size, expression.args))

    def _ratio(self, expression: Any) -> tuple[Dim, Dim]:
        """A float that is the quotient of two sizes, with at most one rounding."""
        name, parts = type(expression).__name__, expression.args
        if name in ("IntTrueDiv", "FloatTrueDiv"):
            (top, below_top), (bottom, below_bottom) = map(self._exact_ratio, parts)
            if not proves_le(0, bottom):
                raise _NotASize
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
        if name not in _ON_TENSORS:
            raise FusileError(f"cannot compute PyTorch's symbolic number {expression} from the inputs")
        operands = [self._tensor(part) for part in expression.args]
        has_float = any(each.dtype.is_float for each in operands)
        return _ON_TENSORS[name](*(map(_as_float, operands) if has_float else operands))


def _natural_in(condition: Any) -> Any:
    """The symbol that a condition such as `u0 >= 0` keeps from being negative."""
    if isinstance(condition, sympy.GreaterThan | sympy.LessThan | sympy.StrictGreaterThan | sympy.StrictLessThan):
        lesser, greater = condition.lts, condition.gts
        if greater.is_Symbol and greater.is_integer and lesser.is_Integer and lesser.is_nonnegative:
            return greater
    return None


def is_size(value: Any) -> bool:
    return isinstance(value, Expr | int) and not isinstance(value, bool)

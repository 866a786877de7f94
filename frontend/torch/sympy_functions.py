"""The functions in PyTorch's symbolic numbers, by the names of their SymPy classes, on sizes and on tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from ...base.dtypes import DType
from ...ir.expr import Dim, ceildiv, floordiv, maximum, minimum, mod, product, proves_le
from ..graph import elementwise
from ..graph.elementwise import astype
from ..graph.primitives import require
from ..graph.value import TensorValue


class NotASize(Exception):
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
        raise NotASize
    return product([base] * exponent)


def _by_name(table: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    return {name: function for names, function in table.items() for name in names.split()}


def _folding(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: functools.reduce(function, operands)


# As a size, a condition is 0 or 1.
ON_SIZES = _by_name(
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
ROUNDING_RATIOS = _by_name(
    {
        "FloorToInt floor": floordiv,
        "CeilToInt ceiling": ceildiv,
        "TruncToInt": lambda top, bottom: floordiv(maximum(top, 0), bottom) - floordiv(maximum(-top, 0), bottom),
    }
)


def as_float(x: TensorValue) -> TensorValue:
    return astype(x, DType.float64)


def _to_integer(rounding: Callable[[Any], TensorValue]) -> Callable[[TensorValue], TensorValue]:
    return lambda x: astype(rounding(x), DType.int64)


_FLOAT_FUNCTIONS = ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan")
ON_TENSORS = _by_name(
    {
        "Add": _folding(operator.add),
        "Mul": _folding(operator.mul),
        "Pow PowByNatural FloatPow": operator.pow,
        "FloorDiv CleanDiv": operator.floordiv,
        "Mod PythonMod": operator.mod,
        "IntTrueDiv FloatTrueDiv": lambda a, b: as_float(a) / as_float(b),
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
        "ToFloat": as_float,
        "TruncToFloat": elementwise.trunc,
        "FloorToInt floor": _to_integer(elementwise.floor),
        "CeilToInt ceiling": _to_integer(elementwise.ceil),
        "TruncToInt": _to_integer(elementwise.trunc),
        "RoundToInt": _to_integer(elementwise.round),
        **{f"OpaqueUnaryFn_{name}": getattr(elementwise, name) for name in _FLOAT_FUNCTIONS},
    }
)

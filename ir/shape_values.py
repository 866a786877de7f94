"""The elements of tensors that are computed from constants and sizes alone, as integer expressions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from ..base.arrays import Array
from ..base.dtypes import DType
from . import graph
from .attributes import scalar_of, type_of
from .builder.core import constant_of
from .constants import static_shape
from .expr import Dim, Expr, TooComplex, floordiv, maximum, minimum, mod, proves_le, proves_lt
from .interpreter import Interpreter
from .scalar_ops import CastOp
from .scalar_table import primitive_of
from .syntax import terminator

OpT = TypeVar("OpT", bound=graph.GraphOp)

# Shapes, pads and axes are short lists. Anything longer is data.
_MOST_ELEMENTS = 64
# Integers wrap, and expressions do not. Arithmetic with a larger number than this is likely to overflow on purpose.
_LARGEST_FACTOR = 2**31


class _NotAnExpression(Exception):
    pass


def _less(left: Dim, right: Dim) -> Dim:
    """1 if `left < right`, and otherwise 0."""
    return minimum(maximum(right - left, 0), 1)


def _equal(left: Dim, right: Dim) -> Dim:
    return 0 if proves_lt(left, right) or proves_lt(right, left) else 1 - _less(left, right) - _less(right, left)


def _towards_zero(function: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim]:
    def divide(numerator: Dim, divisor: Dim) -> Dim:
        if not proves_le(0, divisor):
            raise _NotAnExpression
        return function(maximum(numerator, 0), divisor) - function(maximum(-numerator, 0), divisor)

    return divide


_ON_INTEGERS: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "truncating_divide": _towards_zero(floordiv),
    "fmod": _towards_zero(mod),
    "minimum": minimum,
    "maximum": maximum,
    "abs": lambda a: maximum(a, -a),
    "equal": _equal,
    "not_equal": lambda a, b: 1 - _equal(a, b),
    "less": _less,
    "greater": lambda a, b: _less(b, a),
    "less_equal": lambda a, b: 1 - _less(b, a),
    "greater_equal": lambda a, b: 1 - _less(a, b),
}
_ON_BOOLS: dict[str, Callable[..., Dim]] = {
    **{name: _ON_INTEGERS[name] for name in ("equal", "not_equal")},
    "and": operator.mul,
    "or": maximum,
    "xor": lambda a, b: a + b - 2 * a * b,
}


class ShapeValues:
    """Looks through the ops behind a value, and remembers what it finds.

    `through_int32` takes it that int32 arithmetic does not wrap, which is safe for values that end up as sizes.
    `given` has the elements of some inputs.
    """

    def __init__(self, *, through_int32: bool = False, given: Mapping[SSAValue, Array] | None = None) -> None:
        self._dtypes = {DType.bool, DType.int64, *([DType.int32] if through_int32 else [])}
        self._found: dict[SSAValue, Array | None] = dict(given or {})

    def of(self, value: SSAValue) -> Array | None:
        """An array of numbers, or of `Dim` objects if any depends on a symbol. None if it depends on data."""
        pending = [value]
        while pending:
            top = pending[-1]
            op = graph.producer(top)
            if op is None or graph.has_effects(op) or not _is_short(top):
                self._found.setdefault(top, None)
            elif top not in self._found:
                if missing := [operand for operand in op.operands if operand not in self._found]:
                    pending += missing
                    continue
                self._found.update(zip(op.results, self._run(op), strict=True))
            pending.pop()
        return self._found[value]

    def before_cast(self, value: SSAValue) -> Expr | None:
        """The symbolic size that a tensor of one element was cast from. The cast may have rounded it."""
        op = graph.producer(value)
        if not isinstance(op, graph.MapOp) or [type(inner) for inner in op.block.ops] != [CastOp, graph.YieldOp]:
            return None
        elements = self.of(op.operands[0]) if len(op.operands) == 1 else None
        return elements.item() if elements is not None and elements.dtype == object and elements.size == 1 else None

    def _run(self, op: Operation) -> Sequence[Array | None]:
        unknown = [None] * len(op.results)
        operands: list[Any] = [self._found[operand] for operand in op.operands]
        if any(operand is None for operand in operands) or isinstance(op, graph.CustomOp | graph.FusionOp):
            return unknown
        if isinstance(op, graph.ControlOp):
            return unknown
        if isinstance(op, graph.ConstantOp) and op.data.data.array is None:
            return unknown
        symbolic = any(operand.dtype == object for operand in operands)
        try:
            if isinstance(op, graph.MapOp) and (symbolic or graph.symbols_in(op)):
                results = [_map(self._checked(op), operands)]
            elif isinstance(op, graph.ReduceOp) and symbolic:
                results = [_reduce(self._checked(op), operands)]
            elif isinstance(op, graph.ConcatOp) and symbolic:
                results = [np.concatenate([operand.astype(object) for operand in operands], op.axis.data)]
            elif graph.symbols_in(op) or (symbolic and not _only_moves(op, operands)):
                return unknown
            else:
                results = Interpreter().run(op, operands)
        except (_NotAnExpression, TooComplex):
            return unknown
        return [_settled(array, type_of(result).dtype) for array, result in zip(results, op.results, strict=True)]

    def _checked(self, op: OpT) -> OpT:
        dtypes = {type_of(x).dtype for x in (*op.operands, *op.results)}
        if not dtypes.union(scalar_of(x)[0] for inner in op.block.ops for x in inner.results) <= self._dtypes:
            raise _NotAnExpression
        return op


def _is_short(value: SSAValue) -> bool:
    size = type_of(value).size
    return (
        isinstance(size, int) and size <= _MOST_ELEMENTS and not any(isinstance(x, Expr) for x in type_of(value).shape)
    )


def _only_moves(op: Operation, operands: list[Array]) -> bool:
    return isinstance(op, graph.ViewOp | graph.GatherOp) and all(indices.dtype != object for indices in operands[1:])


def _settled(array: Array, dtype: DType) -> Array | None:
    if array.dtype != object or any(isinstance(element, Expr) for element in array.flat):
        return array
    fits = all(dtype.lowest <= element <= dtype.highest for element in array.flat)
    return array.astype(dtype.numpy) if fits else None


def _map(op: graph.MapOp, operands: list[Array]) -> Array:
    result = np.empty(static_shape(op.type), object)
    for at in np.ndindex(result.shape):
        result[at] = _run_region(op, [operand[at] for operand in operands], at)
    return result


def _reduce(op: graph.ReduceOp, operands: list[Array]) -> Array:
    if len(operands) > 1:
        raise _NotAnExpression
    combine = np.frompyfunc(lambda a, b: _run_region(op, [a, b], ()), 2, 1)
    return combine.reduce(operands[0], op.axis.data, keepdims=True)


def _run_region(op: graph.GraphOp, arguments: list[Any], at: tuple[int, ...]) -> Dim:
    dims = [each if isinstance(each, Expr) else int(each) for each in arguments]
    values: dict[SSAValue, Dim] = dict(zip(op.block.args, dims, strict=True))
    end = terminator(op.block)
    for inner in op.block.ops:
        if inner is not end:
            values[inner.results[0]] = _run_scalar_op(inner, [values[x] for x in inner.operands], at)
    return values[end.operands[0]]


def _run_scalar_op(op: Operation, operands: list[Dim], at: tuple[int, ...]) -> Dim:
    dtype, _ = scalar_of(op.results[0])
    if isinstance(op, graph.IndexOp):
        return op.map.data(at)[0]
    if isinstance(op, arith.ConstantOp):
        number = int(constant_of(op.result) or 0)
        return int(bool(number)) if dtype is DType.bool else number
    if isinstance(op, arith.SelectOp):
        return operands[0] * operands[1] + (1 - operands[0]) * operands[2]
    if isinstance(op, CastOp) and not op.source.data.is_unsigned:
        return 1 - _equal(operands[0], 0) if dtype is DType.bool else operands[0]
    found = primitive_of(op)
    functions = _ON_BOOLS if scalar_of(op.operands[0])[0] is DType.bool else _ON_INTEGERS
    if found is None or found[0].name not in functions or (found[1] and functions is _ON_INTEGERS):
        raise _NotAnExpression
    result = functions[found[0].name](*operands)
    if found[0].name in ("minimum", "maximum"):
        return result
    if isinstance(result, Expr) and any(map(_has_huge_factor, [*operands, result])):
        raise _NotAnExpression
    return result


def _has_huge_factor(dim: Dim) -> bool:
    factors = [factor for _, factor in dim.terms] if isinstance(dim, Expr) else [dim]
    return any(abs(factor) > _LARGEST_FACTOR for factor in factors)

"""Reading maps, reductions and views as the formulas that they spell, for the passes that look for patterns."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import BlockArgument, Operation, SSAValue

from ...base.dtypes import DType
from ...ir import graph
from ...ir.attributes import type_of
from ...ir.builder.core import constant_of
from ...ir.expr import Dim, leaves
from ...ir.index_map import Coordinates, coordinates, parameter
from ...ir.scalar_ops import CastOp
from ...ir.scalar_table import primitive_of
from ...ir.syntax import terminator

Term = SSAValue | float  # A tensor, or one number throughout.
_COMMUTATIVE = ("add", "multiply", "equal", "not_equal")
_DEEPEST = 8
# What the masks of models are made with.
_OF_NUMBERS: dict[str | None, Callable[..., float]] = {
    "select": lambda test, first, second: first if test else second,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "xor": operator.xor,
}


def formula(value: Term) -> tuple[str | None, tuple[Term, ...]]:
    """For a map of one operation, its name and operands. Where their order is free, a number comes last."""
    if not isinstance(value, SSAValue) or not isinstance(op := value.owner, graph.MapOp):
        return None, ()
    last = terminator(op.block).operands[0].owner
    if not isinstance(last, Operation) or (name := _name_of(last)) is None:
        return None, ()
    found = [op.inputs[x.index] if isinstance(x, BlockArgument) else constant_of(x) for x in last.operands]
    terms = [term for term in found if term is not None]
    if name in _COMMUTATIVE:
        terms.sort(key=lambda term: not isinstance(term, SSAValue))
    return (name, tuple(terms)) if len(terms) == len(found) else (None, ())


def _name_of(op: Operation) -> str | None:
    if isinstance(op, arith.SelectOp | CastOp):
        return "cast" if isinstance(op, CastOp) else "select"
    found = primitive_of(op)
    return found[0].name if found else None


def operands_of(name: str, value: Term | None) -> tuple[Term, ...]:
    """Those of a map that is this one operation. Anything else has none."""
    found, terms = (None, ()) if value is None else formula(value)
    return terms if found == name else ()


def row_reduced(name: str, identity: float, value: Term | None) -> SSAValue | None:
    """The tensor whose last axis a value reduces by this operation."""
    if not isinstance(value, SSAValue) or not isinstance(op := value.owner, graph.ReduceOp):
        return None
    last = terminator(op.block).operands[0].owner
    is_named = isinstance(last, Operation) and _name_of(last) == name and set(last.operands) == set(op.block.args)
    return op.inputs[0] if is_named and (op.axis.data, op.identity.data) == (op.type.rank - 1, (identity,)) else None


def row_spread(value: Term | None) -> SSAValue | None:
    """The tensor with one element in each row that a value repeats along its rows."""
    if not isinstance(value, SSAValue) or not isinstance(view := value.owner, graph.ViewOp):
        return None
    shape = view.type.shape
    at = coordinates(shape)
    is_spread = type_of(view.source).shape == (*shape[:-1], 1) and view.map.data(at) == (*at[:-1], 0)
    return view.source if is_spread else None


class Step(NamedTuple):
    """`above if margin >= 0 else below`."""

    margin: Dim
    above: float
    below: float


def step_at(value: SSAValue, at: Coordinates, depth: int = _DEEPEST) -> Step | None:
    """An element of a tensor such as a triangle, which is one of two numbers, by its coordinate alone."""
    if depth and isinstance(view := value.owner, graph.ViewOp):
        return step_at(view.source, view.map.data(at), depth - 1)
    if not depth or not isinstance(op := value.owner, graph.MapOp):
        return None
    last = terminator(op.block).operands[0].owner
    if isinstance(last, arith.CmpiOp) and isinstance(index := last.lhs.owner, graph.IndexOp):
        is_signed = (found := primitive_of(last)) is not None and not found[1]
        is_step = is_signed and _name_of(last) == "greater_equal" and constant_of(last.rhs) == 0
        return Step(index.map.data(at)[0], True, False) if is_step else None
    name, terms = formula(value)
    if name == "cast" and op.type.dtype is DType.bool:
        name, terms = "not_equal", (*terms, 0)
    if name not in _OF_NUMBERS or not isinstance(inner := terms[0], SSAValue):
        return None
    numbers = [term for term in terms[1:] if not isinstance(term, SSAValue)]
    if len(numbers) < len(terms) - 1 or (step := step_at(inner, at, depth - 1)) is None:
        return None
    if type_of(value if name == "select" else inner).dtype is DType.bool:
        numbers = [*map(bool, numbers)]  # As a signed bit, true is -1.
    return Step(step.margin, *(_OF_NUMBERS[name](x, *numbers) for x in (step.above, step.below)))


def varies_along(value: SSAValue, axis: int, depth: int = _DEEPEST) -> bool:
    """False only if a tensor is proved to be the same all along an axis."""
    if type_of(value).shape[axis] == 1:
        return False
    op, moved = value.owner, parameter(axis)
    if depth and isinstance(op, graph.ViewOp):
        axes = [number for number, result in enumerate(op.map.data.results) if moved in leaves(result)]
        return any(varies_along(op.source, number, depth - 1) for number in axes)
    if depth and isinstance(op, graph.MapOp):
        indices = [inner.map.data.results[0] for inner in op.block.ops if isinstance(inner, graph.IndexOp)]
        return moved in leaves(*indices) or any(varies_along(x, axis, depth - 1) for x in op.inputs)
    return True

"""Guards for graph IR that was read from text. The front ends keep their views in range, but an edited file may not."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from ..base.errors import FusileError
from . import graph
from .attributes import type_of
from .expr import Atom, Call, Dim, format_shape, leaves, maximum, minimum, proves_le, proves_lt, variables_of
from .expr.polynomial import terms_of
from .index_map import Coordinates, IndexMap, Shape, coordinates, parameter
from .locations import describe, inherit
from .scopes import check_symbols

_Mapping = graph.ViewOp | graph.GatherOp | graph.WriteOp
_MOST_CORNERS = 4096


def guard_views(module: ModuleOp) -> None:
    """Assert that the corners of each index map lie in its source, wherever that cannot be proved for all of it.

    A coordinate that may stray further between the corners is clamped too.
    """
    check_symbols(module)
    for function in graph.functions_of(module):
        _guard(function)


def _guard(function: graph.Function) -> None:
    asserted: set[tuple[Dim, Dim]] = set()
    for op in list(function.block.ops):
        for low, high in _conditions(op):
            if (low, high) not in asserted and not proves_le(low, high):
                asserted.add((low, high))
                message = f"it reaches outside a tensor, or makes one of negative size: {format_shape(_shape(op))}"
                if proves_lt(high, low):
                    raise FusileError(f"{describe(op)}: {message}")
                guard = graph.AssertOp.make(lhs=low, relation="<=", rhs=high, message=message, values=())
                function.block.insert_op_before(inherit(guard, op), op)
        if isinstance(op, _Mapping):
            _clamp(op)


def _shape(op: object) -> Shape:
    return type_of(op.value).shape if isinstance(op, graph.WriteOp) else op.type.shape  # type: ignore[attr-defined]


def _source_shape(op: _Mapping) -> Shape:
    return type_of(op.buffer if isinstance(op, graph.WriteOp) else op.operands[0]).shape


def _reached(op: _Mapping, at: Sequence[Dim]) -> Coordinates:
    """A gather's indices are checked as it runs."""
    return op.map.data((*at, *[0] * (op.map.data.rank - len(at))))


def _unproved_axes(op: _Mapping) -> list[int]:
    pairs = enumerate(zip(_reached(op, coordinates(_shape(op))), _source_shape(op), strict=True))
    return [axis for axis, (at, size) in pairs if not (proves_le(0, at) and proves_lt(at, size))]


def _conditions(op: Operation) -> list[tuple[Dim, Dim]]:
    """Pairs that must be in order."""
    if not isinstance(op, _Mapping | graph.MapOp):
        return []
    shape = _shape(op)
    found: list[tuple[Dim, Dim]] = [(0, size) for size in shape]
    if isinstance(op, graph.MapOp):
        return found
    has_elements = minimum(1, *shape)
    for axis in _unproved_axes(op):
        used = leaves(op.map.data.results[axis])
        ends = [{0, extent - 1} if parameter(number) in used else {0} for number, extent in enumerate(shape)]
        if math.prod(map(len, ends)) > _MOST_CORNERS:
            raise FusileError(f"{describe(op)}: one coordinate depends on too many axes to check that it is in range")
        for corner in itertools.product(*ends):
            reached = _reached(op, corner)[axis]
            found += [(0, has_elements * reached), (has_elements * (reached + 1), _source_shape(op)[axis])]
    return found


def _clamp(op: _Mapping) -> None:
    results = list(op.map.data.results)
    for axis in _unproved_axes(op):
        if not _is_extreme_at_corners(results[axis], set()):
            results[axis] = maximum(minimum(results[axis], _source_shape(op)[axis] - 1), 0)
    op.set("map", IndexMap(op.map.data.rank, tuple(results)))


def _is_extreme_at_corners(dim: Dim, seen: set[Atom]) -> bool:
    """It only rises or only falls along each axis if each coordinate appears once, and in no remainder or divisor."""
    for atom in (atom for monomial, _ in terms_of(dim) for atom in monomial if variables_of(atom.expr)):
        if isinstance(atom, Call):
            is_quotient = atom.function == "floordiv" and not variables_of(atom.arguments[1])
            keeps_direction = is_quotient or atom.function in ("min", "max")
            if not keeps_direction or not all(_is_extreme_at_corners(each, seen) for each in atom.arguments):
                return False
        elif atom in seen:
            return False
        seen.add(atom)
    return True

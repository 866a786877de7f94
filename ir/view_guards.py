"""Guards for graph IR that was read from text. The front ends keep their views in range, but an edited file may not."""

from __future__ import annotations

import itertools

from xdsl.dialects.builtin import ModuleOp

from ..base.errors import FusileError
from . import graph
from .attributes import type_of
from .expr import Dim, format_shape, minimum, proves_le, proves_lt
from .index_map import Shape, coordinates
from .locations import describe, inherit
from .scopes import check_symbols
from .symbols import solve_symbols


def guard_views(module: ModuleOp) -> None:
    """Assert that the corners of each index map lie in its source, wherever that cannot be proved for all of it."""
    inputs = graph.function_of(module).block.args
    check_symbols(module, {step.symbol for step in solve_symbols([type_of(x).shape for x in inputs])})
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


def _shape(op: object) -> Shape:
    return type_of(op.value).shape if isinstance(op, graph.WriteOp) else op.type.shape  # type: ignore[attr-defined]


def _conditions(op: object) -> list[tuple[Dim, Dim]]:
    """Pairs that must be in order."""
    if not isinstance(op, graph.ViewOp | graph.GatherOp | graph.WriteOp | graph.MapOp):
        return []
    shape = _shape(op)
    found: list[tuple[Dim, Dim]] = [(0, size) for size in shape]
    if isinstance(op, graph.MapOp):
        return found
    source = type_of(op.buffer if isinstance(op, graph.WriteOp) else op.operands[0]).shape
    indices = (0,) * (op.map.data.rank - len(shape))
    inside = op.map.data((*coordinates(shape), *indices))
    has_elements = minimum(1, *shape)
    for axis, size in enumerate(source):
        if not (proves_le(0, inside[axis]) and proves_lt(inside[axis], size)):
            for corner in itertools.product(*({0, extent - 1} for extent in shape)):
                reached = op.map.data((*corner, *indices))[axis]
                found += [(0, has_elements * reached), (has_elements * (reached + 1), size)]
    return found

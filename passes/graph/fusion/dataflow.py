"""How elements flow from op to op, as fusion and kernel building both see it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeGuard

from xdsl.ir import Operation, SSAValue

from ....ir import graph
from ....ir.expr import Dim
from ....ir.index_map import Coordinates
from ....ir.scalar_table import price_of

_FREE_PRICE = 2


def price(op: Operation) -> int:
    """Roughly how many vector instructions one element of the op's result takes, without its operands."""
    if isinstance(op, graph.GatherOp | graph.ConcatOp):
        return 2
    return sum(map(price_of, op.walk()))


def is_free(op: Operation | None) -> TypeGuard[graph.ViewOp | graph.MapOp]:
    """Views, and cheap functions of the coordinate, are never stored: each kernel that uses one has a copy."""
    return isinstance(op, graph.ViewOp) or (
        isinstance(op, graph.MapOp) and not op.operands and price(op) <= _FREE_PRICE
    )


def final_users(value: SSAValue, sees_through: Callable[[Operation], bool] = is_free) -> list[Operation]:
    """The ops that use a value, directly or through views."""
    return list(dict.fromkeys(each_final_use(value, sees_through)))


def each_final_use(value: SSAValue, sees_through: Callable[[Operation], bool]) -> Iterator[Operation]:
    """`final_users` one use at a time, for those who can stop early: a value may have thousands."""
    for use in value.uses:
        user = use.operation
        yield from each_final_use(user.results[0], sees_through) if sees_through(user) else [user]


def is_padded(op: graph.RelayoutOp) -> bool:
    return op.type.padded_shape != op.type.shape


def sources(op: Operation, at: Coordinates | None, row: Dim = 0) -> Iterator[tuple[SSAValue, Coordinates | None]]:
    """Each operand, with the coordinate in it that the result's element at `at` needs.

    None stands for a coordinate that depends on data, or is needed only sometimes. A reduction runs along `row`.
    """
    for number, operand in enumerate(op.operands):
        if at is None or isinstance(op, graph.ConcatOp) or (isinstance(op, graph.GatherOp) and number == 0):
            yield operand, None
        elif isinstance(op, graph.ViewOp):
            yield operand, op.map.data(at)
        elif isinstance(op, graph.ReduceOp):
            yield operand, (*at[: op.axis.data], row, *at[op.axis.data + 1 :])
        else:
            yield operand, None if isinstance(op, graph.RelayoutOp) and is_padded(op) else at

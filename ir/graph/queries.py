"""Questions that passes ask about ops and values."""

from __future__ import annotations

from xdsl.ir import Operation, SSAValue

from ..attributes import (
    MapAttr,
    type_of,
)
from ..expr import Symbol, symbols_of
from .base import GraphOp


def symbols_in(op: Operation) -> list[Symbol]:
    """The symbols in an op's types and index maps."""
    dims = [size for value in (*op.operands, *op.results) for size in type_of(value).shape]
    maps = [inner.properties.get("map") for inner in op.walk()]
    return symbols_of(*dims, *(dim for each in maps if isinstance(each, MapAttr) for dim in each.data.results))


def updated_by(op: Operation | None) -> list[SSAValue]:
    """The buffers that an op writes."""
    return op.updated if isinstance(op, GraphOp) else []


def producer(value: SSAValue) -> Operation | None:
    """The op that makes a value, or None for an argument."""
    owner = value.owner
    return owner if isinstance(owner, Operation) else None


def users(value: SSAValue) -> list[Operation]:
    return list(dict.fromkeys(use.operation for use in value.uses))

"""How ops and errors name the node that they come from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from ...base.errors import FusileError, InternalError, LocatedError
from ...ir.locations import source_location
from ..graph.graph import current_graph
from ..graph.operation import reason_of

_MODEL_FAULTS = (FusileError, onnx.checker.ValidationError, TypeError, ValueError, LookupError, ArithmeticError)


def name_of(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), "")


def title_of(node: onnx.NodeProto, prefix: str = "") -> str:
    return f"{node.op_type} {f'{prefix}{name_of(node)}'!r}"


@contextmanager
def blaming(what: str) -> Iterator[None]:
    try:
        yield
    except InternalError:
        raise
    except _MODEL_FAULTS as error:
        reason = reason_of(error).partition("\n\n==> Context")[0]
        raise LocatedError(f"{what}: {reason}") from None
    except MemoryError:
        raise LocatedError(f"{what}: out of memory") from None


@contextmanager
def located_at(what: str) -> Iterator[None]:
    """Ops that are added here carry `what` as their location, and errors name it."""
    graph = current_graph()
    around, graph._location = graph._location, source_location(what)
    try:
        with blaming(what):
            yield
    finally:
        graph._location = around

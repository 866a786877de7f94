"""Where a node came from: its name in the user's program, and the user's line."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from torch.fx import Node

from ...base.errors import FusileError, LocatedError, excerpt
from ...ir.locations import source_location
from ..graph.graph import current_graph
from ..graph.operation import reason_of

_FRAME = re.compile(r'File "([^"<]+)", line (\d+)')
_IN_PYTORCH = re.compile(r"(site|dist)-packages[/\\]torch[/\\]")


def name_of(node: Node) -> str:
    """The name before any decomposition, which is the one that printing the program shows."""
    origin = node
    sources = node.meta.get("from_node") if node.op == "call_function" else None
    while sources:
        origin, sources = sources[0], sources[0].from_node
    return origin.name


def line_of(node: Node) -> tuple[str, int] | None:
    """The innermost frame outside PyTorch: for a layer of `torch.nn`, the line that called it."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    return next(((file, int(line)) for file, line in reversed(frames) if not _IN_PYTORCH.search(file)), None)


def describe(node: Node) -> str:
    place = line_of(node)
    return f"{os.path.basename(place[0])}:{place[1]}: {name_of(node)}" if place else name_of(node)


@contextmanager
def blaming(what: Node | str) -> Iterator[None]:
    """Ops that are added here carry a node's name and line, and so do errors."""
    graph, place = current_graph(), None if isinstance(what, str) else line_of(what)
    outer = graph._location
    graph._location = source_location(what if isinstance(what, str) else name_of(what), *place or ())
    try:
        yield
    except (FusileError, TypeError, ValueError, IndexError, OverflowError) as error:
        if isinstance(error, _Blamed):
            raise
        quoted = excerpt(linecache.getline(*place), None, None) if place else ""
        raise _Blamed(f"{what if isinstance(what, str) else describe(what)}: {reason_of(error)}{quoted}") from None
    finally:
        graph._location = outer


class _Blamed(LocatedError):
    """It names its node, so the node of an enclosing branch or loop does not."""

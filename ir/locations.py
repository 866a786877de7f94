"""Where an op came from: the name of the DSL function or ONNX node, and the user's line if there is one."""

from __future__ import annotations

import linecache
import os
from functools import lru_cache
from typing import TypeVar

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, NameLoc, NoneAttr, StringAttr, UnknownLoc
from xdsl.ir import Operation

from ..base.errors import LocatedError, excerpt

Location = NameLoc
OpT = TypeVar("OpT", bound=Operation)


@lru_cache(maxsize=4096)
def source_location(name: str, file: str | None = None, line: int = 0, column: int = 0) -> Location:
    place = NoneAttr() if file is None else FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))
    return NameLoc(StringAttr(name), place)


def source_name(op: Operation) -> str:
    """The source op that `op` is part of, such as `softmax`."""
    return op.location.desc.data if isinstance(op.location, NameLoc) else op.name.partition(".")[2]


def place_of(op: Operation) -> tuple[str, int, int] | None:
    """The file, the line and the column."""
    place = op.location.location if isinstance(op.location, NameLoc) else op.location
    return (place.filename.data, place.line.data, place.column.data) if isinstance(place, FileLineColLoc) else None


def describe(op: Operation) -> str:
    """How a message names an op: `model.py:14: softmax`."""
    place = place_of(op)
    return f"{os.path.basename(place[0])}:{place[1]}: {source_name(op)}" if place else source_name(op)


def quote(op: Operation) -> str:
    """The op's source line with a caret under its column, to follow a message. It is empty if there is no source."""
    file, line, column = place_of(op) or ("", 0, 0)
    return excerpt(linecache.getline(file, line), column, column + 1)


def error_at(op: Operation, problem: str) -> LocatedError:
    return LocatedError(f"{describe(op)}: {problem}{quote(op)}")


def renamed(op: Operation, name: str) -> Location:
    """An op's place, under the name of what replaces it."""
    return source_location(name, *place_of(op) or ())


def inherit(op: OpT, origin: Operation) -> OpT:
    """Give a new op the location of the one that it comes from."""
    return located(op, origin.location)


def located(op: OpT, location: LocationAttr) -> OpT:
    """Give a location to an op, and to those in it that have none."""
    op.location = location
    for inner in op.walk() if op.regions else ():
        if isinstance(inner.location, UnknownLoc):
            inner.location = location
    return op

"""Where an op came from: the name of the DSL function or ONNX node, and the user's line if there is one."""

from __future__ import annotations

import os
from functools import lru_cache
from typing import TypeVar

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, NameLoc, NoneAttr, StringAttr
from xdsl.ir import Operation

Location = NameLoc
OpT = TypeVar("OpT", bound=Operation)


@lru_cache(maxsize=4096)
def source_location(name: str, file: str | None = None, line: int = 0) -> Location:
    place = NoneAttr() if file is None else FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(0))
    return NameLoc(StringAttr(name), place)


def source_name(op: Operation) -> str:
    """The source op that `op` is part of, such as `softmax`."""
    return op.location.desc.data if isinstance(op.location, NameLoc) else op.name.partition(".")[2]


def describe(op: Operation) -> str:
    """How a message names an op: `model.py:14: softmax`."""
    place = op.location.location if isinstance(op.location, NameLoc) else op.location
    if isinstance(place, FileLineColLoc):
        return f"{os.path.basename(place.filename.data)}:{place.line.data}: {source_name(op)}"
    return source_name(op)


def inherit(op: OpT, origin: Operation) -> OpT:
    """Give a new op the location of the one that it comes from."""
    op.location = origin.location
    return op

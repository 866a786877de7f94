"""The rule for what is stored: a folded result has no more elements than the constants that it is made from."""

from __future__ import annotations

import enum

from ...base.limits import MAX_FOLDED_ELEMENTS
from ...ir import graph


class Fate(enum.Enum):
    STORED = enum.auto()
    RECOMPUTED = enum.auto()  # It stays an op, like a broadcast, but the ops that use it may still fold.
    LEFT = enum.auto()  # To run time, with all that uses it.


def fate_of(op: graph.GraphOp, behind: int) -> Fate:
    """For an op whose operands are all known, and are made from `behind` stored elements."""
    size = int(op.type.size)
    if not op.operands or (isinstance(op, graph.ViewOp) and size > behind):
        return Fate.RECOMPUTED
    return Fate.STORED if size <= max(behind, MAX_FOLDED_ELEMENTS) else Fate.LEFT

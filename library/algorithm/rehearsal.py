"""Running a user's function without keeping its code, to learn what it gives before a loop is built around it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ...frontend.lang.state import builder, current
from ...frontend.lang.teams import unwatched
from ...ir import kernel
from ...ir.builder import can_replay


class Rehearsal(NamedTuple):
    result: Any  # Only the types of its values mean anything.
    takes_vectors: bool  # Not if it has memory or vectors of its own, which the lanes would share.
    is_repeatable: bool  # Whether it does nothing but compute from inputs, and so gives the same at any time.


def rehearse(function: Callable[[Any], Any]) -> Rehearsal:
    """Call a function of a position."""
    with builder().discarding(), unwatched():
        result = function(lang.cast(0, DType.int64))  # Not a Python int, which would decide its branches.
        block = builder().scope.block
        touches = [op for op in block.walk() if isinstance(op, kernel.AccessOp)]
        reads_inputs = all(isinstance(op, kernel.LoadOp) and op.ref in current().inputs for op in touches)
        return Rehearsal(result, can_replay(block), reads_inputs and can_replay(block))

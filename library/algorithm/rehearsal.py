"""Running a user's function without keeping its code, to learn what it gives before a loop is built around it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ...frontend.lang.state import builder
from ...ir.builder import can_replay


class Rehearsal(NamedTuple):
    result: Any  # Only the types of its values mean anything.
    takes_vectors: bool  # Not if it has memory or vectors of its own, which the lanes would share.


def rehearse(function: Callable[[Any], Any]) -> Rehearsal:
    """Call a function of a position."""
    with builder().discarding():
        result = function(lang.cast(0, DType.int64))  # Not a Python int, which would decide its branches.
        return Rehearsal(result, can_replay(builder().scope.block))

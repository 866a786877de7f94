"""Offsets, which cut packed rows into parts: part `i` has the rows `offsets[i] : offsets[i + 1]`."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang


def checked_offsets(offsets: lang.Ref, rows: Any) -> lang.Ref:
    """A copy that rises from 0 to `rows`. If the offsets do not, the model fails, and no kernel strays until then."""
    safe, last = lang.scratch(DType.int64, offsets.shape), offsets.size - 1
    message = "offsets must rise from 0 to the number of rows, {}, but it has {}"
    before = lang.cast(0, DType.int64)
    for number in range(offsets.size):
        given = offsets[number].astype(DType.int64)
        before = rows if number == last else 0 if number == 0 else min(max(given, before), rows)
        lang.require(given == before, message, rows, given)
        safe[number] = before
    return safe


def part_with(position: Any, offsets: lang.Ref) -> Any:
    """The part that has a position, which is below the last offset."""
    part, candidates = lang.cast(0, DType.int64), offsets.size - 1
    while candidates > 1:
        half = candidates // 2
        part += lang.select(offsets[part + half] <= position, half, 0)
        candidates -= half
    return lang.opaque(part)

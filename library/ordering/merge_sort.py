"""Sorting on a GPU. Each pass merges sorted runs, with a thread for each element.

An element's rank in the merged run is the sum of its ranks in the runs that go into it, which binary searches find. A
run keeps only as many elements as are wanted in the end, so for a few of them each pass is a quarter of the last.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .search import count_while

# The first runs are made by comparing all pairs, which a warp does on one cache line or two.
_FIRST_RUN = 32
# More runs at once take fewer launches, but more searches.
_WAYS = 4


def merge_sort(
    lines: Any, length: Any, wanted: Any, dtype: DType, read: Callable[..., Any], write: Callable[..., None]
) -> None:
    """Call `write(line, rank, position)` for the `wanted` smallest of each line's keys, `read(line, position)`."""
    # A pass reads one side and writes the other. A run starts where its first element did.
    keys, positions = (lang.scratch(each, [2, lines, length]) for each in (dtype, DType.int64))

    def load(index: Any) -> None:
        keys[1, *index] = read(*index)

    def make_runs(index: Any) -> None:
        line, position = index
        first, key, rank = position // _FIRST_RUN * _FIRST_RUN, keys[1, line, position], 0
        for other in range(first, min(first + _FIRST_RUN, length)):
            rank += int(_before(keys[1, line, other], key, other < position))
        keys[0, line, first + rank], positions[0, line, first + rank] = key, position

    def merge_runs(side: Any, width: Any) -> None:
        def held_from(start: Any) -> Any:
            return min(length - start, width, wanted)

        def place(index: Any) -> None:
            line, run, offset = index
            start, first = run * width, run // _WAYS * _WAYS * width

            def rank_in(other: Any, key: Any) -> Any:
                is_earlier = other < start
                return count_while(held_from(other), lambda at: _before(keys[side, line, other + at], key, is_earlier))

            if offset < held_from(start):
                key, rank = keys[side, line, start + offset], offset
                for way in range(1, _WAYS):
                    rank += rank_in(first + (run + way) % _WAYS * width, key)
                keys[1 - side, line, first + rank] = key
                positions[1 - side, line, first + rank] = positions[side, line, start + offset]

        lang.foreach([lines, lang.ceildiv(length, width), min(width, wanted)], place)

    lang.foreach([lines, length], load)
    lang.foreach([lines, length], make_runs)
    side, width = 0, _FIRST_RUN
    while width < length:
        merge_runs(side, width)
        side, width = 1 - side, width * _WAYS
    lang.foreach([lines, wanted], lambda index: write(*index, positions[side, *index]))


def _before(key: Any, other: Any, wins_ties: Any) -> Any:
    return (key < other) | ((key == other) & wins_ties)

"""Work across the lanes of several vectors at once."""

from __future__ import annotations

from typing import Any

from ...frontend.lang import api as lang


def sum_each(vectors: list[Any]) -> Any:
    """A lane for the sum of each vector. Adding two vectors' halves at once shares the shuffles between them."""
    count, lanes, pick = len(vectors), vectors[0].lanes, lang.intrinsics.pick_lanes
    # Within each run of `count` lanes, the even ones of both vectors. Shuffles within 16 bytes are the quickest.
    evens = [
        base + side + lane for base in range(0, lanes, count) for side in (0, lanes) for lane in range(0, count, 2)
    ]
    odds = [lane + 1 for lane in evens]
    for _ in lang.static_range(count.bit_length() - 1):
        vectors = [pick(a, b, evens) + pick(a, b, odds) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    (total,) = vectors
    for half in [lanes >> halvings for halvings in range(1, (lanes // count).bit_length())]:
        total = pick(total, total, [*range(half)]) + pick(total, total, [*range(half, 2 * half)])
    return total


def transposed(vectors: list[Any]) -> list[Any]:
    """A square tile's columns. Each round swaps the corners of all the squares of one size."""
    count, pick = len(vectors), lang.intrinsics.pick_lanes
    for half in [1 << power for power in range(count.bit_length() - 1)]:
        upper = [count + lane - half if lane & half else lane for lane in range(count)]
        lower = [lane + half for lane in upper]
        vectors = [
            pick(vectors[row & ~half], vectors[row | half], lower if row & half else upper) for row in range(count)
        ]
    return vectors

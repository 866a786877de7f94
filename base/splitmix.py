"""Random bits without state."""

from __future__ import annotations

from typing import Any


def random_bits(key: Any, position: Any) -> Any:
    """The element at a position in SplitMix64's sequence for a key. All are uint64: arrays, or run-time scalars."""
    x = key + (position + 1) * 0x9E3779B97F4A7C15
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)

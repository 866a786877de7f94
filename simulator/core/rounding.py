"""Rounding to any binary float format, in any direction."""

from __future__ import annotations

from ..native.subset import leading_zeros, native

NEAREST_EVEN, NEAREST_AWAY, DOWN, UP = range(4)


@native
def round_magnitude(significand: int, exponent: int, fraction_bits: int, bias: int, direction: int) -> int:
    """The bits of significand * 2**exponent, in a format whose exponent has no upper limit. significand < 2**61."""
    if not significand:
        return 0
    scale = max(exponent + 63 - leading_zeros(significand), 1 - bias)
    dropped = min(scale - fraction_bits - exponent, 62)
    if dropped <= 0:
        kept = significand << -dropped
    else:
        kept = significand >> dropped
        rest = significand - (kept << dropped)
        half = 1 << dropped - 1
        if direction == NEAREST_EVEN:
            kept += rest + (kept & 1) > half
        elif direction == NEAREST_AWAY:
            kept += rest >= half
        elif direction == UP:
            kept += rest > 0
    # The leading one adds to the exponent field, as does a carry out of the fraction.
    return (scale + bias - 1 << fraction_bits) + kept

"""What the sampling kernel and the interpreter share, so that a seed gives both the same token."""

from __future__ import annotations

# Token `i` is in column `i % COLUMNS`. A draw picks a column, and then a token in it.
COLUMNS = 512
# A token that is less likely than the best by more than this exponent is never drawn.
LEAST_EXPONENT = -80.0

BAD_TEMPERATURE = "the temperature must be finite and not negative"
BAD_TOP_K = "top_k cannot be negative"
BAD_TOP_P = "top_p must be from 0 to 1"
NOT_A_NUMBER = "a logit is NaN"
NOTHING_TO_DRAW = "all logits are -inf"


def in_row(problem: str) -> str:
    return f"in row {{}}, {problem}"

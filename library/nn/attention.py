"""Attention: the choice of path."""

from __future__ import annotations

import math
from typing import Any

from ...frontend.lang import api as lang
from ...ir.graph import attention_type
from .decode import decode
from .gpu import hopper
from .gpu.flash import attend_on_gpu
from .prefill import prefill
from .sequences import Attention

# Up to this many pairs of a query and a head for one key head, most of a panel of `prefill` would be idle.
_FEW_ROWS = 12


@lang.op("nn.attention", shape=attention_type)
def attention(
    out: lang.Output,
    q: lang.Input,
    k: lang.Input,
    v: lang.Input,
    *extras: lang.Input,
    given: Any = (),
    causal: bool = False,
    window: int | None = None,
    scale: float | None = None,
    fill: float | None = None,
    guard: str | None = None,
    rounds: bool = False,
) -> None:
    """The kernel behind `ops.attention`."""
    named = dict(zip(given, extras, strict=True))
    fill = -math.inf if fill is None else fill
    problem = Attention(out, q, k, v, causal, window, scale, fill, guard, rounds, **named)
    if lang.target().is_gpu:
        if hopper.can_attend(problem):
            hopper.attend(problem)
        else:
            attend_on_gpu(problem)
        return
    # Each sequence takes the path that suits its own length. A path that the shapes rule out is not compiled.
    few = max(_FEW_ROWS // max(problem.group, 1), 1)
    if problem.offsets is None and lang.upper_bound(problem.most_keys - problem.most_queries) <= 0:
        prefill(problem, 0)  # Few queries then have few keys, and little to gain from a path of their own.
        return
    if problem.most_queries > few:
        prefill(problem, few)
    if problem.offsets is not None or problem.most_queries <= few:
        decode(problem, few)

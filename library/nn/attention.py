"""Attention: the choice of path, and the plain path that any target can take."""

from __future__ import annotations

import math
from typing import Any

from ...frontend.lang import api as lang
from ...ir.graph import attention_type
from .sequences import Attention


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
) -> None:
    """The kernel behind `ops.attention`."""
    problem = Attention(out, q, k, v, causal, window, scale, **dict(zip(given, extras, strict=True)))
    if lang.target().is_gpu:
        attend_plainly(problem)
    else:
        attend_plainly(problem)


def attend_plainly(problem: Attention) -> None:
    """Each element of the result walks its query's keys by itself. It is slow, but takes any shape."""
    q, k, v, wide = problem.q, problem.k, problem.v, problem.sum_type

    def compute(index: tuple[Any, ...]) -> None:
        slot, head, column = index
        number, query = problem.find(slot)
        sequence = problem.sequence(number)
        if query < sequence.queries:
            row = sequence.query_at(head, query)
            peak, total, weighted = lang.cast(-math.inf, wide), lang.cast(0, wide), lang.cast(0, wide)
            for key in range(sequence.first_seen(query), sequence.end_seen(query)):
                at = sequence.key_at(head // problem.group, *sequence.page_of(key))
                score = lang.cast(0, wide)
                for d in range(problem.key_size):
                    score = lang.fma(q[(*row, d)].astype(wide), k[(*at, d)].astype(wide), score)
                score = sequence.masked(score * problem.scale(), head, query, key)
                if score != -math.inf:
                    higher = max(peak, score)
                    fade, weight = lang.exp(peak - higher), lang.exp(score - higher)
                    weighted = weighted * fade + weight * v[(*at, column)].astype(wide)
                    peak, total = higher, total * fade + weight
            problem.out[(*row, column)] = 0 if total == 0 else weighted / total

    lang.foreach((problem.slots(), problem.heads, problem.value_size), compute)

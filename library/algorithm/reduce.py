"""Reducing a whole tensor, on all threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...base.errors import FusileError
from ...frontend.lang import api as lang
from .monoid import Monoid, Reduction
from .scaffold import for_each_row
from .sources import Source, as_function, extents_of, shape_of
from .vector_row import VectorRow, row_of

# A few microseconds of work. The cut must not depend on the threads, or the rounding would.
_SHORTEST_PIECE = 1 << 14
# Enough for any number of threads. With a fixed bound, the size may even come from data.
_MOST_PIECES = 1024


def reduce(monoid: Monoid, source: Source, shape: Sequence[lang.Index] | None = None) -> Any:
    """In an op, the monoid's result over a whole tensor, or over a function of each coordinate in `shape`.

    It runs on all threads, and gives the same bits for every thread count. Positions count in row-major order.
    """
    lang.target()  # Outside an op, this is the error to give.
    if shape is None and callable(source):
        raise FusileError("reduce needs the shape to run a function over: write reduce(monoid, function, x.shape)")
    shape = shape_of(source if shape is None else shape, "reduce")  # pyright: ignore[reportArgumentType]
    element, sizes = as_function(source, shape, "reduce"), extents_of(shape)
    reduction = Reduction(monoid, lambda position: element(lang.unravel(position, sizes)))
    size: Any = math.prod(sizes)
    if lang.upper_bound(size) <= _SHORTEST_PIECE:
        return reduction.finish(reduction.fold(row_of(size), reduction.enter))
    length = lang.opaque(max(lang.ceildiv(size, _SHORTEST_PIECE * _MOST_PIECES), 1) * _SHORTEST_PIECE)
    pieces = lang.opaque(min(lang.ceildiv(size, length), _MOST_PIECES))
    partials = [lang.scratch(dtype, [_MOST_PIECES]) for dtype in reduction.dtypes]

    def reduce_piece(row: VectorRow) -> None:
        (piece,) = row.at
        first = piece * length
        state = reduction.fold(
            replace(row, length=min(size - first, length)), lambda offset: reduction.enter(first + offset)
        )
        for memory, part in zip(partials, state, strict=True):
            memory[piece] = part

    for_each_row([pieces], length, reduce_piece, across=False)
    return reduction.finish(reduction.fold(row_of(pieces), lambda piece: [memory[piece] for memory in partials]))

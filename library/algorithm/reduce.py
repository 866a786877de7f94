"""Reducing a whole tensor, on all threads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...base.errors import FusileError
from ...frontend.lang import api as lang
from .monoid import Monoid, Reduction
from .scaffold import row_of
from .sources import Source, as_function, shape_of

# A few microseconds of work. The cut must not depend on the threads, or the rounding would.
_PIECE = 1 << 14


def reduce(monoid: Monoid, source: Source, shape: Sequence[lang.Index] | None = None) -> Any:
    """In an op, the monoid's result over a whole tensor, or over a function of each coordinate in `shape`.

    It runs on all threads, and gives the same bits for every thread count. Positions count in row-major order.
    """
    lang.target()  # Outside an op, this is the error to give.
    if shape is None and callable(source):
        raise FusileError("reduce needs the shape to run a function over: write reduce(monoid, function, x.shape)")
    sizes = shape_of(source if shape is None else shape, "reduce")  # pyright: ignore[reportArgumentType]
    element = as_function(source, sizes, "reduce")
    reduction = Reduction(monoid, lambda position: element(lang.unravel(position, sizes)))
    size: Any = math.prod(sizes)
    if lang.upper_bound(size) <= _PIECE:
        return reduction.finish(reduction.fold(row_of(size), reduction.enter))
    pieces = lang.ceildiv(size, _PIECE)
    partials = [lang.scratch(dtype, [pieces]) for dtype in reduction.dtypes]

    def reduce_piece(piece: Any) -> None:
        first = piece * _PIECE
        state = reduction.fold(row_of(min(size - first, _PIECE)), lambda offset: reduction.enter(first + offset))
        for memory, part in zip(partials, state, strict=True):
            memory[piece] = part

    for piece in lang.parallel_range(pieces):
        reduce_piece(piece)
    return reduction.finish(reduction.fold(row_of(pieces), lambda piece: [memory[piece] for memory in partials]))

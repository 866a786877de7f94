"""Running sums and their kin.

Where there are too few lines to keep the machine busy, each is cut into pieces. A first pass totals the pieces, a
second scans the totals, and a third scans each piece from the total before it. The cut depends only on the shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...base.limits import WARP_SIZE
from ...frontend.lang import api as lang
from .combiners import COMBINERS, identity_of
from .lines import Coordinate, Lines, in_tasks

# So many walks fill a machine, and a shorter piece is not worth two more passes.
_ENOUGH_ON_CPU, _SHORTEST_ON_CPU = 16, 1 << 16
_ENOUGH_ON_GPU, _SHORTEST_ON_GPU = 1 << 13, 1 << 10
_BLOCK = 64
_WARPS_PER_BLOCK = 4


@dataclass(frozen=True)
class Stretch:
    """What one walk covers: its elements, the total before them, and what becomes of the totals."""

    length: Any
    read: Callable[[Any], Any]
    before: Any
    write_each: Callable[[Any, Any], None] | None = None
    write_last: Callable[[Any], None] | None = None


@lang.op("ordering.scan")
def scan(out: lang.Output, x: lang.Input, *, axis: int, combine: str) -> None:
    lines = Lines(x.shape, axis)
    # A long float32 sum would stop growing, so running totals are kept in float64.
    total_type = DType.float64 if x.dtype.is_float else x.dtype
    nothing = identity_of(combine, total_type)
    enough, shortest = (
        (_ENOUGH_ON_GPU, _SHORTEST_ON_GPU) if lang.target().is_gpu else (_ENOUGH_ON_CPU, _SHORTEST_ON_CPU)
    )
    pieces = max(min(lines.length // shortest, enough // max(lines.count, 1)), 1)
    is_ever_cut = lang.upper_bound(pieces) > 1
    piece_length = lang.opaque(lang.ceildiv(lines.length, pieces))
    totals = lang.scratch(total_type, lines.index(lines.places, pieces - 1))  # Nothing needs the last piece's.

    def piece(index: Coordinate, before: Any, **writers: Any) -> Stretch:
        place, first = lines.place_of(index), index[axis] * piece_length
        length = min(piece_length, lines.length - first)
        return Stretch(length, lambda offset: x[lines.index(place, first + offset)], before, **writers)

    def total_piece(index: Coordinate) -> Stretch:
        def write(total: Any) -> None:
            totals[index] = total

        return piece(index, nothing, write_last=write)

    def scan_totals(index: Coordinate) -> Stretch:
        place = lines.place_of(index)

        def write(number: Any, total: Any) -> None:
            totals[lines.index(place, number)] = total

        return Stretch(pieces - 1, lambda number: totals[lines.index(place, number)], nothing, write)

    def scan_piece(index: Coordinate) -> Stretch:
        place, number = lines.place_of(index), index[axis]

        def write(offset: Any, total: Any) -> None:
            out[lines.index(place, number * piece_length + offset)] = total

        before = totals[lines.index(place, number - 1)] if is_ever_cut and number > 0 else nothing
        return piece(index, before, write_each=write)

    def walk(count: Any, stretch_at: Callable[[Coordinate], Stretch]) -> None:
        shape = lines.index(lines.places, count)
        if lines.are_side_by_side:
            lang.foreach(shape, lambda index: _walk_alone(stretch_at(index), combine))
        elif lang.target().is_gpu:
            _in_warps(shape, lambda index: _walk_in_warp(stretch_at(index), combine))
        else:
            in_tasks(shape, piece_length, lambda index: _walk_in_blocks(stretch_at(index), combine))

    if is_ever_cut and pieces > 1:
        walk(pieces - 1, total_piece)
        walk(1, scan_totals)
    walk(pieces, scan_piece)


def _walk_alone(stretch: Stretch, combine: str) -> None:
    """One element at a time. The lanes of a vector, or the threads of a warp, walk neighbouring lines."""
    total = stretch.before
    for offset in range(stretch.length):
        total = COMBINERS[combine](total, lang.cast(stretch.read(offset), total.dtype))
        if stretch.write_each:
            stretch.write_each(offset, total)
    if stretch.write_last:
        stretch.write_last(total)


def _walk_in_blocks(stretch: Stretch, combine: str) -> None:
    """Only the combining is serial. What is fused into the loads and the stores runs in vectors."""
    total = stretch.before
    block = lang.local(total.dtype, [_BLOCK])
    for first in range(0, stretch.length, _BLOCK):
        count = min(_BLOCK, stretch.length - first)
        for offset in lang.vector_range(count):
            block[offset] = stretch.read(first + offset)
        for offset in range(count):
            total = block[offset] = COMBINERS[combine](total, block[offset])
        if stretch.write_each:
            for offset in lang.vector_range(count):
                stretch.write_each(first + offset, block[offset])
    if stretch.write_last:
        stretch.write_last(total)


def _in_warps(shape: Coordinate, work: Callable[[Coordinate], None]) -> None:
    count = math.prod(shape)

    def warp() -> None:
        number = lang.block_idx.x * _WARPS_PER_BLOCK + lang.thread_idx.y
        if number < count:
            work(lang.unravel(number, shape))

    lang.launch(warp, grid_dim=lang.ceildiv(count, _WARPS_PER_BLOCK), block_dim=(WARP_SIZE, _WARPS_PER_BLOCK))


def _walk_in_warp(stretch: Stretch, combine: str) -> None:
    """Each lane takes one of 32 neighbours, and in five shuffles has combined it with those before."""
    total, lane = stretch.before, lang.thread_idx.x
    for first in range(0, stretch.length, WARP_SIZE):
        is_inside = first + lane < stretch.length
        own = lang.cast(stretch.read(first + lane), total.dtype) if is_inside else identity_of(combine, total.dtype)
        for distance in (1, 2, 4, 8, 16):
            own = lang.select(lane >= distance, COMBINERS[combine](lang.shuffle_up(own, distance), own), own)
        own = COMBINERS[combine](total, own)
        if stretch.write_each and is_inside:
            stretch.write_each(first + lane, own)
        total = lang.shuffle(own, WARP_SIZE - 1)
    if stretch.write_last and lane == 0:
        stretch.write_last(total)

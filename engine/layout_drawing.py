"""A picture of a tile: which thread holds each element, and which of their accesses meet in a bank."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..base.dtypes import DType
from ..base.errors import FusileError
from ..base.limits import WARP_SIZE
from ..ir.layout import Layout, Swizzle

_BANKS, _BANK_BYTES = 32, 4
_MOST_CELLS = 4096
_WIDTH, _HEIGHT, _MARGIN, _TITLE = 34, 18, 12, 24  # In pixels.


@dataclass(frozen=True)
class LayoutDrawing:
    """From `draw_layout`. A notebook shows it."""

    svg: str
    """The picture, as the text of a file."""
    owners: list[list[int]]
    """The thread of each vector, by row."""
    ways: int
    """How many turns the worst access takes. 1 means that there is no bank conflict."""

    def _repr_svg_(self) -> str:
        return self.svg


class _Cell(NamedTuple):
    row: int
    column: int
    thread: int
    access: tuple[int, ...]  # Those with the same one reach the banks together.
    words: range


def draw_layout(
    memory: Layout, threads: Layout, dtype: DType, *, lanes: int = 1, swizzle: Swizzle | None = None
) -> LayoutDrawing:
    """Draw a matrix in shared memory, as `.vectorize(lanes).distribute(threads, ...)` deals it out.

    Each cell is a vector. One picture has its thread, and the other its first bank, in red if it is in a conflict.
    """
    cells = list(_cells(memory, threads, DType.of(dtype), lanes, swizzle))
    in_bank = defaultdict[tuple[object, int], set[int]](set)
    for cell in cells:
        for word in cell.words:
            in_bank[cell.access, word % _BANKS].add(word)
    ways = [max(len(in_bank[cell.access, word % _BANKS]) for word in cell.words) for cell in cells]
    rows, columns = cells[-1].row + 1, cells[-1].column + 1
    owners = [[cell.thread for cell in cells[row * columns :][:columns]] for row in range(rows)]
    return LayoutDrawing(_svg(cells, ways, rows, columns), owners, max(ways))


def _cells(memory: Layout, threads: Layout, dtype: DType, lanes: int, swizzle: Swizzle | None) -> Iterator[_Cell]:
    for name, layout in (("memory", memory), ("threads", threads)):
        is_static = isinstance(layout, Layout) and all(type(x) is int and x >= 0 for pair in layout.pairs for x in pair)
        if not is_static or len(layout.modes) != 2 or layout.size == 0:
            raise FusileError(
                f"{name} must be a static Layout of two axes, as Layout.row_major((8, 4)), not {layout!r}"
            )
    (rows, columns), (down, across) = (map(int, layout.extents) for layout in (memory, threads))
    if type(lanes) is not int or lanes * dtype.itemsize not in (1, 2, 4, 8, 16) or columns % lanes:
        raise FusileError(
            f"a vector has 1, 2, 4, 8 or 16 bytes and divides a row of {columns}, unlike {lanes!r} {dtype}"
        )
    if rows * columns // lanes > _MOST_CELLS:
        raise FusileError(f"a drawing has at most {_MOST_CELLS} vectors, not {rows * columns // lanes}; draw a part")
    if not isinstance(swizzle, Swizzle | None):
        raise FusileError(f"swizzle must be a Swizzle or None, not {swizzle!r}")
    size = lanes * dtype.itemsize
    together = min(_BANKS * _BANK_BYTES // size, WARP_SIZE)  # Wide vectors go a half or a quarter of a warp at a time.
    for row, column in itertools.product(range(rows), range(columns // lanes)):
        first, *others = (int((swizzle or int)(memory(row, column * lanes + lane))) for lane in range(lanes))
        if others != [*range(first + 1, first + lanes)] or first % lanes:
            raise FusileError(f"the {lanes} elements from [{row}, {column * lanes}] are not one aligned run in memory")
        thread, start = int(threads(row % down, column % across)), first * dtype.itemsize
        words = range(start // _BANK_BYTES, (start + size - 1) // _BANK_BYTES + 1)
        yield _Cell(row, column, thread, (row // down, column // across, thread // together), words)


def _svg(cells: list[_Cell], ways: list[int], rows: int, columns: int) -> str:
    panel, worst = max(columns * _WIDTH, 200) + _MARGIN, max(ways)
    verdict = "no conflict" if worst == 1 else f"{worst}-way conflicts"
    parts = [_text(_MARGIN, 16, "Thread", "start"), _text(_MARGIN + panel, 16, f"Bank: {verdict}", "start")]
    for cell, own_ways in zip(cells, ways, strict=True):
        x, y, bank = _MARGIN + cell.column * _WIDTH, _TITLE + cell.row * _HEIGHT, cell.words[0] % _BANKS
        parts.append(_box(x, y, cell.thread, f"hsl({cell.thread * 47 % 360},65%,85%)"))
        parts.append(_box(x + panel, y, bank, "#f19c94" if own_ways > 1 else f"hsl(210,45%,{96 - bank // 2}%)"))
    width, height = _MARGIN + 2 * panel, _TITLE + rows * _HEIGHT + _MARGIN
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'{opening} font-size="11">', background, *parts, "</svg>\n"])


def _box(x: int, y: int, number: int, colour: str) -> str:
    rectangle = f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" fill="{colour}" stroke="white"/>'
    return rectangle + _text(x + _WIDTH // 2, y + 13, str(number), "middle")


def _text(x: int, y: int, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{text}</text>'

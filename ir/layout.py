"""The layout algebra: functions from coordinates to offsets, written as nested shapes and strides.

Each top-level mode is one axis. Within a nested mode the first entry varies fastest, so
`(4, (2, 3)):(2, (1, 8))` stores a 4x6 matrix as three panels that are each two columns wide.
Sizes may be symbolic for evaluation. `compose` and `complement` need them to be numbers.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..base.errors import FusileError
from .expr import Dim, ceildiv, floordiv, format_dim, mod, product

Nested: TypeAlias = "Dim | tuple[Nested, ...]"


def flatten(nested: Nested) -> list[Dim]:
    return [leaf for item in nested for leaf in flatten(item)] if isinstance(nested, tuple) else [nested]


def format_nested(nested: Nested, format_leaf: Callable[[Dim], str] = format_dim) -> str:
    if isinstance(nested, tuple):
        return f"[{', '.join(format_nested(item, format_leaf) for item in nested)}]"
    return format_leaf(nested)


def _congruent(first: Nested, second: Nested) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(map(_congruent, first, second))
    return not isinstance(first, tuple) and not isinstance(second, tuple)


@dataclass(frozen=True)
class Layout:
    """A nested shape and stride, which take a coordinate to an offset."""

    shape: Nested
    stride: Nested

    def __post_init__(self) -> None:
        if not _congruent(self.shape, self.stride):
            raise FusileError(f"a layout's shape and stride must nest alike, but they are {self}")

    def __str__(self) -> str:
        return f"{format_nested(self.shape)} : {format_nested(self.stride)}"

    @staticmethod
    def of_modes(modes: Sequence[Layout]) -> Layout:
        return Layout(tuple(mode.shape for mode in modes), tuple(mode.stride for mode in modes))

    @staticmethod
    def row_major(shape: Sequence[Dim]) -> Layout:
        return Layout(tuple(shape), tuple(product(shape[axis + 1 :]) for axis in range(len(shape))))

    @staticmethod
    def column_panels(shape: Sequence[Dim], width: int, height: int | None = None) -> Layout:
        """Each matrix as panels of `width` columns. A panel is row-major, and the last one is padded.

        With `height`, the matrix is first cut into bands of that many rows, and each band has its own panels.
        """
        *batch, rows, columns = shape
        panels, bands = ceildiv(columns, width), 1 if height is None else ceildiv(rows, height)
        panel = (rows if height is None else height) * width
        strides: Any = Layout.row_major([*batch, bands, panels * panel]).stride
        down = Layout(rows, width) if height is None else Layout((height, bands), (width, panels * panel))
        return Layout((*batch, down.shape, (width, panels)), (*strides[:-2], down.stride, (1, panel)))

    @staticmethod
    def blocked(shape: Sequence[Dim], axis: int, size: Dim) -> Layout:
        """Row-major, but for `size` neighbours along an axis, which come last: `[n, c / size, h, w, size]`."""
        count = 1 if size == shape[axis] else ceildiv(shape[axis], size)
        *strides, _ = flatten(Layout.row_major([*shape[:axis], count, *shape[axis + 1 :], size]).stride)
        modes = [Layout(*pair) for pair in zip(shape, strides, strict=True)]
        modes[axis] = Layout(size, 1) if count == 1 else Layout((size, count), (1, strides[axis]))
        return Layout.of_modes(modes)

    @property
    def modes(self) -> list[Layout]:
        if isinstance(self.shape, tuple) and isinstance(self.stride, tuple):
            return [Layout(shape, stride) for shape, stride in zip(self.shape, self.stride, strict=True)]
        return [self]

    @property
    def pairs(self) -> list[tuple[Dim, Dim]]:
        """Every `(size, stride)`, fastest first."""
        return list(zip(flatten(self.shape), flatten(self.stride), strict=True))

    @property
    def extents(self) -> tuple[Dim, ...]:
        """How many coordinates each axis has room for."""
        return tuple(mode.size for mode in self.modes)

    @property
    def size(self) -> Dim:
        return product(flatten(self.shape))

    @property
    def cosize(self) -> Dim:
        """One past the largest offset, for a layout that is not empty."""
        return sum(((size - 1) * stride for size, stride in self.pairs), start=1)

    def __call__(self, *coordinates: Dim) -> Dim:
        """The offset of one coordinate per axis, or of a single index that counts through all of them."""
        if len(coordinates) != 1:
            return sum((mode(at) for mode, at in zip(self.modes, coordinates, strict=True)), start=0)
        (index,) = coordinates
        offset: Dim = 0
        *inner, (_, last_stride) = self.pairs or [(1, 0)]
        for size, stride in inner:
            offset, index = offset + mod(index, size) * stride, floordiv(index, size)
        return offset + index * last_stride

    @property
    def digits(self) -> list[tuple[int, Dim, Dim]]:
        """`(axis, unit, size)` for each part of the coordinates that moves, in storage order with the slowest first."""
        pending = [
            (axis, product(size for size, _ in mode.pairs[:number]), size, stride)
            for axis, mode in enumerate(self.modes)
            for number, (size, stride) in enumerate(mode.pairs)
            if size != 1
        ]
        found: list[tuple[int, Dim, Dim]] = []
        while pending:
            filled = product(size for *_, size in found)
            pending.remove(digit := next((each for each in pending if each[-1] == filled), pending[-1]))
            found.insert(0, digit[:-1])
        return found

    def coalesce(self) -> Layout:
        """The same function of a single index, with as few modes as possible."""
        merged: list[tuple[Dim, Dim]] = []
        for size, stride in self.pairs:
            if merged and merged[-1][0] * merged[-1][1] == stride:
                merged[-1] = (merged[-1][0] * size, merged[-1][1])
            elif size != 1:
                merged.append((size, stride))
        return _of_pairs(merged)

    def compose(self, inner: Layout) -> Layout:
        """The layout `index -> self(inner(index))`, nested like `inner`."""
        if isinstance(inner.shape, tuple):
            if self._carries(inner):
                raise FusileError(f"cannot compose {self} with {inner}: its modes together overflow one of ours")
            return Layout.of_modes([self.compose(mode) for mode in inner.modes])
        ((count, step),) = inner._numeric_pairs()
        if step == 0 or count == 1:
            return Layout(count, 0)
        *leading, (_, last_stride) = self.coalesce()._numeric_pairs()
        pairs: list[tuple[Dim, Dim]] = []
        for size, stride in leading:
            if step % size == 0:  # Every step skips this mode whole.
                step //= size
                continue
            if (count - 1) * step < size:  # All that is left fits in this mode.
                return _of_pairs([*pairs, (count, step * stride)])
            if size % step or count % (size // step):
                raise FusileError(f"cannot compose {self} with {inner}: their sizes do not divide each other")
            pairs.append((size // step, step * stride))
            count, step = count // (size // step), 1
        return _of_pairs([*pairs, (count, step * last_stride)]).coalesce()

    def _carries(self, inner: Layout) -> bool:
        """Whether adding up `inner`'s modes can carry from one of our modes to the next, which no stride describes."""
        sizes = [size for size, _ in self.coalesce()._numeric_pairs()[:-1]]
        return any(
            sum(min((count - 1) * step, edge - math.gcd(step, edge)) for count, step in inner._numeric_pairs()) >= edge
            for edge in itertools.accumulate(sizes, operator.mul)
        )

    def complement(self, total: int) -> Layout:
        """Where to put copies of this layout so that together they fill `range(total)`."""
        pairs: list[tuple[Dim, Dim]] = []
        filled = 1
        for stride, size in sorted((stride, size) for size, stride in self._numeric_pairs() if size > 1 and stride):
            if stride % filled:
                raise FusileError(f"{self} has no complement: its modes interleave or overlap")
            pairs.append((stride // filled, filled))
            filled = stride * size
        return _of_pairs([*pairs, (ceildiv(total, filled), filled)]).coalesce()

    def divide(self, tile: Layout | Sequence[Layout]) -> Layout:
        """Cut into tiles: mode 0 runs within a tile and mode 1 over the tiles. A sequence cuts axis by axis."""
        if not isinstance(tile, Layout):
            return Layout.of_modes([mode.divide(part) for mode, part in zip(self.modes, tile, strict=True)])
        return self.compose(Layout.of_modes([tile, tile.complement(int(self.size))]))

    def product(self, copies: Layout) -> Layout:
        """Repeat: mode 0 is this layout, and mode 1 places its copies as `copies` places elements."""
        return Layout.of_modes([self, self.complement(int(self.size * copies.cosize)).compose(copies)])

    def _numeric_pairs(self) -> list[tuple[int, int]]:
        return [(int(size), int(stride)) for size, stride in self.pairs]

    def offsets(self) -> Iterator[Dim]:
        return map(self, range(int(self.size)))


def _of_pairs(pairs: Sequence[tuple[Dim, Dim]]) -> Layout:
    if len(pairs) <= 1:
        return Layout(*pairs[0]) if pairs else Layout(1, 0)
    return Layout(tuple(size for size, _ in pairs), tuple(stride for _, stride in pairs))


@dataclass(frozen=True)
class Swizzle:
    """Permutes offsets to spread a tile's rows over memory banks.

    It XORs `bits` bits of the offset, starting at bit `base`, with the bits that lie `shift` places higher.
    """

    bits: int
    base: int
    shift: int

    def __post_init__(self) -> None:
        if self.shift < self.bits:
            raise FusileError(f"a swizzle of {self.bits} bits needs a shift of at least {self.bits}")

    def __call__(self, offset: Any) -> Any:
        return offset ^ ((offset >> self.shift) & (((1 << self.bits) - 1) << self.base))

    def after(self, layout: Layout) -> Callable[..., Any]:
        return lambda *coordinates: self(layout(*coordinates))

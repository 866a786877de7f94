"""Tiles: views of a tensor by coordinate, which keep its loads and stores open to fusion.

Cutting, vectorising and distributing all divide an axis's layout in two, the place within a group and the group.
A cut picks a group, a distribution picks a place in every group, and a vector takes a whole group at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.builder import Index, Operand, Scalar
from ...ir.expr import Dim, ceildiv, floordiv, format_shape, minimum, mod, proves_le, proves_lt
from ...ir.layout import Layout, Swizzle
from . import functions
from .calls import staged
from .refs import Ref
from .state import builder


@dataclass(frozen=True)
class _Axis:
    """Which of the tensor's coordinates an axis of a tile stands for. Those from `end` on are past the edge."""

    start: Dim
    layout: Layout
    end: Dim

    def divided(self, group: int) -> tuple[_Axis, _Axis]:
        """The places within the first group, and the starts of the groups."""
        ((size, stride),) = self.layout.pairs
        end = self.end if mod(size, group) == 0 else minimum(self.end, self.start + size * stride)
        layouts = Layout(group, stride), Layout(ceildiv(size, group), group * stride)
        return _Axis(self.start, layouts[0], end), _Axis(self.start, layouts[1], end)

    def __call__(self, position: Dim) -> Dim:
        return self.start + self.layout(position)


@dataclass(frozen=True, eq=False, repr=False)
class Tile:
    """A part of a tensor, from `lang.tile`. `t[i, j]` loads and stores, unchecked; `lang.copy` minds the edges."""

    _tensor: Any
    _picked: tuple[_Axis, ...]  # The tensor's first axes, on which the tile has one position and no axis of its own.
    _axes: tuple[_Axis, ...]
    _lanes: int = 1
    _swizzle: Swizzle | None = None

    def __repr__(self) -> str:
        lanes = f" x {self._lanes} lanes" if self._lanes > 1 else ""
        return f"<Tile {self.dtype}{format_shape([axis.layout.size for axis in self._axes])}{lanes}>"

    @property
    def dtype(self) -> DType:
        """The elements' type."""
        return staged(self._tensor).dtype

    @property
    def shape(self) -> tuple[Index, ...]:
        """The sizes, with what hangs over the tensor's edge. After `vectorize`, the last one counts vectors."""
        return tuple(builder().index(axis.layout.size) for axis in self._axes)

    def tile(self, shape: Sequence[int], at: Sequence[Index]) -> Tile:
        """Cut into tiles of a static `shape`, and take the one at `at`, which counts tiles.

        With fewer sizes than axes, the first coordinates each pick one position, and those axes go.
        """
        if not isinstance(shape, tuple | list) or not all(type(size) is int and size > 0 for size in shape):
            raise FusileError(f"a tile's shape is a tuple of positive sizes known at compile time, not {shape!r}")
        if not 1 <= len(shape) <= len(self._axes):
            raise FusileError(f"{self} cannot be cut into tiles of {len(shape)} axes")
        picked, cut = len(self._axes) - len(shape), []
        for axis, size, position in zip(self._axes, (*[1] * picked, *shape), self._positions(at), strict=True):
            within, tiles = axis.divided(size)
            self._require_within(tiles, position)
            cut.append(replace(within, start=tiles(position)))
        return replace(self, _picked=(*self._picked, *cut[:picked]), _axes=tuple(cut[picked:]))

    def vectorize(self, lanes: int) -> Tile:
        """The same tile, with each `lanes` neighbours along the last axis as one element, a vector."""
        functions.lanes(lanes)
        *others, last = self._axes
        if self._lanes > 1 or last.layout.stride != 1:
            raise FusileError(
                f"{self} has no single neighbours along its last axis; vectorize once, and then distribute"
            )
        if self._swizzle is not None and lanes > 1 << self._swizzle.base:
            raise FusileError(f"{self._swizzle} keeps only {1 << self._swizzle.base} neighbours together, not {lanes}")
        return replace(self, _axes=(*others, last.divided(lanes)[1]), _lanes=lanes)

    def distribute(self, threads: Layout, thread: Index) -> Tile:
        """One thread's elements. `threads` takes a coordinate to a thread's number, and repeats all over the tile."""
        places, own = _place_in(threads, builder().expression(thread)), []
        if len(places) != len(self._axes):
            raise FusileError(
                f"{self} has {len(self._axes)} axes, but the layout of threads {threads} has {len(places)}"
            )
        for axis, count, place in zip(self._axes, threads.extents, places, strict=True):
            within, repeats = axis.divided(int(count))
            own.append(replace(repeats, start=within(place)))
        return replace(self, _axes=tuple(own))

    def contains(self, *at: Index) -> Any:
        """Whether an element is inside the tensor, and all tiles that this one was cut from. It may differ by lane."""
        into, inside = builder(), True
        for axis, coordinate in zip((*self._picked, *self._axes), self._coordinates(at), strict=True):
            # Where the edge cuts no vector, comparing whole vectors' numbers lets the lanes agree.
            unit = self._lanes if axis is self._axes[-1] and mod(axis.end, self._lanes) == 0 else 1
            inside = both(inside, into.compare("less", floordiv(coordinate, unit), floordiv(axis.end, unit)))
        return inside

    def __getitem__(self, at: Any) -> Scalar:
        if not isinstance(self._tensor, Ref):
            return staged(self._tensor)[tuple(map(builder().index, self._coordinates(at)))]
        return builder().load(self._tensor._ssa, self._address(at), flat=self._swizzle is not None)

    def __setitem__(self, at: Any, value: Operand) -> None:
        self._store(at, value)

    def __iter__(self) -> Any:
        raise FusileError("loop over the coordinates of a tile, as in `for i in range(tile.shape[0])`")

    def _store(self, at: Any, value: Operand, *, asynchronous: bool = False) -> None:
        if not isinstance(self._tensor, Ref):
            staged(self._tensor)[tuple(map(builder().index, self._coordinates(at)))] = value
            return
        flat = self._swizzle is not None
        builder().store(self._tensor._writable_ssa, self._address(at), value, flat=flat, asynchronous=asynchronous)

    def _lanes_of(self, at: Sequence[Index]) -> Tile:
        """One vector as a tile of single elements."""
        axes = [
            _Axis(x(position), Layout(1, 1), x.end) for x, position in zip(self._axes, self._positions(at), strict=True)
        ]
        return replace(self, _axes=(*axes[:-1], replace(axes[-1], layout=Layout(self._lanes, 1))), _lanes=1)

    def _positions(self, at: Any) -> list[Dim]:
        items = at if isinstance(at, tuple | list) else (at,)
        if len(items) != len(self._axes):
            raise FusileError(f"{self} takes {len(self._axes)} coordinates, not {len(items)}")
        if any(isinstance(item, slice) or item is Ellipsis for item in items):
            raise FusileError("a tile takes no slices; cut it with .tile(shape, at)")
        return [builder().expression(item) for item in items]

    def _require_within(self, axis: _Axis, position: Dim) -> None:
        count = axis.layout.size
        if proves_lt(position, 0) or (proves_lt(0, count) and proves_le(count, position)):
            raise FusileError(f"a coordinate is always outside {self}")

    def _coordinates(self, at: Any) -> list[Dim]:
        """In the tensor."""
        coordinates = [axis.start for axis in self._picked]
        for axis, position in zip(self._axes, self._positions(at), strict=True):
            self._require_within(axis, position)
            coordinates.append(axis(position))
        coordinates[-1] += builder().expression(functions.lanes(self._lanes))
        return coordinates

    def _address(self, at: Any) -> list[Dim]:
        """The coordinates, or under a swizzle the one offset."""
        if self._swizzle is None:
            return self._coordinates(at)
        into, swizzle, offset = builder(), self._swizzle, self._tensor.type.offset(self._coordinates(at))
        # Only the bits that change leave the expression, which still shows the vector's lanes and its alignment.
        low, high = (mod(floordiv(offset, 1 << (swizzle.base + x)), 1 << swizzle.bits) for x in (0, swizzle.shift))
        return [offset + (into.expression(into.index(low) ^ into.index(high)) - low) * (1 << swizzle.base)]


def both(first: Any, second: Any) -> Any:
    """Two conditions without a branch. Those that are known at compile time cost nothing."""
    if isinstance(first, bool):
        return second if first else False
    return both(second, first) if isinstance(second, bool) else first & second


def _place_in(threads: Layout, thread: Dim) -> list[Dim]:
    """The coordinate that the layout takes to this thread."""
    is_static = isinstance(threads, Layout) and all(type(x) is int and x >= 0 for pair in threads.pairs for x in pair)
    if not is_static or threads.size == 0 or sorted(map(int, threads.offsets())) != list(range(int(threads.size))):
        raise FusileError(
            f"threads are a layout that has each number from 0 up once, such as Layout.row_major((8, 4)), not {threads}"
        )
    places: list[Dim] = []
    for mode in threads.modes:
        place, unit = 0, 1
        for size, stride in mode.pairs:
            place, unit = place + mod(floordiv(thread, stride), size) * unit, unit * size
        places.append(place)
    return places


def tile(tensor: Any, shape: Sequence[int] | None = None, at: Sequence[Index] | None = None) -> Tile:
    """A tensor as a `Tile`: all of it, or as by `Tile.tile`, the one at `at` among tiles of `shape`.

    Any object with a `shape`, a `dtype` and subscripts by coordinate can stand for the tensor.
    """
    if not isinstance(tensor, Tile):
        view = staged(tensor)
        is_tensor = isinstance(getattr(view, "dtype", None), DType) and hasattr(view, "shape")
        if not is_tensor or not view.shape:
            raise FusileError(f"a tile is cut from a kernel's tensor with at least one axis, not from {tensor!r}")
        sizes = map(builder().expression, view.shape)
        tensor = Tile(tensor, (), tuple(_Axis(0, Layout(size, 1), size) for size in sizes))
    if (shape is None) != (at is None):
        raise FusileError("lang.tile takes both a shape and the tile's coordinate, or neither")
    return tensor if shape is None or at is None else tensor.tile(shape, at)


def swizzled(memory: Ref, swizzle: Swizzle) -> Tile:
    """A kernel's own memory as a tile whose offsets are permuted, so that a column lies in many banks."""
    if type(memory) is not Ref or not isinstance(swizzle, Swizzle):
        raise FusileError(
            f"swizzled takes shared, local or scratch memory and a Swizzle, not {memory!r} and {swizzle!r}"
        )
    if min(swizzle.bits, swizzle.base) < 0:
        raise FusileError(f"{swizzle} counts bits, so its numbers cannot be negative")
    if mod(memory.type.storage_size, span := 1 << (swizzle.base + swizzle.bits)) != 0:
        raise FusileError(f"{swizzle} permutes runs of {span} elements, which do not fill {memory.type}")
    return replace(tile(memory), _swizzle=swizzle)

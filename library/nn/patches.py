"""A convolution as a batch of matrix products, one for each group, which the matmul's kernels compute.

    result[position, output] = sum over k of patches[position, k] * filters[k, output]

`k` counts through the window's taps and the group's input channels. The matrix of patches is never stored.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ..linalg.product import Matrices, Product
from .convolution import Convolution

# Each block of columns copies the patches again, and shorter slices leave room in the cache for wider blocks.
LONGEST_SLICE = 256
_LONGEST_RUN = 64


class PatchProduct(Product):
    def __init__(self, conv: Convolution) -> None:
        self.conv, self.a, self.b, self.out = conv, conv.x, conv.weights, conv.out
        self.row_shape = (conv.out.shape[0], *conv.out.shape[2:])
        self.batches, self.rows = conv.groups, math.prod(self.row_shape)
        self.depth, self.columns = conv.depth, conv.outputs
        self.sum_type, self.is_packed = conv.out.dtype.accumulator, False
        # The fastest part of `k` should fill vectors. An image's three colours do not, but a row of its window may.
        self.along_channels = lang.upper_bound(conv.inputs) > min(lang.upper_bound(conv.window[-1]), 7)
        self.patch_shape = (*conv.window, conv.inputs) if self.along_channels else (conv.inputs, *conv.window)
        self.run = _longest_run(self.patch_shape[-1])

    def matrices(self, batch: Any) -> Matrices:
        return _PatchMatrices(_Patches(self, batch), _Filters(self, batch), _Result(self, batch), self.sum_type)

    def channel_and_tap(self, k: Any, further: Any = 0) -> tuple[Any, tuple[Any, ...]]:
        """What `k + further` stands for, where `further` stays within a run."""
        *slow, fast = lang.unravel(k, self.patch_shape)
        return (fast + further, (*slow,)) if self.along_channels else (slow[0], (*slow[1:], fast + further))

    def panels(self, width: Any) -> lang.Layout:
        """The filters as panels of `width` columns, in which `k` counts the rows."""
        strides: Any = lang.Layout.row_major((*self.patch_shape, width)).stride
        *of_taps, of_channels = strides[:-1] if self.along_channels else (*strides[1:-1], strides[0])
        outputs, *others = self.b.type.shape
        across = (width, lang.ceildiv(outputs, width))
        return lang.Layout((across, *others), ((1, self.depth * width), of_channels, *of_taps))


def _longest_run(length: Any) -> int:
    """How many neighbouring `k`s are copied at a time: a divisor of `length`, in whole vectors if possible."""
    if not isinstance(length, int) or length <= _LONGEST_RUN:
        return max(length, 1) if isinstance(length, int) else 1
    if length % 16 == 0:
        return math.gcd(length, _LONGEST_RUN)
    return max(run for run in lang.static_range(1, 2 * _LONGEST_RUN + 1) if length % run == 0)


@dataclass(frozen=True)
class _Matrix:
    product: PatchProduct
    group: Any

    @property
    def dtype(self) -> DType:
        return self.product.out.dtype


class _Patches(_Matrix):
    @property
    def shape(self) -> tuple[Any, Any]:
        return self.product.rows, self.product.depth

    def __getitem__(self, at: tuple[Any, Any]) -> Any:
        return self.element(lang.unravel(at[0], self.product.row_shape), at[1])

    def element(self, place: tuple[Any, ...], k: Any, further: Any = 0, wanted: Any = True) -> Any:
        conv, (channel, tap) = self.product.conv, self.product.channel_and_tap(k, further)
        return conv.under(place[0], self.group * conv.inputs + channel, place[1:], tap, wanted)


class _Filters(_Matrix):
    @property
    def shape(self) -> tuple[Any, Any]:
        return self.product.depth, self.product.columns

    def __getitem__(self, at: tuple[Any, Any]) -> Any:
        return self.product.b[self._coordinate(*at)]

    def prefetch(self, k: Any, column: Any) -> None:
        self.product.b.prefetch(*self._coordinate(k, column))

    def _coordinate(self, k: Any, column: Any) -> tuple[Any, ...]:
        channel, tap = self.product.channel_and_tap(k)
        return (self.group * self.product.columns + column, channel, *tap)


class _Result(_Matrix):
    @property
    def shape(self) -> tuple[Any, Any]:
        return self.product.rows, self.product.columns

    def __setitem__(self, at: tuple[Any, Any], value: Any) -> None:
        image, *position = lang.unravel(at[0], self.product.row_shape)
        self.product.out[(image, self.group * self.product.columns + at[1], *position)] = value


class _PatchMatrices(Matrices):
    def rows_of_a(self, top: Any, height: int, first_k: Any, depth: Any) -> list[Callable[[Any], Any]]:
        """Copy the tile's patches to where they stay in L1, so that the inner loop sees neither window nor padding."""
        patches, product = self.left, self.left.product
        run, lanes = product.run, lang.target().lanes(max(self.sum_type.itemsize, 4))
        # A run's last vector may overhang, into what the next run then overwrites.
        strip = lang.scratch(self.sum_type, [height, lang.ceildiv(LONGEST_SLICE + run + lanes, 16) * 16])
        for row in range(height):
            place = tuple(map(lang.opaque, lang.unravel(min(top + row, product.rows - 1), product.row_shape)))
            for number in range(depth // run):
                for start in lang.static_range(0, run, lanes):
                    further = start + lang.lanes(lanes)
                    element = patches.element(place, (first_k // run + number) * run, further, further < run)
                    strip[row, number * run + further] = element.astype(self.sum_type)
        return [lambda k, row=row: strip[row, k] for row in lang.static_range(height)]

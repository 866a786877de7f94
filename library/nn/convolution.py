"""A convolution's operands, and where its window falls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang

# Four cache lines of float32. Shorter blocks would cut the inner loop into short runs.
_LARGEST_BLOCK = 64


@dataclass(frozen=True)
class Convolution:
    out: lang.Ref
    x: lang.Ref
    weights: lang.Ref
    strides: Sequence[int]
    dilations: Sequence[int]
    padding: Sequence[Sequence[int]]
    groups: int

    @property
    def inputs(self) -> Any:
        """The channels that one group takes."""
        return self.weights.shape[1]

    @property
    def outputs(self) -> Any:
        """The channels that one group gives."""
        return self.weights.shape[0] // self.groups

    @property
    def window(self) -> tuple[Any, ...]:
        return self.weights.shape[2:]

    @property
    def depth(self) -> Any:
        """How many products make one element."""
        return self.inputs * math.prod(self.window)

    @property
    def sum_type(self) -> DType:
        return self.out.dtype.accumulator

    @property
    def positions(self) -> Any:
        """How many the result has, in all of its images."""
        return self.out.shape[0] * math.prod(self.out.shape[2:])

    def place(self, number: Any) -> tuple[Any, ...]:
        """The image and the coordinate of one of the `positions`."""
        return lang.unravel(number, (self.out.shape[0], *self.out.shape[2:]))

    @property
    def along_channels(self) -> bool:
        """Whether a sum takes the channels fastest. With an image's three colours, a row of the window is longer."""
        return lang.upper_bound(self.inputs) > min(lang.upper_bound(self.window[-1]), 7)

    @property
    def patch_shape(self) -> tuple[Any, ...]:
        """The channels and the taps, in the order in which `k` counts through the `depth`."""
        return (*self.window, self.inputs) if self.along_channels else (self.inputs, *self.window)

    @property
    def run(self) -> int:
        """How many neighbouring `k`s have their inputs side by side. It divides the last of `patch_shape`."""
        length = self.patch_shape[-1]
        if not isinstance(length, int) or length == 0:
            return 1
        if length % 16 == 0:
            return block_size(length, length)
        return max(run for run in lang.static_range(1, 4 * _LARGEST_BLOCK + 1) if length % run == 0)

    def channel_and_tap(self, k: Any, further: Any = 0) -> tuple[Any, tuple[Any, ...]]:
        """What `k + further` stands for, where `further` stays within a run."""
        *slow, fast = lang.unravel(k, self.patch_shape)
        return (fast + further, (*slow,)) if self.along_channels else (slow[0], (*slow[1:], fast + further))

    def panels(self, width: Any) -> lang.Layout:
        """The filters as panels of `width` columns, in which `k` counts the rows."""
        outputs, inputs, *window = self.weights.type.shape
        patch = (*window, inputs) if self.along_channels else (inputs, *window)
        strides: Any = lang.Layout.row_major((*patch, width)).stride
        *of_taps, of_channels = strides[:-1] if self.along_channels else (*strides[1:-1], strides[0])
        across = (width, lang.ceildiv(outputs, width))
        return lang.Layout((across, inputs, *window), ((1, math.prod(patch) * width), of_channels, *of_taps))

    def prefer_blocks(self, out: lang.Output, x: lang.Input) -> None:
        out.prefer_blocks(1, block_size(self.outputs, out.shape[1]))
        if self.along_channels:
            x.prefer_blocks(1, block_size(self.inputs, x.shape[1]))

    def under(self, image: Any, channel: Any, position: Sequence[Any], tap: Sequence[Any], wanted: Any = True) -> Any:
        """The input under a tap of the window at an output position. It is zero in the padding, or if not `wanted`."""
        slides = zip(position, tap, self.strides, self.dilations, self.padding, strict=True)
        at = [place * stride + step * gap - before for place, step, stride, gap, (before, _) in slides]
        for place, size, (before, after) in zip(at, self.x.shape[2:], self.padding, strict=True):
            for is_inside in (place >= 0 if before else True, place < size if after else True):
                # A load that is proved to lie outside must not be traced at all.
                wanted = False if wanted is False or is_inside is False else wanted & is_inside
        return self.x[(image, channel, *at)] if wanted else lang.cast(0, self.x.dtype)


def block_size(per_group: Any, channels: Any) -> Any:
    """How many channels to keep together: all of them, unless whole vectors divide a group."""
    return math.gcd(per_group, _LARGEST_BLOCK) if isinstance(per_group, int) and per_group % 16 == 0 else channels

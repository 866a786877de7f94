"""A convolution's operands, and where its window falls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang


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

    def under(self, image: Any, channel: Any, position: Sequence[Any], tap: Sequence[Any], wanted: Any = True) -> Any:
        """The input under a tap of the window at an output position. It is zero in the padding, or if not `wanted`."""
        slides = zip(position, tap, self.strides, self.dilations, self.padding, strict=True)
        at = [place * stride + step * gap - before for place, step, stride, gap, (before, _) in slides]
        for place, size, (before, after) in zip(at, self.x.shape[2:], self.padding, strict=True):
            wanted = wanted & (place >= 0 if before else True) & (place < size if after else True)
        return self.x[(image, channel, *at)] if wanted else lang.cast(0, self.x.dtype)

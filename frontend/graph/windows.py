"""The arguments that convolution and pooling share: a window that slides over the spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.errors import FusileError
from ...base.integers import is_integer
from ...ir.expr import Dim, ceildiv, floordiv, maximum, minimum
from ...ir.index_map import Shape
from ...ir.types import as_dim
from .primitives import require, require_sizes


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    taps: Dim
    stride: int
    dilation: int
    before: Dim
    after: Dim

    @property
    def span(self) -> Dim:
        return (self.taps - 1) * self.dilation + 1

    def source(self, position: Dim, tap: Dim) -> Dim:
        """Where a tap falls in the input, which may be in the padding."""
        return position * self.stride + tap * self.dilation - self.before

    def positions(self, size: Dim, ceil_mode: bool = False) -> Dim:
        """How many windows an axis has. With `ceil_mode` the last may overhang, but none starts past the input."""
        padded = size + self.before + self.after
        overhang = self.stride - 1 if ceil_mode else 0
        problem = "a window that spans {} does not fit an axis of size {}, with its padding"
        require(self.span, "<=", padded + overhang, problem, self.span, padded)
        count = floordiv(padded + overhang - self.span, self.stride) + 1
        return minimum(count, maximum(ceildiv(size + self.before, self.stride), 1)) if ceil_mode else count


def slides(taps: Shape, strides: Any = 1, dilations: Any = 1, padding: Any = 0) -> list[Slide]:
    """One for each spatial axis. An argument is one value for all axes, or one for each."""
    rank = len(taps)
    for count in taps:
        require(1, "<=", count, "a window needs at least one element on each axis, but has {}", count)
    pairs = [_pair(each) for each in per_axis("padding", padding, rank)]
    steps, gaps = counts_per_axis("strides", strides, rank), counts_per_axis("dilations", dilations, rank)
    return [Slide(count, step, gap, *pair) for count, step, gap, pair in zip(taps, steps, gaps, pairs, strict=True)]


def per_axis(name: str, given: Any, rank: int) -> list[Any]:
    if not _is_list(given):
        return [given] * rank
    if len(given) != rank:
        raise FusileError(f"{name} must be one value, or one for each of the {rank} spatial axes, not {given!r}")
    return list(given)


def counts_per_axis(name: str, given: Any, rank: int, least: int = 1) -> list[int]:
    counts = per_axis(name, given, rank)
    if not all(is_integer(n) and n >= least for n in counts):
        raise FusileError(f"{name} must be integers of at least {least}, not {given!r}")
    return [int(count) for count in counts]


def _pair(given: Any) -> tuple[Dim, Dim]:
    if isinstance(given, str) or (_is_list(given) and len(given) != 2):
        raise FusileError(f"an axis's padding is a size or a (before, after) pair, not {given!r}")
    sizes = [*map(as_dim, given if _is_list(given) else [given, given])]
    require_sizes(sizes)
    return sizes[0], sizes[1]


def _is_list(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim > 0
    return isinstance(given, Sequence) and not isinstance(given, str)

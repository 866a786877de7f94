"""Place a directed acyclic graph in layers, from the top down, by Sugiyama's method.

An edge that skips a layer passes through a narrow box there. All the edges from one node share those boxes, so a
mask that every layer of a model reads is one line down the side.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Generic, TypeVar

N = TypeVar("N", bound=Hashable)

_MARGIN, _GAP_ACROSS, _GAP_DOWN = 8, 18, 58
_SWEEPS, _SLACK = 8, 0.8


@dataclass(eq=False)
class Box:
    width: float = 0
    height: float = 0
    centre: float = 0
    top: float = 0
    floor: float = 0  # Where the tallest box of its layer ends.
    above: list[Box] = field(default_factory=list)
    below: list[Box] = field(default_factory=list)

    @property
    def left(self) -> float:
        return self.centre - self.width / 2


class Layers(Generic[N]):
    """`sizes` has each node's width and height, and lists it after the nodes that it depends on."""

    def __init__(self, sizes: Mapping[N, tuple[float, float]], edges: Sequence[tuple[N, N]]) -> None:
        self.boxes = {node: Box(*size) for node, size in sizes.items()}
        self._depth = _depths(list(sizes), edges)
        self._layers: list[list[Box]] = [[] for _ in range(max(self._depth.values(), default=-1) + 1)]
        for node, box in self.boxes.items():
            self._layers[self._depth[node]].append(box)
        self._trunks = {node: [box] for node, box in self.boxes.items()}
        for source, target in edges:
            self._connect(source, target)
        self._layer_of = {box: layer for layer in self._layers for box in layer}
        self._arrange()
        for trunk in self._trunks.values():
            self._straighten(trunk[1:])
        every = list(self._layer_of)
        shift = _MARGIN - min((box.left for box in every), default=0)
        for box in every:
            box.centre += shift
        self.width = max((box.left + box.width for box in every), default=0) + _MARGIN
        self.height = max((box.floor for box in every), default=0) + _MARGIN

    def route(self, source: N, target: N) -> list[Box]:
        """The boxes that an edge leaves or passes through, one in each layer above its target."""
        return self._trunks[source][: self._depth[target] - self._depth[source]]

    def _connect(self, source: N, target: N) -> None:
        trunk = self._trunks[source]
        for depth in range(self._depth[source] + len(trunk), self._depth[target]):
            trunk.append(Box())
            self._layers[depth].append(trunk[-1])
            _link(trunk[-2], trunk[-1])
        _link(self.route(source, target)[-1], self.boxes[target])

    def _arrange(self) -> None:
        top = _MARGIN
        for layer in self._layers:
            floor = top + max((box.height for box in layer), default=0)
            for box in layer:
                box.top, box.floor = top, floor
            top = floor + _GAP_DOWN
            _spread(layer, [0.0] * len(layer))
        for sweep in range(_SWEEPS):
            downwards = sweep % 2 == 0
            for layer in self._layers if downwards else reversed(self._layers):
                wish = {box: _mean(box.above if downwards else box.below, box.centre) for box in layer}
                layer.sort(key=wish.__getitem__)
                _spread(layer, [wish[box] for box in layer])
        # The order now stands. Settle each box between its neighbours, and near enough the middle for a phone.
        for layer in self._layers * _SWEEPS:
            _spread(layer, [_mean(box.above + box.below, box.centre) * _SLACK for box in layer])

    def _straighten(self, trunk: list[Box]) -> None:
        """Let an edge bend only where a box is in its way."""
        runs: list[tuple[list[Box], float, float]] = []
        for box in trunk:
            layer = self._layer_of[box]
            at = layer.index(box)
            low = layer[at - 1].left + layer[at - 1].width + _GAP_ACROSS if at else -math.inf
            high = layer[at + 1].left - _GAP_ACROSS if at + 1 < len(layer) else math.inf
            if runs and max(low, runs[-1][1]) <= min(high, runs[-1][2]):
                run, run_low, run_high = runs.pop()
                runs.append(([*run, box], max(low, run_low), min(high, run_high)))
            else:
                runs.append(([box], low, high))
        for run, low, high in runs:
            centre = min(max(_mean(run, 0), low), high)
            for box in run:
                box.centre = centre


def _depths(nodes: list[N], edges: Sequence[tuple[N, N]]) -> dict[N, int]:
    """As early as each node can be. One that has no fewer edges out than in then sinks towards its users."""
    sources: dict[N, list[N]] = {node: [] for node in nodes}
    targets: dict[N, list[N]] = {node: [] for node in nodes}
    for source, target in edges:
        sources[target].append(source)
        targets[source].append(target)
    depth: dict[N, int] = {}
    for node in nodes:
        depth[node] = max((depth[source] + 1 for source in sources[node]), default=0)
    for node in reversed(nodes):
        if targets[node] and len(targets[node]) >= len(sources[node]):
            depth[node] = min(depth[target] for target in targets[node]) - 1
    return depth


def _link(upper: Box, lower: Box) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _mean(boxes: list[Box], default: float) -> float:
    return fmean(box.centre for box in boxes) if boxes else default


def _spread(layer: list[Box], wishes: list[float]) -> None:
    """Keep the order and the gaps, and come as near to the wishes as possible. Boxes that touch move as one run."""
    offsets: list[float] = []
    end = 0.0
    for box in layer:
        offsets.append(end + box.width / 2)
        end += box.width + _GAP_ACROSS
    runs: list[list[float]] = []
    for wish, offset in zip(wishes, offsets, strict=True):
        runs.append([wish - offset])
        while len(runs) > 1 and fmean(runs[-2]) > fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    shifts = [shift for run in runs for shift in [fmean(run)] * len(run)]
    for box, offset, shift in zip(layer, offsets, shifts, strict=True):
        box.centre = offset + shift

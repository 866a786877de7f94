"""Each kernel's time against the least that its arithmetic and its memory traffic allow."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ...base.dtypes import DType
from ..artifact import Artifact, Work
from .formulas import InputShapes, value_of, values_of
from .peaks import Peaks


@dataclass(frozen=True)
class Row:
    """All the launches of one kernel. They have equal shapes, and the times and counts are for one of them."""

    work: Work
    shapes: str
    launches: int
    seconds: float
    flops: int
    bytes: int
    compute_seconds: float  # At the peaks.
    memory_seconds: float

    @property
    def is_sized_by_data(self) -> bool:
        return any("?" in formula for formula in (self.work.shapes, self.work.flops, self.work.bytes))

    @property
    def total_seconds(self) -> float:
        return self.launches * self.seconds

    @property
    def least_seconds(self) -> float:
        return max(self.compute_seconds, self.memory_seconds)


def rows_of(artifact: Artifact, inputs: InputShapes, calls: Sequence[Sequence[float]], peaks: Peaks) -> list[Row]:
    """From the seconds of each call's steps. The kernel that takes the most time comes first."""
    medians: dict[str, list[float]] = defaultdict(list)
    for step, seconds in zip(artifact.steps, zip(*calls, strict=True), strict=True):
        medians[step.name].append(statistics.median(seconds))
    counted = {work.kernel: work for work in artifact.work}
    kernels = [counted.get(name) or Work(name, "", "0", "0", "0", "float32", custom_op=name) for name in medians]
    # Between two uses of a weight, all the others pass through the caches. Other tensors were written just before.
    all_weights = sum(value_of(work.constant_bytes, inputs) * len(medians[work.kernel]) for work in kernels)

    def row(work: Work) -> Row:
        flops, size, weights = (value_of(each, inputs) for each in (work.flops, work.bytes, work.constant_bytes))
        parts = [(weights, all_weights), (size - weights, size - weights)] if size else []
        return Row(
            work,
            " @ ".join(_shape_text(shape, inputs) for shape in work.shapes.split(" @ ")),
            len(medians[work.kernel]),
            statistics.fmean(medians[work.kernel]),
            flops,
            size,
            flops and flops / peaks.flop_rate(DType[work.arithmetic]),
            sum(part / peaks.bandwidth(footprint) for part, footprint in parts if part),
        )

    return sorted(map(row, kernels), key=lambda each: -each.total_seconds)


def _shape_text(formulas: str, inputs: InputShapes) -> str:
    return "x".join("?" if size is None else str(size) for size in values_of(formulas, inputs))

"""A ring of tiles in shared memory, between a producer and its consumers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .roles import Roles


class Ring:
    """`depth` stages, each with a tile of each of the `shapes`. All threads make it, before they take their roles.

    The compiler derives and verifies the waits. With `blocks`, the rings of a cluster of that size turn together, and
    each step has a `tma_load(..., blocks=blocks)` that fills a tile of them all.
    """

    def __init__(
        self, roles: Roles, depth: int, dtype: DType, shapes: Sequence[tuple[int, int]], *, blocks: int = 1
    ) -> None:
        self._shapes = shapes
        self._memories = [lang.intrinsics.swizzled_shared(dtype, [depth, *shape]) for shape in shapes]
        self._stages = lang.intrinsics.stages(depth, roles.consumer_warps, blocks=blocks)

    def filling(self, count: Any) -> Any:
        """For the producer: `for step, stage in ring.filling(n)`, whose body starts a `tma_load` into each tile."""
        return self._stages.filling(count)

    def using(self, count: Any) -> Any:
        """The same loop for the consumers. A step's tiles have landed, and are free for another when it ends."""
        return self._stages.using(count)

    def tiles(self, stage: Any) -> list[lang.Tile]:
        """Those of a stage."""
        return [memory.tile(shape, (stage, 0, 0)) for memory, shape in zip(self._memories, self._shapes, strict=True)]

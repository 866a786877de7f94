"""How the blocks of a launch are grouped. Without a cluster shape, each block is a cluster of its own."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..base.limits import WARP_SIZE
from .core.state import ALL_LANES

Dimensions = tuple[int, int, int]


def coordinates(index: Any, shape: Dimensions) -> tuple[Any, Any, Any]:
    """Of a number, or of each in an array."""
    return index % shape[0], index // shape[0] % shape[1], index // shape[0] // shape[1]


class Geometry(NamedTuple):
    """A cluster's threads are numbered block by block, and each block is padded to whole warps."""

    grid: Dimensions
    cluster: Dimensions
    block: Dimensions

    @property
    def clusters(self) -> Dimensions:
        x, y, z = (blocks // size for blocks, size in zip(self.grid, self.cluster, strict=True))
        return x, y, z

    @property
    def padded_threads(self) -> int:
        return -(-math.prod(self.block) // WARP_SIZE) * WARP_SIZE

    def block_at(self, cluster: int, rank: int) -> tuple[int, ...]:
        places = zip(coordinates(cluster, self.clusters), self.cluster, coordinates(rank, self.cluster), strict=True)
        return tuple(outer * size + inner for outer, size, inner in places)

    def special_registers(self) -> dict[str, np.ndarray | int]:
        """For each thread of a cluster, those that are the same in all clusters."""
        rank, index = np.divmod(np.arange(math.prod(self.cluster) * self.padded_threads), self.padded_threads)
        own_bit = 1 << index % WARP_SIZE
        vectors = {
            "nctaid": self.grid,
            "ntid": self.block,
            "tid": coordinates(index, self.block),
            "nclusterid": self.clusters,
            "cluster_nctaid": self.cluster,
            "cluster_ctaid": coordinates(rank, self.cluster),
        }
        return {
            **{f"%{name}.{axis}": each[at] for name, each in vectors.items() for at, axis in enumerate("xyz")},
            "%lanemask_eq": own_bit,
            "%lanemask_lt": own_bit - 1,
            "%lanemask_le": 2 * own_bit - 1,
            "%lanemask_gt": ALL_LANES & -2 * own_bit,
            "%lanemask_ge": ALL_LANES & -own_bit,
            "%laneid": index % WARP_SIZE,
            "%warpid": index // WARP_SIZE,
            "%cluster_ctarank": rank,
            "%cluster_nctarank": math.prod(self.cluster),
        }

"""Which block computes which tiles of a result, and in what order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang

# Tiles are taken down bands of this many, so that those that run together find both factors in L2.
_BAND = 8


def place_in_bands(number: Any, batches: Any, down: Any, across: Any) -> tuple[Any, Any, Any]:
    """The batch of a tile, and its row and column among `down` by `across` tiles."""
    batch, number = map(lang.opaque, lang.unravel(number, (batches, down * across)))
    band, in_band = divmod(number, _BAND * across)
    height = lang.opaque(max(min(_BAND, down - band * _BAND), 1))
    column, row = lang.unravel(lang.opaque(in_band), (across, height))
    # The limits change nothing, but show the compiler which edges no tile can cross.
    return batch, lang.opaque(min(band * _BAND + row, down - 1)), lang.opaque(min(column, across - 1))


@dataclass(frozen=True)
class TileScheduler:
    """Persistent blocks: one for each multiprocessor, which takes tile after tile, so its ring never runs dry.

    The `blocks` of a cluster take tiles one below the other. Some may then lie past the last row.
    """

    batches: Any
    down: Any
    across: Any
    blocks: int = 1

    @property
    def grid_dim(self) -> Any:
        """For the launch."""
        return min(self._count, max(lang.target().multiprocessors // self.blocks, 1)) * self.blocks

    @property
    def turns(self) -> Any:
        """How many tiles the running block has."""
        return lang.opaque(lang.ceildiv(self._count - lang.block_idx.x // self.blocks, self._clusters))

    def place(self, turn: Any) -> tuple[Any, Any, Any]:
        """The batch of the running block's tile in one of its `turns`, and its row and column among tiles."""
        cluster, rank = divmod(lang.block_idx.x, self.blocks)
        number = lang.opaque(cluster + turn * self._clusters)
        batch, row, column = place_in_bands(number, self.batches, lang.ceildiv(self.down, self.blocks), self.across)
        return batch, row * self.blocks + rank, column

    @property
    def _count(self) -> Any:
        return self.batches * lang.ceildiv(self.down, self.blocks) * self.across

    @property
    def _clusters(self) -> Any:
        return lang.opaque(max(lang.grid_dim.x // self.blocks, 1))

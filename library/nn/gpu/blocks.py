"""The running block's share of an attention: its rows, the keys that they see, and the mask between the two."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ....base.dtypes import DType
from ....frontend.lang import api as lang
from ..sequences import Attention
from .tiling import Tiling, each, fill


@dataclass(frozen=True)
class Rows:
    """Some rows of a tensor as a matrix, from which tiles can be cut. `place` gives all but a row's last coordinate."""

    tensor: lang.Ref
    count: Any
    place: Callable[[Any], tuple[Any, ...]]

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.count, self.tensor.shape[-1]

    def __getitem__(self, at: tuple[Any, Any]) -> Any:
        return self.tensor[(*self.place(at[0]), at[1])]

    def __setitem__(self, at: tuple[Any, Any], value: Any) -> None:
        self.tensor[(*self.place(at[0]), at[1])] = value


class Block:
    """The grid's x picks the rows, its y a split of their keys, and its z the columns of the result."""

    def __init__(self, problem: Attention, tiling: Tiling) -> None:
        self.problem, self.tiling, self._heads = problem, tiling, tiling.heads(problem)
        # Later queries see more keys, so they start first.
        backwards = lang.grid_dim.x - 1 - lang.block_idx.x
        self.key_head, heads_tile, slot = map(lang.opaque, lang.unravel(backwards, tiling.blocks(problem)))
        number, first_query = problem.find(slot, tiling.queries(problem))
        self.sequence = problem.sequence(lang.opaque(number))
        self._first_query = lang.opaque(first_query)
        self._first_head = self.key_head * problem.group + heads_tile * self._heads
        queries = lang.opaque(min(self.sequence.queries - self._first_query, tiling.queries(problem)))
        self._last_query = self._first_query + queries - 1
        self.rows = lang.opaque(queries * min(self._heads, problem.group - heads_tile * self._heads))
        self.first_key, self.keys = self._keys_seen()
        self.steps = lang.ceildiv(self.keys, tiling.keys)

    def _keys_seen(self) -> tuple[Any, Any]:
        """The first, and how many. What no row sees is never read, which skips the tiles that would be masked whole."""
        first = lang.opaque(self.sequence.first_seen(self._first_query))
        count = lang.opaque(max(self.sequence.end_seen(self._last_query) - first, 0))
        if lang.upper_bound(lang.grid_dim.y) <= 1:
            return first, count
        share = lang.opaque(lang.ceildiv(count, lang.grid_dim.y * self.tiling.keys) * self.tiling.keys)
        before = lang.opaque(min(lang.block_idx.y * share, count))
        return lang.opaque(first + before), lang.opaque(max(min(share, count - before), 0))

    def _head_and_query(self, row: Any) -> tuple[Any, Any]:
        query, head = divmod(row, self._heads)
        return self._first_head + head, self._first_query + query

    def place(self, row: Any) -> tuple[Any, ...]:
        """Of a row in the queries and in the result."""
        return self.sequence.query_at(*self._head_and_query(row))

    def own_results(self, tensor: lang.Ref, *within: Any) -> lang.Tile:
        """The thread's part of the result, or of a tensor that has more axes, `within`, before its last."""
        tiling, matrix = self.tiling, Rows(tensor, self.rows, lambda row: (*self.place(row), *within))
        tile = lang.tile(matrix, (tiling.rows, tiling.columns), (0, lang.block_idx.z))
        return tiling.own_part(tile, tiling.result_lanes)

    def scale_and_mask(self, scores: lang.Tile, step: Any) -> None:
        sequence, tiling, scale = self.sequence, self.tiling, self.problem.scale()
        start, end = self.first_key + step * tiling.keys, self.first_key + self.keys

        def masked(i: Any, j: Any) -> Any:
            # What hangs over an edge reads the mask's nearest element, which takes no branch.
            row, key = min(tiling.own_row(i), self.rows - 1), min(start + tiling.own_keys(j), end - 1)
            return sequence.masked(scores[i, j] * scale, *self._head_and_query(row), key)

        fill(scores, masked)
        # Most steps lie wholly within what every row sees.
        seen_by_all = sequence.first_seen(self._last_query), min(sequence.end_seen(self._first_query), end)
        if start < seen_by_all[0] or start + tiling.keys > seen_by_all[1]:
            for i in each(tiling.own_rows):
                _, query = self._head_and_query(tiling.own_row(i))
                limits = sequence.first_seen(query), min(sequence.end_seen(query), end)
                low, high = (_small(min(max(limit - start, 0), tiling.keys)) for limit in limits)
                for j in each(scores.shape[1]):
                    key = _small(tiling.own_keys(j))
                    scores[i, j] = lang.select((key >= low) & (key < high), scores[i, j], -math.inf)


def _small(index: Any) -> lang.Scalar:
    return lang.cast(index, DType.int32)

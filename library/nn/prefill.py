"""Attention on a CPU for sequences with many queries.

A task takes some queries of all the heads that share a key head. Each pair of a query and a head is a *row*. The task
copies one block of keys and values at a time, which widens them and joins their pages, and updates a running softmax
for each *panel* of rows that can see the block. The scores' vectors run across the rows, so the keys need no
transposing, and the softmax no reduction across lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .attention_parts import Pieces, higher, no_peak, padded, plus_products, prefetch, vector_at, weight_of, zero_tile
from .lanes import transposed
from .sequences import Attention, Sequence, biased

# Each copied key serves up to this many rows. Their queries and sums stay in L2.
_ROWS = 128
_UNROLL = 4


@dataclass(frozen=True)
class _Tiles:
    lanes: int
    panel_vectors: int  # A register tile of scores is a panel wide,
    keys_at_once: int  # and this tall.
    value_vectors: int  # One of sums is this wide,
    value_rows: int  # and this tall, which divides the panel.
    keys: int  # Of a block.

    @property
    def panel(self) -> int:
        return self.panel_vectors * self.lanes

    @staticmethod
    def choose(problem: Attention) -> _Tiles:
        target = lang.target()
        lanes = target.lanes(problem.sum_type.itemsize)
        if target.vector_registers < 32:
            return _Tiles(lanes, 3, 4, 2, 6, 64)
        value_vectors = 2 if lang.upper_bound(problem.value_size) <= 2 * lanes else 4
        return _Tiles(lanes, 2, 8, value_vectors, min(16 // value_vectors, 2 * lanes), 128)


def prefill(problem: Attention, few: Any) -> None:
    """Attend for the sequences with more than `few` queries."""
    tiles = _Tiles.choose(problem)
    most = lang.maximum(padded(_ROWS, tiles.panel) // lang.maximum(problem.group, 1), 1)

    def task_count(sequence: Sequence) -> Any:
        return lang.select(sequence.queries > few, lang.ceildiv(sequence.queries, most), 0)

    pieces = Pieces(problem, task_count)
    # There are fewer heads than key heads only if there are none.
    for task in lang.parallel_range(min(problem.key_heads, problem.heads) * pieces.count):
        number, place = pieces.find(task % pieces.count)
        sequence = problem.sequence(number)
        # Under a causal mask the last queries take longest, so they go first.
        first_query = lang.opaque(max(task_count(sequence) - 1 - place, 0) * most)
        _Task(sequence, tiles, lang.opaque(task // pieces.count), first_query, most).compute()


class _Task:
    def __init__(self, sequence: Sequence, tiles: _Tiles, key_head: Any, first_query: Any, most: Any) -> None:
        problem, lanes, panel = sequence.problem, tiles.lanes, tiles.panel
        self.problem, self.sequence, self.key_head, self.first_query = problem, sequence, key_head, first_query
        self.tiles, self.lanes, self.panel, self.dtype = tiles, lanes, panel, problem.sum_type
        self.rows = lang.opaque(max(min(most, sequence.queries - first_query), 0) * problem.group)
        self.panels = lang.opaque(lang.ceildiv(self.rows, panel))
        self.has_edges = problem.causal or problem.window is not None
        is_one_head = lang.upper_bound(problem.group) <= 1
        self.rows_share_mask = not problem.mask_varies_along(2) and (is_one_head or not problem.mask_varies_along(1))
        self.value_width = padded(problem.value_size, tiles.value_vectors * lanes)
        dtype, panels, key_width = (
            self.dtype,
            lang.ceildiv(most * problem.group, panel),
            padded(problem.key_size, lanes),
        )
        self.queries = lang.scratch(dtype, [panels, key_width, panel])
        self.keys = lang.scratch(dtype, [tiles.keys + tiles.keys_at_once, key_width])
        self.values = lang.scratch(dtype, [tiles.keys, self.value_width])
        self.scores = lang.scratch(dtype, [tiles.keys + lanes + tiles.keys_at_once, panel])
        # A panel's queries, or its mask, on their way to being transposed.
        self.staged = lang.scratch(dtype, [panel, max(key_width, tiles.keys + lanes)])
        self.sums = lang.scratch(dtype, [panels * panel, self.value_width])
        self.peaks, self.totals, self.fades = (lang.scratch(dtype, [panels * panel]) for _ in range(3))
        if self.has_edges:
            self.firsts, self.ends = (lang.scratch(DType.int64, [panels * panel]) for _ in range(2))

    def compute(self) -> None:
        self._start()
        end = self._end_seen(max(self.rows - 1, 0))
        for block in range(self._first_seen(0), end, self.tiles.keys):
            self._copy_block(block, lang.opaque(min(self.tiles.keys, end - block)))
            for number in range(self.panels):
                top = number * self.panel
                first = lang.opaque(max(self._first_seen(top) - block, 0)) if self.problem.window else 0
                count = lang.opaque(min(self._end_seen(top + self.panel - 1) - block, self.tiles.keys) - first)
                if count <= 0:
                    continue
                kept, changes_any = self._stage_mask(top, block + first, count)
                if kept > 0:
                    self._score(number, first, kept)
                    if changes_any:
                        self._apply_mask(kept)
                    self._hide_unseen(top, block + first, kept)
                    self._weigh(top, kept)
                    self._add_values(top, block + first, first, kept)
        self._store()

    def _first_seen(self, row: Any) -> Any:
        return self.firsts[row] if self.problem.window else 0

    def _end_seen(self, row: Any) -> Any:
        return self.ends[row] if self.has_edges else self.sequence.keys

    def _place(self, row: Any) -> tuple[Any, Any]:
        """A row's head and query. The rows that fill up the last panel repeat the last real one."""
        query, member = divmod(lang.opaque(min(row, max(self.rows - 1, 0))), self.problem.group)
        return lang.opaque(self.key_head * self.problem.group + member), lang.opaque(self.first_query + query)

    def _vectors(self, start: Any = 0, count: int | None = None) -> list[Any]:
        numbers = range(count or self.tiles.panel_vectors)
        return [start + number * self.lanes + lang.lanes(self.lanes) for number in numbers]

    def _start(self) -> None:
        problem, sequence, lanes = self.problem, self.sequence, lang.lanes(self.lanes)
        for number in range(self.panels):
            for place in range(self.panel):
                row = number * self.panel + place
                head, query = self._place(row)
                if self.has_edges:
                    self.firsts[row], self.ends[row] = sequence.first_seen(query), sequence.end_seen(query)
                self.peaks[row], self.totals[row] = no_peak(self.dtype), 0
                for start in range(0, self.value_width, self.lanes):
                    self.sums[row, start + lanes] = 0
                for start in range(0, problem.key_size, self.lanes):
                    query_part = vector_at(problem.q, sequence.query_at(head, query), start, self.dtype)
                    self.staged[place, start + lanes] = query_part * problem.scale()

            def keep(d: Any, rows: Any, column: Any, number: Any = number) -> None:
                self.queries[number, d, rows] = column

            self._for_each_staged_column(problem.key_size, keep)

    def _for_each_staged_column(self, count: Any, visit: Callable[[Any, Any, Any], None]) -> None:
        """Visit `staged` transposed: with a column's number, a vector of rows, and the elements there."""
        lanes = lang.lanes(self.lanes)
        for top in range(0, self.panel, self.lanes):
            for left in range(0, count, self.lanes):
                columns = transposed([self.staged[top + row, left + lanes] for row in range(self.lanes)])
                for number, column in enumerate(columns):
                    visit(left + number, top + lanes, column)

    def _copy_block(self, first: Any, count: Any) -> None:
        problem, done = self.problem, lang.cast(0, DType.int64)
        while done < count:
            page, row, run = self.sequence.run_at(first + done, count - done)
            for key in range(run):
                at = self.sequence.key_at(self.key_head, page, row + key)
                for source, copy in ((problem.k, self.keys), (problem.v, self.values)):
                    for start in range(0, source.shape[-1], self.lanes):
                        copy[done + key, start + lang.lanes(self.lanes)] = vector_at(source, at, start, self.dtype)
            done += run

    def _stage_mask(self, top: Any, first_key: Any, count: Any) -> tuple[Any, Any]:
        """Copy a panel's mask as numbers to add. Tell how many keys lead up to the last that it keeps, and whether it
        changes any score."""
        if self.problem.mask is None:
            return count, False
        zero, lanes = lang.cast(0, self.dtype), lang.lanes(self.lanes)
        ends, changes = lang.splat(0, DType.int32, self.lanes), lang.splat(False, DType.bool, self.lanes)
        for place in range(1 if self.rows_share_mask else self.panel):
            head, query = self._place(top + place)
            if not self.rows_share_mask:
                next_key = first_key + self.tiles.keys
                prefetch(self.problem.mask, self.sequence.mask_at(head, query), next_key, self.tiles.keys)
            for key in lang.vector_range(count):
                self.staged[place, key] = self.sequence.masked(zero, head, query, first_key + key)
        for place in range(1 if self.rows_share_mask else self.panel):
            for start in range(0, count, self.lanes):
                bias, end = self.staged[place, start + lanes], lang.cast(start + lanes + 1, DType.int32)
                is_inside = end <= lang.cast(count, DType.int32)
                ends = max(ends, lang.select(is_inside & (bias != -math.inf), end, 0))
                changes |= is_inside & (bias != 0)
        end, changes_any = lang.reduce_lanes((ends, changes), lambda a, b: (max(a[0], b[0]), a[1] | b[1]))
        return lang.opaque(min(max(end.astype(DType.int64), 0), count)), changes_any

    def _score(self, panel: Any, first: Any, count: Any) -> None:
        """The last keys of a tile may lie beyond the block. Their scores are never read."""
        height = self.tiles.keys_at_once
        for step in range(0, count, height):
            tile = zero_tile(height, self.tiles.panel_vectors, self.dtype, self.lanes)
            for d in lang.unrolled_range(self.problem.key_size, by=_UNROLL):
                queries = [self.queries[panel, d, rows] for rows in self._vectors()]
                tile = plus_products(tile, [self.keys[first + step + key, d] for key in range(height)], queries)
            for key, scores in enumerate(tile):
                for rows, score in zip(self._vectors(), scores, strict=True):
                    self.scores[step + key, rows] = score

    def _apply_mask(self, count: Any) -> None:
        def apply(key: Any, rows: Any, bias: Any) -> None:
            score, mask = self.scores[key, rows], self.problem.mask
            is_bool = mask is not None and mask.dtype is DType.bool
            self.scores[key, rows] = lang.select(bias == 0, score, bias) if is_bool else biased(score, bias)

        if not self.rows_share_mask:
            self._for_each_staged_column(count, apply)
            return
        for key in range(count):
            for rows in self._vectors():
                apply(key, rows, lang.splat(self.staged[0, key], self.dtype, self.lanes))

    def _hide_unseen(self, top: Any, first_key: Any, count: Any) -> None:
        """Only the keys at the edges are seen by some of a panel's rows and not by others."""
        if self.problem.window is not None:
            for key in range(min(self.firsts[top + self.panel - 1] - first_key, count)):
                for rows in self._vectors():
                    is_seen = self.firsts[top + rows] <= first_key + key
                    self.scores[key, rows] = lang.select(is_seen, self.scores[key, rows], -math.inf)
        if self.has_edges:
            for key in range(max(self.ends[top] - first_key, 0), count):
                for rows in self._vectors():
                    is_seen = first_key + key < self.ends[top + rows]
                    self.scores[key, rows] = lang.select(is_seen, self.scores[key, rows], -math.inf)

    def _weigh(self, top: Any, count: Any) -> None:
        """Turn the scores into weights relative to the new peaks, and note how much the earlier sums must fade."""
        vectors = self._vectors()
        peaks = [self.peaks[top + rows] for rows in vectors]
        for key in range(count):
            peaks = [higher(self.scores[key, rows], peak) for rows, peak in zip(vectors, peaks, strict=True)]
        for rows, peak in zip(self._vectors(top), peaks, strict=True):
            self.fades[rows] = peak
        for start in range(0, self.panel, self.lanes):
            rows = start + lang.lanes(self.lanes)
            peak, total = self.fades[top + rows], lang.splat(0, self.dtype, self.lanes)
            for key in lang.unrolled_range(count, by=2):
                self.scores[key, rows] = weight = weight_of(self.scores[key, rows], peak)
                total += weight
            self.fades[top + rows] = fade = weight_of(self.peaks[top + rows], peak)
            self.peaks[top + rows], self.totals[top + rows] = peak, lang.fma(self.totals[top + rows], fade, total)

    def _add_values(self, top: Any, first_key: Any, first: Any, count: Any) -> None:
        height, width = self.tiles.value_rows, self.tiles.value_vectors
        for place in range(0, min(self.panel, self.rows - top), height):
            seen = lang.opaque(min(self._end_seen(top + place + height - 1) - first_key, count))
            for start in range(0, self.value_width, width * self.lanes):
                vectors = self._vectors(start, width)
                tile = zero_tile(height, width, self.dtype, self.lanes)
                for key in lang.unrolled_range(seen, by=_UNROLL):
                    values = [self.values[first + key, columns] for columns in vectors]
                    tile = plus_products(tile, [self.scores[key, place + row] for row in range(height)], values)
                for row, sums in zip([top + place + number for number in range(height)], tile, strict=True):
                    fade = self.fades[row]
                    for columns, added in zip(vectors, sums, strict=True):
                        self.sums[row, columns] = lang.fma(self.sums[row, columns], fade, added)

    def _store(self) -> None:
        for row in range(self.rows):
            at, total = self.sequence.query_at(*self._place(row)), self.totals[row]
            for column in lang.vector_range(self.problem.value_size):
                self.problem.out[(*at, column)] = self.problem.mean(self.sums[row, column], total)

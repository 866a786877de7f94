"""Attention on a CPU for sequences with many queries.

A task takes some queries of all the heads that share a key head. Each pair of a query and a head is a *row*. The task
copies one block of keys and values at a time, which widens them and joins their pages, and updates a running softmax
for each *panel* of rows that can see the block. The scores' vectors run across the rows, so the keys need no
transposing, and the softmax no reduction across lanes.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .attention_parts import Pieces, higher, no_peak, padded, plus_products, prefetch, vector_at, weight_of, zero_tile
from .lanes import transposed
from .sequences import Attention, Sequence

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
        row_bytes = lang.upper_bound(problem.value_size) * problem.sum_type.itemsize
        # A block's values stay in L1 beside one panel's scores.
        keys = 128 if 128 * row_bytes <= target.l1_bytes // 2 else 64
        if target.vector_registers < 32:  # With 12 sums, the operands just fit in the rest.
            return _Tiles(lanes, 3, 4, 2, 6, keys)
        value_vectors = 2 if row_bytes <= 2 * target.vector_bytes else 4
        return _Tiles(lanes, 2, 8, value_vectors, min(16 // value_vectors, 2 * lanes), keys)


class _Later(NamedTuple):
    """Where the next block starts. A head's rows are short and far apart, so the CPU does not fetch them unasked."""

    is_next_task: Any
    key_head: Any
    page: Any
    row: Any


def prefill(problem: Attention, few: Any) -> None:
    """Attend for the sequences with more than `few` queries."""
    tiles = _Tiles.choose(problem)
    most = lang.maximum(padded(_ROWS, tiles.panel) // lang.maximum(problem.group, 1), 1)
    key_heads = min(problem.key_heads, problem.heads)  # There are fewer heads than key heads only if there are none.

    def tasks_per_head(sequence: Sequence) -> Any:
        return lang.select(sequence.queries > few, lang.ceildiv(sequence.queries, most), 0)

    # A sequence's tasks are neighbours, since its heads usually are in memory.
    pieces = Pieces(problem, lambda sequence: key_heads * tasks_per_head(sequence))
    for task in lang.parallel_range(pieces.count):
        number, place = pieces.find(task)
        sequence = problem.sequence(number)
        count = lang.opaque(max(tasks_per_head(sequence), 1))
        share = lang.opaque(min(padded(lang.ceildiv(sequence.queries, count), tiles.lanes), most))
        # Under a causal mask the last queries take longest, so they go first.
        first_query = lang.opaque((count - 1 - place % count) * share)
        queries = max(min(share, sequence.queries - first_query), 0)
        _Task(sequence, tiles, lang.opaque(place // count), first_query, queries, most).compute()


class _Task:
    def __init__(
        self, sequence: Sequence, tiles: _Tiles, key_head: Any, first_query: Any, queries: Any, most: Any
    ) -> None:
        problem, lanes, panel = sequence.problem, tiles.lanes, tiles.panel
        self.problem, self.sequence, self.key_head, self.first_query = problem, sequence, key_head, first_query
        self.tiles, self.lanes, self.panel, self.dtype = tiles, lanes, panel, problem.sum_type
        self.rows = lang.opaque(queries * problem.group)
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
        self.scores = lang.scratch(dtype, [tiles.keys + tiles.keys_at_once, panel])
        # A panel's queries, or its mask, on their way to being transposed.
        self.staged = lang.scratch(dtype, [panel, max(key_width, tiles.keys + lanes)])
        self.sums = lang.scratch(dtype, [panels * panel, self.value_width])
        self.peaks, self.totals, self.fades = (lang.scratch(dtype, [panels * panel]) for _ in range(3))
        if not self.rows_share_mask:
            self.biases = lang.scratch(dtype, [tiles.keys, lanes])
        if self.has_edges:
            self.firsts, self.ends = (lang.scratch(DType.int64, [panels * panel]) for _ in range(2))

    def compute(self) -> None:
        self._start()
        end = self._end_seen(self.rows)
        for block in range(self._first_seen(0), end, self.tiles.keys):
            self._copy_block(block, lang.opaque(min(self.tiles.keys, end - block)))
            later = self._later_block(block, end)
            for number in range(self.panels):
                top = number * self.panel
                first = lang.opaque(max(self._first_seen(top) - block, 0)) if self.problem.window else 0
                count = lang.opaque(min(self._end_seen(top + self.panel - 1) - block, self.tiles.keys) - first)
                if count <= 0:
                    continue
                kept, changes_any = self._stage_mask(top, block + first, count)
                if kept > 0:
                    self._score(number, first, kept, later)
                    for place in range(0, self._height(top), self.lanes):
                        if changes_any:
                            self._apply_mask(place, kept)
                        self._hide_unseen(top, place, block + first, kept)
                        self._weigh(top, place, kept)
                    self._add_values(top, block + first, first, kept, later)
        self._store()

    def _height(self, top: Any) -> Any:
        """How many of a panel's rows are worked on: the real ones, in whole vectors."""
        return min(self.panel, padded(self.rows, self.lanes) - top)

    def _real(self, row: Any) -> Any:
        """The rows that fill up the last vector repeat the last real one."""
        return lang.opaque(min(row, max(self.rows - 1, 0)))

    def _first_seen(self, row: Any) -> Any:
        return self.firsts[self._real(row)] if self.problem.window else 0

    def _end_seen(self, row: Any) -> Any:
        return self.ends[self._real(row)] if self.has_edges else self.sequence.keys

    def _place(self, row: Any) -> tuple[Any, Any]:
        """A row's head and query."""
        query, member = divmod(self._real(row), self.problem.group)
        return lang.opaque(self.key_head * self.problem.group + member), lang.opaque(self.first_query + query)

    def _vectors(self, start: Any, count: int) -> list[Any]:
        return [start + number * self.lanes + lang.lanes(self.lanes) for number in range(count)]

    def _start(self) -> None:
        problem, sequence, lanes = self.problem, self.sequence, lang.lanes(self.lanes)
        for top in range(0, self.rows, self.lanes):
            self.peaks[top + lanes], self.totals[top + lanes] = no_peak(self.dtype), 0
            for place in range(self.lanes):
                row = top + place
                head, query = self._place(row)
                if self.has_edges:
                    self.firsts[row], self.ends[row] = sequence.first_seen(query), sequence.end_seen(query)
                for start in range(0, self.value_width, self.lanes):
                    self.sums[row, start + lanes] = 0
                for start in range(0, problem.key_size, self.lanes):
                    query_part = vector_at(problem.q, sequence.query_at(head, query), start, self.dtype)
                    self.staged[place, start + lanes] = query_part * problem.scale()
            number, place = map(lang.opaque, divmod(top, self.panel))
            for left in range(0, problem.key_size, self.lanes):
                for d, column in enumerate(self._staged_columns(0, left)):
                    self.queries[number, left + d, place + lanes] = column

    def _staged_columns(self, top: Any, left: Any) -> list[Any]:
        return transposed([self.staged[top + row, left + lang.lanes(self.lanes)] for row in range(self.lanes)])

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

    def _later_block(self, block: Any, end: Any) -> _Later:
        """After the last block, the thread's next task is likely to be this one for the next key head."""
        is_last = block + self.tiles.keys >= end
        first = lang.opaque(lang.select(is_last, self._first_seen(0), block + self.tiles.keys))
        page, row, _ = self.sequence.run_at(first, 1)
        return _Later(is_last, lang.opaque(self.key_head + lang.select(is_last, 1, 0)), page, row)

    def _stage_mask(self, top: Any, first_key: Any, count: Any) -> tuple[Any, Any]:
        """Copy a panel's mask as numbers to add. Tell how many keys lead up to the last that it keeps, and whether it
        changes any score."""
        if self.problem.mask is None:
            return count, False
        zero, lanes = lang.cast(0, self.dtype), lang.lanes(self.lanes)
        ends, changes = lang.splat(0, DType.int32, self.lanes), lang.splat(False, DType.bool, self.lanes)
        height = 1 if self.rows_share_mask else self._height(top)
        for place in range(height):
            head, query = self._place(top + place)
            if not self.rows_share_mask:
                next_key = first_key + self.tiles.keys
                prefetch(self.problem.mask, self.sequence.mask_at(head, query), next_key, self.tiles.keys)
            for key in lang.vector_range(count):
                self.staged[place, key] = self.sequence.masked(zero, head, query, first_key + key)
        for place in range(height):
            for start in range(0, count, self.lanes):
                bias, end = self.staged[place, start + lanes], lang.cast(start + lanes + 1, DType.int32)
                is_inside = end <= lang.cast(count, DType.int32)
                ends = max(ends, lang.select(is_inside & (bias != -math.inf), end, 0))
                changes |= is_inside & (bias != 0)
        end, changes_any = lang.reduce_lanes((ends, changes), lambda a, b: (max(a[0], b[0]), a[1] | b[1]))
        return lang.opaque(min(max(end.astype(DType.int64), 0), count)), changes_any

    def _score(self, number: Any, first: Any, count: Any, later: _Later) -> None:
        if (height := self._height(number * self.panel)) == self.panel:
            self._score_vectors(number, self._vectors(0, self.tiles.panel_vectors), first, count, later)
        else:
            for place in range(0, height, self.lanes):
                self._score_vectors(number, self._vectors(place, 1), first, count, None)

    def _score_vectors(self, number: Any, vectors: list[Any], first: Any, count: Any, later: _Later | None) -> None:
        """The last keys of a tile may lie beyond the block. Their scores are never read."""
        height = self.tiles.keys_at_once
        for step in range(0, count, height):
            if later is not None:  # The panels share the asking.
                for key in range(step + number, step + height, min(self.panels, height)):
                    at = self.sequence.key_at(later.key_head, later.page, later.row + key)
                    prefetch(self.problem.k, at)
                    prefetch(self.problem.v, at)
            tile = zero_tile(height, len(vectors), self.dtype, self.lanes)
            for d in lang.unrolled_range(self.problem.key_size, by=_UNROLL):
                queries = [self.queries[number, d, rows] for rows in vectors]
                tile = plus_products(tile, [self.keys[first + step + key, d] for key in range(height)], queries)
            for key, scores in enumerate(tile):
                for rows, score in zip(vectors, scores, strict=True):
                    self.scores[step + key, rows] = score

    def _apply_mask(self, place: Any, count: Any) -> None:
        rows, mask = place + lang.lanes(self.lanes), self.problem.mask
        is_bool = mask is not None and mask.dtype is DType.bool
        if not self.rows_share_mask:
            for left in range(0, count, self.lanes):
                for key, column in enumerate(self._staged_columns(place, left)):
                    self.biases[left + key, lang.lanes(self.lanes)] = column
        for key in range(count):
            bias = self.staged[0, key] if self.rows_share_mask else self.biases[key, lang.lanes(self.lanes)]
            score = self.scores[key, rows]
            self.scores[key, rows] = (
                lang.select(bias == 0, score, bias) if is_bool else self.problem.biased(score, bias)
            )

    def _hide_unseen(self, top: Any, place: Any, first_key: Any, count: Any) -> None:
        """Only the keys at the edges are seen by some of a panel's rows and not by others."""
        rows = place + lang.lanes(self.lanes)
        if self.problem.window is not None:
            for key in range(min(self.firsts[top + place + self.lanes - 1] - first_key, count)):
                is_seen = self.firsts[top + rows] <= first_key + key
                self.scores[key, rows] = lang.select(is_seen, self.scores[key, rows], -math.inf)
        if self.has_edges:
            for key in range(max(self.ends[top + place] - first_key, 0), count):
                is_seen = first_key + key < self.ends[top + rows]
                self.scores[key, rows] = lang.select(is_seen, self.scores[key, rows], -math.inf)

    def _weigh(self, top: Any, place: Any, count: Any) -> None:
        """Turn the scores into weights relative to the new peaks, and note how much the earlier sums must fade."""
        rows = place + lang.lanes(self.lanes)
        peak = other = self.peaks[top + rows]
        for key in range(lang.ceildiv(count, 2)):  # From both ends, so that neither maximum waits for the other.
            peak, other = higher(self.scores[key, rows], peak), higher(self.scores[count - 1 - key, rows], other)
        peak, total = higher(peak, other), lang.splat(0, self.dtype, self.lanes)
        for key in lang.unrolled_range(count, by=2):
            self.scores[key, rows] = weight = weight_of(self.scores[key, rows], peak)
            total += weight
        self.fades[top + rows] = fade = weight_of(self.peaks[top + rows], peak)
        self.peaks[top + rows], self.totals[top + rows] = peak, lang.fma(self.totals[top + rows], fade, total)

    def _add_values(self, top: Any, first_key: Any, first: Any, count: Any, later: _Later) -> None:
        height, width = self.tiles.value_rows, self.tiles.value_vectors
        for place in range(0, min(self.panel, self.rows - top), height):
            seen = lang.opaque(min(self._end_seen(top + place + height - 1) - first_key, count))
            for row in range(height if later.is_next_task else 0):
                head, query = self._place(top + place + row)
                prefetch(self.problem.q, self.sequence.query_at(head + self.problem.group, query))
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

"""Attention on a CPU for sequences with many queries.

A task takes some queries of all the heads that share a key head. Each pair of a query and a head is a *row*. The task
copies one block of keys and values at a time, which widens them and joins their pages, and updates a running softmax
for each *panel* of rows that can see the block. The scores' vectors run across the rows, so the keys need no
transposing, and the softmax no reduction across lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .attention_parts import Pieces, higher, no_peak, padded, plus_products, prefetch, vector_at, weight_of, zero_tile
from .lanes import transposed
from .sequences import Attention, Sequence

# Each copied key serves this many rows, or a little more. Their queries and sums stay in L2.
_ROWS = 96
# A block's keys, or its values, stay in L1 beside one panel.
_KEYS = 64
# With 3 x 4 sums of scores, or 6 x 2 of values, the operands just fit in the rest of 16 registers.
_PANEL_VECTORS, _VALUE_ROWS = 3, 6
_UNROLL = 4


def prefill(problem: Attention, few: Any) -> None:
    """Attend for the sequences with more than `few` queries."""
    tile = lang.maximum(_ROWS // lang.maximum(problem.group, 1), 1)

    def tile_count(sequence: Sequence) -> Any:
        return lang.select(sequence.queries > few, lang.ceildiv(sequence.queries, tile), 0)

    tiles = Pieces(problem, tile_count)
    # There are fewer heads than key heads only if there are none.
    for task in lang.parallel_range(min(problem.key_heads, problem.heads) * tiles.count):
        number, place = tiles.find(task % tiles.count)
        sequence = problem.sequence(number)
        # Under a causal mask the last queries take longest, so they go first.
        first_query = lang.opaque(max(tile_count(sequence) - 1 - place, 0) * tile)
        _Task(sequence, lang.opaque(task // tiles.count), first_query, tile).compute()


class _Task:
    def __init__(self, sequence: Sequence, key_head: Any, first_query: Any, tile: Any) -> None:
        problem, target = sequence.problem, lang.target()
        self.problem, self.sequence, self.key_head, self.first_query = problem, sequence, key_head, first_query
        self.rows = lang.opaque(max(min(tile, sequence.queries - first_query), 0) * problem.group)
        self.dtype = dtype = problem.sum_type
        self.lanes = lanes = target.lanes(dtype.itemsize)
        self.panel, self.keys_at_once = _PANEL_VECTORS * lanes, target.vector_registers // 4
        self.value_vectors = target.vector_registers // 8
        self.value_width = padded(problem.value_size, self.value_vectors * lanes)
        panels, key_width = lang.ceildiv(tile * problem.group, self.panel), padded(problem.key_size, lanes)
        self.queries = lang.scratch(dtype, [panels, key_width, self.panel])
        self.keys = lang.scratch(dtype, [_KEYS + self.keys_at_once, key_width])
        self.values = lang.scratch(dtype, [_KEYS, self.value_width])
        self.scores = lang.scratch(dtype, [_KEYS + self.keys_at_once, self.panel])
        # A panel's queries, or its mask, on their way to being transposed.
        self.staged = lang.scratch(dtype, [self.panel, max(key_width, _KEYS + lanes)])
        self.sums = lang.scratch(dtype, [panels * self.panel, self.value_width])
        self.peaks, self.totals, self.fades = (lang.scratch(dtype, [panels * self.panel]) for _ in range(3))
        self.firsts, self.ends = (lang.scratch(DType.int64, [panels * self.panel]) for _ in range(2))

    def compute(self) -> None:
        self._start()
        start, end = self.firsts[0], self.ends[max(self.rows - 1, 0)]
        for block in range(start, end, _KEYS):
            self._copy_block(block, min(_KEYS, end - block))
            for number in range(lang.ceildiv(self.rows, self.panel)):
                top = number * self.panel
                first = lang.opaque(max(self.firsts[top] - block, 0))
                count = lang.opaque(min(self.ends[top + self.panel - 1] - block, _KEYS) - first)
                if count <= 0:
                    continue
                keeps_any, changes_any = self._stage_mask(top, block + first, count)
                if keeps_any:
                    self._score(number, first, count)
                    if changes_any:
                        self._for_each_staged_column(count, self._add_to_scores)
                    self._hide_unseen(top, block + first, count)
                    self._weigh(top, count)
                    self._add_values(top, block + first, first, count)
        self._store()

    def _place(self, row: Any) -> tuple[Any, Any]:
        """A row's head and query. The rows that fill up the last panel repeat the last real one."""
        query, member = divmod(lang.opaque(min(row, max(self.rows - 1, 0))), self.problem.group)
        return lang.opaque(self.key_head * self.problem.group + member), lang.opaque(self.first_query + query)

    def _vectors(self, start: Any, count: int = _PANEL_VECTORS) -> list[Any]:
        return [start + number * self.lanes + lang.lanes(self.lanes) for number in range(count)]

    def _start(self) -> None:
        problem, sequence = self.problem, self.sequence
        for number in range(lang.ceildiv(self.rows, self.panel)):
            for place in range(self.panel):
                row = number * self.panel + place
                head, query = self._place(row)
                self.firsts[row], self.ends[row] = sequence.first_seen(query), sequence.end_seen(query)
                self.peaks[row], self.totals[row] = no_peak(self.dtype), 0
                for column in lang.vector_range(self.value_width):
                    self.sums[row, column] = 0
                for start in range(0, problem.key_size, self.lanes):
                    query_part = vector_at(problem.q, sequence.query_at(head, query), start, self.dtype)
                    self.staged[place, start + lang.lanes(self.lanes)] = query_part * problem.scale()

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
        """Copy a panel's mask as numbers to add. Tell whether it keeps any score, and whether it changes any."""
        if self.problem.mask is None:
            return True, False
        zero, lanes = lang.cast(0, self.dtype), lang.lanes(self.lanes)
        keeps = changes = lang.splat(False, DType.bool, self.lanes)
        for place in range(self.panel):
            head, query = self._place(top + place)
            prefetch(self.problem.mask, (self.sequence.number, head, query), first_key + _KEYS, _KEYS)
            for key in lang.vector_range(count):
                self.staged[place, key] = self.sequence.masked(zero, head, query, first_key + key)
            self.staged[place, count + lanes] = self.staged[place, 0]  # Fill the last vector with nothing new.
        for place in range(self.panel):
            for start in range(0, count, self.lanes):
                bias = self.staged[place, start + lanes]
                keeps, changes = keeps | (bias != -math.inf), changes | (bias != 0)
        return lang.reduce_lanes((keeps, changes), lambda a, b: (a[0] | b[0], a[1] | b[1]))

    def _score(self, panel: Any, first: Any, count: Any) -> None:
        """The last keys of a tile may lie beyond the block. Their scores are never read."""
        for step in range(0, count, self.keys_at_once):
            tile = zero_tile(self.keys_at_once, _PANEL_VECTORS, self.dtype, self.lanes)
            for d in lang.unrolled_range(self.problem.key_size, by=_UNROLL):
                queries = [self.queries[panel, d, rows] for rows in self._vectors(0)]
                keys = [self.keys[first + step + key, d] for key in range(self.keys_at_once)]
                tile = plus_products(tile, keys, queries)
            for key, scores in enumerate(tile):
                for rows, score in zip(self._vectors(0), scores, strict=True):
                    self.scores[step + key, rows] = score

    def _add_to_scores(self, key: Any, rows: Any, bias: Any) -> None:
        """A score that the mask drops may be NaN."""
        self.scores[key, rows] = lang.select(bias == -math.inf, bias, self.scores[key, rows] + bias)

    def _hide_unseen(self, top: Any, first_key: Any, count: Any) -> None:
        """Only the keys at the edges are seen by some of a panel's rows and not by others."""
        problem = self.problem
        if problem.window is not None:
            for key in range(min(self.firsts[top + self.panel - 1] - first_key, count)):
                for rows in self._vectors(0):
                    is_seen = self.firsts[top + rows] <= first_key + key
                    self.scores[key, rows] = lang.select(is_seen, self.scores[key, rows], -math.inf)
        if problem.window is not None or problem.causal:
            for key in range(max(self.ends[top] - first_key, 0), count):
                for rows in self._vectors(0):
                    is_seen = first_key + key < self.ends[top + rows]
                    self.scores[key, rows] = lang.select(is_seen, self.scores[key, rows], -math.inf)

    def _weigh(self, top: Any, count: Any) -> None:
        """Turn the scores into weights relative to the new peaks, and note how much the earlier sums must fade."""
        vectors = self._vectors(0)
        peaks = [self.peaks[top + rows] for rows in vectors]
        for key in range(count):
            peaks = [higher(self.scores[key, rows], peak) for rows, peak in zip(vectors, peaks, strict=True)]
        for rows, peak in zip(self._vectors(top), peaks, strict=True):
            self.fades[rows] = weight_of(self.peaks[rows], peak)
            self.peaks[rows] = peak
        for start in range(0, self.panel, self.lanes):
            rows = start + lang.lanes(self.lanes)
            peak, total = self.peaks[top + rows], lang.splat(0, self.dtype, self.lanes)
            for key in lang.unrolled_range(count, by=2):
                self.scores[key, rows] = weight = weight_of(self.scores[key, rows], peak)
                total += weight
            self.totals[top + rows] = lang.fma(self.totals[top + rows], self.fades[top + rows], total)

    def _add_values(self, top: Any, first_key: Any, first: Any, count: Any) -> None:
        for place in range(0, min(self.panel, self.rows - top), _VALUE_ROWS):
            seen = lang.opaque(min(self.ends[top + place + _VALUE_ROWS - 1] - first_key, count))
            for start in range(0, self.value_width, self.value_vectors * self.lanes):
                vectors = self._vectors(start, self.value_vectors)
                tile = zero_tile(_VALUE_ROWS, self.value_vectors, self.dtype, self.lanes)
                for key in lang.unrolled_range(seen, by=_UNROLL):
                    values = [self.values[first + key, columns] for columns in vectors]
                    weights = [self.scores[key, place + row] for row in range(_VALUE_ROWS)]
                    tile = plus_products(tile, weights, values)
                for row, sums in zip([top + place + number for number in range(_VALUE_ROWS)], tile, strict=True):
                    fade = self.fades[row]
                    for columns, added in zip(vectors, sums, strict=True):
                        self.sums[row, columns] = lang.fma(self.sums[row, columns], fade, added)

    def _store(self) -> None:
        for row in range(self.rows):
            at, total = self.sequence.query_at(*self._place(row)), self.totals[row]
            share = 1 / total
            for column in lang.vector_range(self.problem.value_size):
                self.problem.out[(*at, column)] = lang.select(total == 0, 0, self.sums[row, column] * share)

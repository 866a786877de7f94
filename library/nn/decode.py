"""Attention on a CPU for sequences with few queries, where the time goes to reading the keys and values.

A task takes one query, one key head and one *part* of the keys, which it reads in place, once for all the heads that
share them. The parts' results are then merged. A sequence's own length decides its parts, so neither the threads nor
the rest of the batch can change its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from .attention_parts import (
    CACHE_LINE,
    Pieces,
    higher,
    no_peak,
    padded,
    plus_products,
    prefetch,
    vector_at,
    weight_of,
    zero_tile,
)
from .lanes import sum_each
from .sequences import Attention, Sequence

_LONGEST_PART = 256
_UNIT = 16  # Parts are multiples of this, so they seldom end inside a vector or a page.
_MOST_HEADS_AT_ONCE = 4
# Merging fewer rows than this is done sooner than another thread could be told about them.
_ROWS_PER_MERGE = 512
# A model's weights push its cache out to memory. Keys are asked for this far ahead, or else a page ahead.
_KEYS_AHEAD = 16


def decode(problem: Attention, few: Any) -> None:
    """Attend for the sequences with at most `few` queries."""
    parts = Pieces(problem, lambda sequence: _query_count(sequence, few) * _part_count(_span(sequence)))
    most_parts = min(problem.batch * few, problem.tokens) * _part_count(problem.most_keys)
    results = _Results(problem, most_parts)
    if parts.count > most_parts:  # The offsets overlap, which has been reported.
        return
    for task in lang.parallel_range(parts.count * problem.key_heads):
        part, key_head = lang.opaque(task % parts.count), lang.opaque(task // parts.count)
        number, place = parts.find(part)
        sequence = problem.sequence(number)
        count = lang.opaque(_part_count(_span(sequence)))
        query, size = lang.opaque(place // count), lang.opaque(padded(lang.ceildiv(_span(sequence), count), _UNIT))
        first = lang.opaque(sequence.first_seen(query) + place % count * size)
        keys = lang.opaque(min(max(sequence.end_seen(query) - first, 0), size))
        _Task(sequence, results, part, key_head, query, first, keys).compute()
    merges = min(problem.batch, lang.ceildiv(parts.count * problem.heads, _ROWS_PER_MERGE))
    for merge in lang.parallel_range(merges):
        for number in range(merge, problem.batch, merges):
            sequence = problem.sequence(number)
            count = lang.opaque(_part_count(_span(sequence)))
            for query in range(_query_count(sequence, few)):
                for head in range(problem.heads):
                    results.merge(parts.starts[number] + query * count, count, head, sequence.query_at(head, query))


def _query_count(sequence: Sequence, few: Any) -> Any:
    return lang.select(sequence.queries <= few, sequence.queries, 0)


def _span(sequence: Sequence) -> Any:
    """How many keys the queries see between them."""
    return lang.opaque(max(sequence.keys - sequence.first_seen(0), 0))


def _part_count(keys: Any) -> Any:
    """Once there is enough to share it is even, so that two threads finish together."""
    return min(keys // (2 * _UNIT) + 1, max(padded(lang.ceildiv(keys, _LONGEST_PART), 2), 1))


class _Results:
    """For each part and head: the highest score, the total weight relative to it, and the weighted sum of values."""

    def __init__(self, problem: Attention, parts: Any) -> None:
        self.problem, self.dtype = problem, problem.sum_type
        self.lanes = lang.target().lanes(self.dtype.itemsize)
        self.width = padded(problem.value_size, self.lanes)
        # The two numbers follow the sums, so that they share no cache line with another task's.
        self.rows = lang.scratch(self.dtype, [problem.heads, parts, self.width + CACHE_LINE // self.dtype.itemsize])
        self.peak, self.total = self.width, self.width + 1

    def merge(self, first: Any, count: Any, head: Any, at: tuple[Any, ...]) -> None:
        rows, peak, total = self.rows, lang.cast(no_peak(self.dtype), self.dtype), lang.cast(0, self.dtype)
        for part in range(first, first + count):
            peak = higher(rows[head, part, self.peak], peak)
        for part in range(first, first + count):
            rows[head, part, self.peak] = fade = weight_of(rows[head, part, self.peak], peak)
            total = lang.fma(rows[head, part, self.total], fade, total)
        for column in lang.vector_range(self.problem.value_size):
            merged = lang.cast(0, self.dtype)
            for part in range(first, first + count):
                merged = lang.fma(rows[head, part, column], rows[head, part, self.peak], merged)
            self.problem.out[(*at, column)] = self.problem.mean(merged, total)


class _Task:
    def __init__(
        self, sequence: Sequence, results: _Results, part: Any, key_head: Any, query: Any, first: Any, keys: Any
    ) -> None:
        self.sequence, self.results, self.part, self.key_head, self.query = sequence, results, part, key_head, query
        self.problem, self.first, self.keys = sequence.problem, first, keys
        self.dtype, self.lanes, group = results.dtype, results.lanes, sequence.problem.group
        self.heads = (
            math.ceil(group / math.ceil(group / _MOST_HEADS_AT_ONCE)) if isinstance(group, int) and group else 2
        )
        # Each head takes a register for its own operand, and one more is for the shared one.
        self.sums_per_head = (lang.target().vector_registers - 1) // self.heads - 1
        self.queries = lang.scratch(self.dtype, [self.heads, padded(self.problem.key_size, self.lanes)])
        self.scores = lang.scratch(self.dtype, [self.heads, _LONGEST_PART + _UNIT])

    def compute(self) -> None:
        group = self.problem.group
        for start in range(0, group, self.heads):
            # Where the group runs out, its last head is repeated.
            heads = [self.key_head * group + min(start + row, group - 1) for row in range(self.heads)]
            self._load_queries(heads)
            self._for_each_run(self._score_run, None)
            for row in range(self.heads):
                self._weigh(row, self.key_head * group + min(start + row, group - 1))
            self._add_values(heads)

    def _for_each_run(self, visit: Callable[..., Any], state: Any) -> Any:
        """Carry a state through each run of the part's keys that lie together."""
        done = lang.cast(0, DType.int64)
        while done < self.keys:
            page, row, run = self.sequence.run_at(self.first + done, self.keys - done)
            state = visit(state, lang.opaque(done), page, row, run)
            done += run
        return state

    def _load_queries(self, heads: list[Any]) -> None:
        for start in range(0, self.problem.key_size, self.lanes):
            for row, head in enumerate(heads):
                query = vector_at(self.problem.q, self.sequence.query_at(head, self.query), start, self.dtype)
                self.queries[row, start + lang.lanes(self.lanes)] = query * self.problem.scale()

    def _score_run(self, _: None, done: Any, page: Any, row: Any, run: Any) -> None:
        problem, count = self.problem, min(4 if self.sums_per_head >= 4 else 2, self.lanes)
        later_page, later_row = page, row + _KEYS_AHEAD
        if problem.pages is not None:
            later_page, later_row = self.sequence.page_of(self.first + min(done + run, self.keys - 1))
        for step in range(0, run - count + 1, count):
            for key in lang.static_range(count):
                prefetch(problem.v, self.sequence.key_at(self.key_head, page, row + step + key))
                prefetch(problem.k, self.sequence.key_at(self.key_head, later_page, later_row + step + key))
            for head, sums in enumerate(self._products(page, row + step, count)):
                self.scores[head, done + step + lang.lanes(count)] = sum_each(sums)
        for step in range(run - run % count, run):
            for head, (sums,) in enumerate(self._products(page, row + step, 1)):
                self.scores[head, done + step] = lang.reduce_lanes(sums, lambda a, b: a + b)

    def _products(self, page: Any, row: Any, count: int) -> list[list[Any]]:
        """For each head and each of `count` keys, a vector whose lanes add up to the score."""
        places = [self.sequence.key_at(self.key_head, page, row + key) for key in range(count)]
        tile = zero_tile(count, self.heads, self.dtype, self.lanes)
        for start in lang.unrolled_range(0, self.problem.key_size, self.lanes, by=min(count, 2)):
            queries = [self.queries[head, start + lang.lanes(self.lanes)] for head in range(self.heads)]
            tile = plus_products(tile, [vector_at(self.problem.k, at, start, self.dtype) for at in places], queries)
        return [[sums[head] for sums in tile] for head in range(self.heads)]

    def _weigh(self, row: Any, head: Any) -> None:
        lanes, scores, results = lang.lanes(self.lanes), self.scores, self.results
        if self.problem.mask is not None:
            for key in lang.vector_range(self.keys):
                scores[row, key] = self.sequence.masked(scores[row, key], head, self.query, self.first + key)
        scores[row, self.keys + lanes] = -math.inf
        peaks, totals = lang.splat(no_peak(self.dtype), self.dtype, self.lanes), lang.splat(0, self.dtype, self.lanes)
        for start in range(0, self.keys, self.lanes):
            peaks = higher(scores[row, start + lanes], peaks)
        peak = lang.reduce_lanes(peaks, higher)
        for start in range(0, self.keys, self.lanes):
            scores[row, start + lanes] = weights = weight_of(scores[row, start + lanes], peak)
            totals += weights
        results.rows[head, self.part, results.peak] = peak
        results.rows[head, self.part, results.total] = lang.reduce_lanes(totals, lambda a, b: a + b)

    def _add_values(self, heads: list[Any]) -> None:
        problem, vectors = self.problem, self.results.width // self.lanes
        count = max(
            n for n in range(1, self.sums_per_head + 1) if n == 1 or (isinstance(vectors, int) and vectors % n == 0)
        )
        for first in range(0, vectors, count):
            starts = [(first + number) * self.lanes for number in range(count)]

            def add_run(tile: Any, done: Any, page: Any, row: Any, run: Any, starts: Any = starts) -> Any:
                for key in range(run):
                    at = self.sequence.key_at(self.key_head, page, row + key)
                    weights = [self.scores[head, done + key] for head in range(self.heads)]
                    tile = plus_products(tile, [vector_at(problem.v, at, each, self.dtype) for each in starts], weights)
                return tile

            tile = self._for_each_run(add_run, zero_tile(count, self.heads, self.dtype, self.lanes))
            for start, sums in zip(starts, tile, strict=True):
                for head, total in zip(heads, sums, strict=True):
                    self.results.rows[head, self.part, start + lang.lanes(self.lanes)] = total

"""How attention's kernels reach one sequence's queries, keys, values and mask, however those are stored.

Offsets, lengths and pages come from data. They are checked and clamped here, so a kernel that stays within a
sequence's `queries` and `keys` makes no stray access.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ...ir.graph import AttentionOp


@dataclass(frozen=True, eq=False)
class Attention:
    """The operands of a `graph.attention`, whose docstring gives their shapes."""

    out: lang.Ref
    q: lang.Ref
    k: lang.Ref
    v: lang.Ref
    causal: bool
    window: int | None
    given_scale: float | None
    fill: float = -math.inf
    guard: str | None = None
    rounds: bool = False
    mask: lang.Ref | None = None
    offsets: lang.Ref | None = None
    key_offsets: lang.Ref | None = None
    lengths: lang.Ref | None = None
    pages: lang.Ref | None = None
    layer: lang.Ref | None = None

    @property
    def batch(self) -> Any:
        return self.q.shape[0] if self.offsets is None else self.offsets.shape[0] - 1

    @property
    def heads(self) -> Any:
        return self.q.shape[1]

    @property
    def key_heads(self) -> Any:
        return self.k.shape[1 if self.layer is None else 2]

    @property
    def group(self) -> Any:
        """How many neighbouring query heads share a key head."""
        return self.heads // lang.maximum(self.key_heads, 1)

    @property
    def key_size(self) -> Any:
        return self.k.shape[-1]

    @property
    def value_size(self) -> Any:
        return self.v.shape[-1]

    @property
    def page_size(self) -> Any:
        """Keys lie at a constant stride up to each multiple of this position."""
        return self.k.shape[-2 if self.key_offsets is None else 0]

    @property
    def tokens(self) -> Any:
        """The queries of all sequences together, for one head."""
        return self.q.shape[0] * (self.q.shape[2] if self.offsets is None else 1)

    @property
    def most_queries(self) -> Any:
        """No sequence has more. Like `most_keys`, it follows from the shapes, so it can size a grid or scratch."""
        return self.q.shape[2 if self.offsets is None else 0]

    @property
    def most_keys(self) -> Any:
        return self.page_size * (1 if self.pages is None else self.pages.shape[1])

    @property
    def sum_type(self) -> DType:
        return self.out.dtype.accumulator

    def scale(self) -> Any:
        if self.given_scale is not None:
            return self.given_scale
        if isinstance(self.key_size, int):
            return max(self.key_size, 1) ** -0.5
        return 1 / lang.sqrt(lang.cast(max(self.key_size, 1), self.sum_type))

    def mean(self, weighted: Any, total: Any) -> Any:
        """An element of the result, from the sum of its weighted values and the total of the weights."""
        if self.guard == "none":
            gives_zeros = self.most_keys == 0
        else:
            gives_zeros = ~(total > 0) if self.guard == "nan" else total == 0
        return lang.select(gives_zeros, 0, weighted * (1 / total))

    def biased(self, score: Any, bias: Any) -> Any:
        """A score that the mask drops may be NaN."""
        total = score + bias
        if self.rounds and self.mask is not None:
            rounded = total.astype(self.mask.dtype).astype(score.dtype)
            total = lang.select(abs(bias) < AttentionOp.LARGE_BIAS, total, rounded)
        return lang.select(bias == -math.inf, bias, total)

    def mask_varies_along(self, axis: int) -> bool:
        return self.mask is not None and lang.upper_bound(self.mask.shape[axis]) > 1

    def sequence(self, number: Any) -> Sequence:
        """Sequence `number`, which is below `batch`."""
        first_query, queries = 0, self.most_queries
        if self.offsets is not None:
            first_query, queries = _between(self.offsets, "offsets", number, queries)
        first_key, keys = 0, self.most_keys
        if self.key_offsets is not None:
            first_key, keys = _between(self.key_offsets, "key_offsets", number, keys)
        elif self.lengths is not None:
            length = self.lengths[number].astype(DType.int64)
            fits = (length >= 0) & (length <= keys)
            lang.require(fits, "a sequence cannot have {} keys, where there is room for {}", length, keys)
            keys = lang.opaque(lang.select(fits, length, 0))
        layer: tuple[Any, ...] = ()
        if self.layer is not None:
            layer = (lang.opaque(self.layer[()].astype(DType.int64)),)
            keys = _unless_outside(keys, layer[0], self.k.shape[0], "layer")
        if self.offsets is not None and self.key_offsets is None:
            # A bad page gives way to page 0, which must exist.
            keys = _unless_outside(keys, number if self.pages is None else 0, self.k.shape[-4], "page")
        elif self.pages is not None:
            keys = _unless_outside(keys, 0, self.k.shape[-4], "page")
        # This changes no value, but tells the compiler that a tile past a short tensor's end is never read.
        keys = lang.opaque(min(keys, self.most_keys))
        return Sequence(self, number, first_query, queries, first_key, keys, layer)

    def slots(self, tile: int = 1) -> Any:
        """Enough tiles of queries to cover every sequence, from the shapes alone."""
        if self.offsets is None:
            return self.batch * lang.ceildiv(self.most_queries, tile)
        return self.most_queries // tile + self.batch if tile > 1 else lang.maximum(self.most_queries, self.batch)

    def find(self, slot: Any, tile: int = 1) -> tuple[Any, Any]:
        """The sequence that owns a slot below `slots(tile)`, and the first of the slot's queries.

        That query may be past the sequence's last, and then the slot is idle.
        """
        if self.offsets is None:
            number, place = lang.unravel(slot, (self.batch, lang.ceildiv(self.most_queries, tile)))
            return number, place * tile
        # The search may never come to a sequence whose offsets are bad, so each slot also checks one in turn.
        self.sequence(min(slot, self.batch - 1))
        # Each sequence's slots start one later than its offset says, which leaves room for its last, partial tile.
        offsets, spare = self.offsets, int(tile > 1)
        low, high = lang.cast(0, DType.int64), lang.cast(self.batch, DType.int64)
        start, end, in_order = lang.cast(0, DType.int64), lang.cast(self.most_queries, DType.int64), True
        while high - low > 1:
            middle = (low + high) >> 1
            offset = offsets[middle].astype(DType.int64)
            in_order &= (start <= offset) & (offset <= end)  # Or else two sequences might write the same rows.
            if offset // tile + middle * spare <= slot:
                low, start = middle, offset
            else:
                high, end = middle, offset
        first = max(slot - start // tile - low * spare, 0) * tile
        return lang.opaque(low), lang.opaque(max(lang.select(in_order, first, self.most_queries), 0))


@dataclass(frozen=True, eq=False)
class Sequence:
    """Queries and keys count from the sequence's first. A column may be a vector."""

    problem: Attention
    number: Any
    first_query: Any
    queries: Any
    first_key: Any
    keys: Any
    layer: tuple[Any, ...]

    def query_at(self, head: Any, query: Any) -> tuple[Any, ...]:
        """The coordinate of a row of `q` and of `out`, without the column."""
        return (self.number, head, query) if self.problem.offsets is None else (self.first_query + query, head)

    def page_of(self, key: Any) -> tuple[Any, Any]:
        """The page that holds a key, and the key's row there."""
        problem = self.problem
        if problem.pages is None:
            return self.number, self.first_key + key
        size, count = lang.maximum(problem.page_size, 1), problem.k.shape[-4]
        page = problem.pages[self.number, key // size].astype(DType.int64)
        return lang.opaque(lang.select(_exists(page, count, "page"), page, 0)), key % size

    def run_at(self, key: Any, most: Any) -> tuple[Any, Any, Any]:
        """`page_of(key)`, and how many of the next `most` keys lie in that page."""
        page, row = self.page_of(key)
        row = lang.opaque(row)
        return page, row, lang.opaque(most if self.problem.pages is None else min(most, self.problem.page_size - row))

    def key_at(self, key_head: Any, page: Any, row: Any) -> tuple[Any, ...]:
        """The coordinate of a row of `k` and of `v`, without the column."""
        return (*self.layer, page, key_head, row) if self.problem.key_offsets is None else (row, key_head)

    def first_seen(self, query: Any) -> Any:
        """The first key that the window lets a query see. It never falls from one query to the next."""
        window = self.problem.window
        return 0 if window is None else max(self.keys - self.queries + query - window + 1, 0)

    def end_seen(self, query: Any) -> Any:
        """The key after the last that a query sees. It never falls either, and is at most `keys`."""
        ahead = 1 if self.problem.causal else self.problem.window
        return self.keys if ahead is None else min(max(self.keys - self.queries + query + ahead, 0), self.keys)

    def masked(self, score: Any, head: Any, query: Any, key: Any) -> Any:
        """A scaled score under the `mask` operand, if there is one."""
        mask = self.problem.mask
        if mask is None:
            return score
        element = mask[(*self.mask_at(head, query), key)]
        if mask.dtype is DType.bool:
            return lang.select(element, score, self.problem.fill)
        return self.problem.biased(score, element.astype(score.dtype))

    def mask_at(self, head: Any, query: Any) -> tuple[Any, ...]:
        """The coordinate of a row of `mask`, without the key."""
        varies = self.problem.mask_varies_along
        return self.number, head if varies(1) else 0, query if varies(2) else 0


def _between(offsets: lang.Ref, name: str, number: Any, tokens: Any) -> tuple[Any, Any]:
    """The start and the length of a sequence among packed tokens."""
    start, end = offsets[number].astype(DType.int64), offsets[number + 1].astype(DType.int64)
    starts_well = (start >= 0) & ((start == 0) | (number > 0))
    ends_well = (start <= end) & (end <= tokens) & ((end == tokens) | (number + 2 < offsets.shape[0]))
    message = f"{name} must rise from 0 to the number of tokens, {{}}, but it has {{}}"
    lang.require(starts_well & ends_well, message, tokens, lang.select(starts_well, end, start))
    first = lang.opaque(min(max(start, 0), tokens))
    return first, lang.opaque(min(max(end, first), tokens) - first)


def _exists(index: Any, count: Any, noun: str) -> Any:
    exists = (index >= 0) & (index < count)
    lang.require(exists, f"there is no {noun} {{}} among the keys' {{}}", index, count)
    return exists


def _unless_outside(keys: Any, index: Any, count: Any, noun: str) -> Any:
    """A sequence's length, or 0 if the memory that would hold its keys is not there."""
    exists = (index >= 0) & (index < count)
    lang.require(exists | (keys == 0), f"there is no {noun} {{}} among the keys' {{}}", index, count)
    return lang.opaque(lang.select(exists, keys, 0))

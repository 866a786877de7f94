"""Checking a step's offsets, lengths and pages, and finding each new token's place in the cache.

A GPU reports an error only at the end of the call. So after one, every place is -1, and the layers write nothing.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...base import kv_cache as problems
from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ..ordering.search import count_while


@lang.op("kv_cache.slots")
def cache_slots(
    slots: lang.Output,
    totals: lang.Output,
    pool: lang.Input,
    offsets: lang.Input,
    lengths: lang.Input,
    pages: list[lang.Input],
) -> None:
    page_count, page_size = pool.shape
    table = pages[0] if len(pages) else None
    step = _Step(slots.shape[0], page_count, page_size, offsets, lengths, table, lang.scratch(DType.int32, [1]))
    lang.foreach(step.failed, lambda _: 0)
    lang.foreach(offsets.shape, lambda index: step.note(step.check_offset(index[0])))
    lang.foreach(totals, lambda index: step.positions(index[0])[1] if step.note(step.check_length(index[0])) else 0)
    if table is not None:
        uses = lang.scratch(DType.int32, [page_count])
        lang.foreach(uses, lambda _: 0)
        lang.foreach(table.shape, lambda index: step.note(step.count_page(index[0], index[1], uses)))
        lang.foreach(table.shape, lambda index: step.note(step.check_unshared(index[0], index[1], uses)))
    for token in lang.parallel_range(step.tokens):
        page, slot = -1, -1
        if step.failed[0] == 0:
            page, slot = step.place_of(token)
        slots[token, 0], slots[token, 1] = page, slot


@dataclass(frozen=True)
class _Step:
    """Each check gives whether it holds, and is safe to make even if an earlier one has failed."""

    tokens: Any
    page_count: Any
    page_size: Any
    offsets: lang.Ref
    lengths: lang.Ref
    table: lang.Ref | None
    failed: lang.Ref

    def note(self, holds: Any) -> Any:
        if not holds:
            lang.atomic_or(self.failed, 0, 1)
        return holds

    def offset(self, sequence: Any) -> Any:
        return self.offsets[sequence].astype(DType.int64)

    def positions(self, sequence: Any) -> tuple[Any, Any]:
        """Where the sequence's new tokens start and end. Neither overflows."""
        start = min(self.lengths[sequence].astype(DType.int64), 2**62)
        return start, start + min(max(self.offset(sequence + 1) - self.offset(sequence), 0), self.tokens)

    def check_offset(self, number: Any) -> Any:
        offset = self.offset(number)
        return (
            lang.require(number > 0 or offset == 0, problems.FIRST_OFFSET, offset)
            and lang.require(self.offset(max(number - 1, 0)) <= offset, problems.FALLING_OFFSET, number)
            and lang.require(
                number < self.lengths.size or offset == self.tokens, problems.LAST_OFFSET, offset, self.tokens
            )
        )

    def check_length(self, sequence: Any) -> Any:
        start, end = self.positions(sequence)
        room = self.page_size if self.table is None else self.page_size * self.table.shape[1]
        return (
            lang.require(start >= 0, problems.NEGATIVE_LENGTH, start)
            and lang.require(end <= room, problems.FULL if self.table is None else problems.TOO_FEW_PAGES, end, room)
            and (self.table is not None or end == 0 or self.check_page(sequence))
        )

    def check_page(self, page: Any) -> Any:
        return lang.require(0 <= page < self.page_count, problems.NO_SUCH_PAGE, page, self.page_count)

    def page(self, sequence: Any, number: Any) -> Any:
        return sequence if self.table is None else self.table[sequence, number].astype(DType.int64)

    def count_page(self, sequence: Any, number: Any, uses: lang.Ref) -> Any:
        page, holds = self.page(sequence, number), True
        if number * self.page_size < self.positions(sequence)[1]:
            holds = self.check_page(page)
            if holds:
                lang.atomic_add(uses, page, 1)
        return holds

    def check_unshared(self, sequence: Any, number: Any, uses: lang.Ref) -> Any:
        page, (start, end) = self.page(sequence, number), self.positions(sequence)
        is_written = max(start, number * self.page_size) < min(end, (number + 1) * self.page_size)
        is_shared = is_written and 0 <= page < self.page_count and uses[page] > 1
        return lang.require(not is_shared, problems.SHARED_PAGE, page)

    def place_of(self, token: Any) -> tuple[Any, Any]:
        sequence = count_while(self.lengths.size, lambda number: self.offset(number + 1) <= token)
        position = self.lengths[sequence] + token - self.offset(sequence)
        return self.page(sequence, position // self.page_size), position % self.page_size

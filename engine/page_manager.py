"""Handing out the pages of a key-value cache to sequences that come and go."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..base.arrays import Array
from ..base.errors import FusileError
from ..base.integers import is_integer


class Step(NamedTuple):
    """The int32 arrays that `ops.cached_attention` takes for one call, and the position of each new token."""

    offsets: Array
    lengths: Array
    pages: Array
    positions: Array


@dataclass
class _Sequence:
    length: int = 0
    pages: list[int] = field(default_factory=list)


class PageManager:
    """Keeps track of which pages of a cache hold which sequence. It never touches the cache itself.

    A sequence is known by any hashable name, and can have at most `max_length` tokens. A call that raises a
    `FusileError` changes nothing. Use one manager from one thread at a time.
    """

    def __init__(self, page_count: int, page_size: int, *, max_length: int | None = None) -> None:
        page_count, self._page_size = _count(page_count, "page_count"), _count(page_size, "page_size", least=1)
        self._max_length = 2**31 - 1 if max_length is None else _count(max_length, "max_length")
        # With a longest length, the table keeps one shape, as a captured call needs.
        self._least_width = 0 if max_length is None else min(self._pages_for(self._max_length), page_count)
        self._free = list(reversed(range(page_count)))
        self._sequences: dict[Hashable, _Sequence] = {}

    def __repr__(self) -> str:
        return f"<PageManager: {len(self._sequences)} sequences, {self.free_pages} free pages of {self._page_size}>"

    @property
    def free_pages(self) -> int:
        """How many pages no sequence has."""
        return len(self._free)

    @property
    def lengths(self) -> dict[Hashable, int]:
        """How many tokens each sequence has, in the order in which they joined."""
        return {name: sequence.length for name, sequence in self._sequences.items()}

    def add(self, name: Hashable) -> None:
        """Let a new, empty sequence join."""
        if self._has(name):
            raise FusileError(f"there already is a sequence {name!r}")
        self._sequences[name] = _Sequence()

    def remove(self, name: Hashable) -> None:
        """Let a sequence leave, and free its pages."""
        self.truncate(name, 0)
        del self._sequences[name]

    def truncate(self, name: Hashable, length: int) -> None:
        """Roll a sequence back to its first `length` tokens, and free the pages that it no longer needs."""
        sequence, length = self._find(name), _count(length, "the length")
        if length > sequence.length:
            raise FusileError(f"cannot truncate sequence {name!r} to {length} tokens, since it has {sequence.length}")
        sequence.length = length
        while len(sequence.pages) > self._pages_for(length):
            self._free.append(sequence.pages.pop())

    def step(self, counts: Mapping[Any, int]) -> Step:
        """Make room for so many new tokens of each named sequence. Those form the batch, in this order."""
        if not isinstance(counts, Mapping):
            raise FusileError(f"a step takes a dict from sequences to their numbers of new tokens, not {counts!r}")
        batch = [self._find(name) for name in counts]
        added = [_count(count, "a number of new tokens") for count in counts.values()]
        starts = [sequence.length for sequence in batch]
        ends = [start + count for start, count in zip(starts, added, strict=True)]
        for name, end in zip(counts, ends, strict=True):
            if end > self._max_length:
                raise FusileError(
                    f"sequence {name!r} would have {end} tokens, but the context length is {self._max_length}"
                )
        widths = [self._pages_for(end) for end in ends]
        if (needed := sum(widths) - sum(len(sequence.pages) for sequence in batch)) > self.free_pages:
            raise FusileError(
                f"the cache is full: the step needs {needed} more page{'s' * (needed > 1)} of {self._page_size} "
                f"tokens, but {self.free_pages} {'is' if self.free_pages == 1 else 'are'} free; "
                "remove or truncate a sequence"
            )

        pages = np.full((len(batch), max([self._least_width, *widths])), -1, np.int32)
        for row, (sequence, end, width) in enumerate(zip(batch, ends, widths, strict=True)):
            sequence.length = end
            sequence.pages += [self._free.pop() for _ in range(width - len(sequence.pages))]
            pages[row, :width] = sequence.pages
        return Step(
            offsets=np.array([0, *itertools.accumulate(added)], np.int32),
            lengths=np.array(starts, np.int32),
            pages=pages,
            positions=np.fromiter(itertools.chain.from_iterable(map(range, starts, ends)), np.int32),
        )

    def _pages_for(self, length: int) -> int:
        return -(-length // self._page_size)

    def _has(self, name: Hashable) -> bool:
        try:
            return name in self._sequences
        except TypeError:
            raise FusileError(f"a sequence's name must be hashable, which a {type(name).__name__} is not") from None

    def _find(self, name: Hashable) -> _Sequence:
        if not self._has(name):
            raise FusileError(f"there is no sequence {name!r}; it was never added, or has been removed")
        return self._sequences[name]


def _count(value: Any, name: str, least: int = 0) -> int:
    if not is_integer(value) or not least <= int(value) < 2**31:
        raise FusileError(f"{name} must be an integer from {least} to {2**31 - 1}, not {value!r}")
    return int(value)

"""Adding keys and values to a cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from ...base import kv_cache as problems
from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError
from .. import graph, scalar_numpy
from ..locations import describe


def _require(op: graph.GraphOp, holds: object, problem: str, *shown: object) -> None:
    if not holds:
        raise FusileError(f"{describe(op)}: {problem.format(*shown)}")


def cache_slots(op: graph.CacheSlotsOp, operands: Sequence[Array], tokens: int) -> tuple[Array, Array]:
    (page_count, page_size), offsets, lengths = operands[0].shape, operands[1].tolist(), operands[2].tolist()
    pages = np.arange(len(lengths))[:, None] if op.pages is None else operands[3]
    room = pages.shape[1] * page_size
    _require(op, offsets[0] == 0, problems.FIRST_OFFSET, offsets[0])
    used, slots = Counter[int](), list[tuple[int, int]]()
    for number, (start, end) in enumerate(pairwise(offsets)):
        _require(op, start <= end, problems.FALLING_OFFSET, number + 1)
    _require(op, offsets[-1] == tokens, problems.LAST_OFFSET, offsets[-1], tokens)
    for (start, end), length, table in zip(pairwise(offsets), lengths, pages.tolist(), strict=True):
        total = length + end - start
        _require(op, length >= 0, problems.NEGATIVE_LENGTH, length)
        _require(op, total <= room, problems.FULL if op.pages is None else problems.TOO_FEW_PAGES, total, room)
        used.update(table[: -(-total // max(page_size, 1))])
        slots += [(table[position // page_size], position % page_size) for position in range(length, total)]
    for page in used:
        _require(op, 0 <= page < page_count, problems.NO_SUCH_PAGE, page, page_count)
    for page, _ in slots:
        _require(op, used[page] == 1, problems.SHARED_PAGE, page)
    return np.array(slots, np.int64).reshape(tokens, 2), (lengths + np.diff(offsets)).astype(np.int64)


def cache_append(op: graph.CacheAppendOp, operands: Sequence[Array]) -> None:
    keys, values, cache, layer, slots = operands
    _require(op, 0 <= layer < len(cache), problems.NO_SUCH_LAYER, layer, len(cache))
    inside = ((slots >= 0) & (slots < (cache.shape[2], cache.shape[4]))).all(axis=1)
    page, slot = slots[inside].T
    for part, new in zip(cache[int(layer)], (keys, values), strict=True):
        part[page, :, slot] = scalar_numpy.cast(new[inside], DType.of(cache.dtype))

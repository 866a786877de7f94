"""Flash attention for 16-bit floats on sm_90a.

A block has 128 queries of one head. Its producer brings them once, and then tile after tile of keys and values. Each of
two consumers has 64 of the queries, and while one works on its softmax, the other has the tensor cores.
"""

from __future__ import annotations

import math
from typing import Any

from ....base.dtypes import DType
from ....base.limits import WARP_SIZE
from ....frontend.lang import api as lang
from ...structured import EpilogueWriter, Ring, Roles
from ..sequences import Attention
from . import tensor_cores
from .online_softmax import OnlineSoftmax
from .tiling import Tiling, each, fill, padded

_ROLES = Roles(consumers=2)
_CONSUMER_QUERIES, _QUERIES, _KEYS = 64, 128, 128
_PANEL = 64
_LARGEST_HEAD = 128  # The scores, the weights and the result then take 160 registers.


def can_attend(problem: Attention) -> Any:
    """A bool where the sizes are known well enough, and otherwise a run-time value."""
    extras = problem.mask, problem.offsets, problem.key_offsets, problem.lengths, problem.pages, problem.layer
    is_plain = all(extra is None for extra in extras) and tensor_cores.can_multiply(problem)
    fits = all(isinstance(size, int) and size <= _LARGEST_HEAD for size in (problem.key_size, problem.value_size))
    if not lang.intrinsics.has_wgmma() or not is_plain or not fits:
        return False
    tests = [*map(lang.intrinsics.suits_tma, (problem.q, problem.k, problem.v))]
    tests.append(problem.most_queries > _CONSUMER_QUERIES)
    return False if any(test is False for test in tests) else all(tests)


def attend(problem: Attention) -> None:
    blocks = problem.heads * problem.slots(_QUERIES)
    lang.launch(_attend_block, problem, grid_dim=blocks, block_dim=_ROLES.threads)


class _Block:
    """Its queries, and the tiles of keys that they see."""

    def __init__(self, problem: Attention) -> None:
        tiles = lang.ceildiv(problem.most_queries, _QUERIES)
        # A head's blocks run together, and share its keys in L2. Later queries see more keys, so they start first.
        backwards = lang.grid_dim.x - 1 - lang.block_idx.x
        self.batch, self.head, self.tile = map(
            lang.opaque, lang.unravel(backwards, (problem.batch, problem.heads, tiles))
        )
        self.key_head = lang.opaque(self.head // max(problem.group, 1))
        self.sequence = sequence = problem.sequence(self.batch)
        self.first_step = lang.opaque(sequence.first_seen(self.tile * _QUERIES) // _KEYS)
        end = sequence.end_seen(self.tile * _QUERIES + _QUERIES - 1)
        self.steps = lang.opaque(max(lang.ceildiv(end, _KEYS) - self.first_step, 0))

    def hide_unseen(self, scores: lang.Tile, step: Any, first_query: Any) -> None:
        """Most steps lie wholly within what each of a consumer's queries sees."""
        sequence, start = self.sequence, (self.first_step + step) * _KEYS
        last_query = first_query + _CONSUMER_QUERIES - 1
        if start < sequence.first_seen(last_query) or start + _KEYS > sequence.end_seen(first_query):
            warp, lane = divmod(lang.thread_idx.x, WARP_SIZE)
            for i in each(2):
                query = first_query + warp % 4 * 16 + i * 8 + lane // 4
                limits = sequence.first_seen(query), sequence.end_seen(query)
                low, high = (lang.cast(min(max(x - start, 0), _KEYS) - lane % 4 * 2, DType.int32) for x in limits)
                for j in each(scores.shape[1]):
                    key = lang.cast(j * 8 + lang.lanes(2), DType.int32)
                    scores[i, j] = lang.select((key >= low) & (key < high), scores[i, j], -math.inf)


def _attend_block(problem: Attention) -> None:
    hopper, dtype, block = lang.intrinsics, problem.q.dtype, _Block(problem)
    depth, columns = (padded(size, _PANEL, _LARGEST_HEAD) for size in (problem.key_size, problem.value_size))
    queries, (landed,) = hopper.swizzled_shared(dtype, [_QUERIES, depth]), hopper.barriers(1, arrivals=1)
    shapes = [(_KEYS, depth), (_KEYS, columns)]
    ring = Ring(_ROLES, 2 if depth + columns > 2 * _PANEL else 4, dtype, shapes)
    writer = EpilogueWriter(_ROLES, problem.out.dtype)

    def produce() -> None:
        landed.arrive(bytes=_QUERIES * depth * dtype.itemsize)
        hopper.tma_load(
            queries, lang.tile(problem.q, (_QUERIES, depth), (block.batch, block.head, block.tile, 0)), landed
        )
        for step, stage in ring.filling(block.steps):
            at = block.batch, block.key_head, block.first_step + step, 0
            for tile, tensor, shape in zip(ring.tiles(stage), (problem.k, problem.v), shapes, strict=True):
                hopper.tma_load(tile, lang.tile(tensor, shape, at))

    def consume(number: Any) -> None:
        tiling = Tiling(4, 16, across=4, keys=_KEYS, depth=depth, columns=columns, score_lanes=2, result_lanes=2)
        softmax, own_tile = OnlineSoftmax(tiling, DType.float32), block.tile * _ROLES.consumers + number
        landed.wait(0)
        for step, stage in ring.using(block.steps):
            keys, values = ring.tiles(stage)
            scores, weights = hopper.warpgroup_matrix(DType.float32, _KEYS), hopper.warpgroup_matrix(dtype, _KEYS)
            hopper.wgmma(
                scores, queries.tile((_CONSUMER_QUERIES, depth), (number, 0)), keys, adds=False, transposed_b=True
            )
            hopper.wait_for_wgmma(scores)
            fill(scores, lambda i, j, scores=scores: scores[i, j] * problem.scale())
            block.hide_unseen(scores, step, own_tile * _CONSUMER_QUERIES)
            softmax.turn_into_weights(scores)
            lang.copy(weights, scores)
            hopper.wgmma(softmax.sums, weights, values)
            hopper.wait_for_wgmma(softmax.sums)
        softmax.finish()
        result = lang.tile(problem.out, (_CONSUMER_QUERIES, columns), (block.batch, block.head, own_tile, 0))
        writer.write(result, softmax.means(problem))

    _ROLES.run(produce, consume)

"""Flash attention on a GPU: the choice of kernel, and the loop that all of them run.

A block keeps a tile of queries, and walks along their keys one tile at a time. Each tile of scores lives in registers,
just long enough to become weights and to be multiplied by the values.

                 . . K . .   .
                             .
      . . .      . . . . .   V      . . .
      Q Q Q      . . S . .   .      O O O      S = Q K',  O += softmax(S) V
      . . .      . . . . .   .      . . .
"""

from __future__ import annotations

from typing import Any

from ....frontend.lang import api as lang
from ..sequences import Attention
from . import register_tiles, tensor_cores
from .blocks import Block
from .online_softmax import OnlineSoftmax
from .split_keys import Partials, split_count
from .staging import Stage
from .tiling import Tiling

# Up to this many rows of one sequence share a key head, the time goes to reading keys, and not to multiplying.
_FEW_ROWS = 16


def attend_on_gpu(problem: Attention) -> None:
    products = tensor_cores if tensor_cores.can_multiply(problem) else register_tiles
    few_queries = max(_FEW_ROWS // max(problem.group, 1), 1) if isinstance(problem.group, int) else 1
    # Only the GPU knows how packed queries are shared out, so their average decides.
    most_queries = few_queries * (1 if problem.offsets is None else problem.batch)
    if problem.most_queries > most_queries:
        _launch(problem, products, products.tiling_for_many(problem))
        return
    tiling = products.tiling_for_few(problem)
    splits = split_count(problem, tiling)
    if lang.upper_bound(splits) <= 1:
        _launch(problem, products, tiling)
    else:
        partials = Partials(problem, most_queries, splits)
        _launch(problem, products, tiling, partials)
        partials.combine()


def _launch(problem: Attention, products: Any, tiling: Tiling, partials: Partials | None = None) -> None:
    splits = 1 if partials is None else partials.splits
    grid = (tiling.block_count(problem), splits, lang.ceildiv(problem.value_size, tiling.columns))
    lang.launch(_attend_block, problem, products, tiling, partials, grid_dim=grid, block_dim=tiling.threads)


def _attend_block(problem: Attention, products: Any, tiling: Tiling, partials: Partials | None) -> None:
    """`products` is the module that multiplies: `tensor_cores` or `register_tiles`."""
    block = Block(problem, tiling)
    if block.rows <= 0:
        return
    stage, softmax = Stage(block, products.shared_tile), OnlineSoftmax(tiling, problem.sum_type)
    warp = products.Warp(stage, tiling, problem.sum_type)
    # A mask that rounds the scores has such conversions in the loop already.
    rounded_to = problem.v.dtype if problem.rounds and products is tensor_cores else None
    stage.start()
    # The values arrive while the keys are in use, and the next keys while the values are.
    for step in range(block.steps):
        stage.wait()
        stage.fetch_values(step)
        scores = tiling.scores(problem.sum_type)
        for part in range(stage.parts):
            stage.turn_to_part(step, part)
            warp.add_scores(scores)
        stage.wait()
        stage.fetch_keys(step + 1)
        block.scale_and_mask(scores, step)
        softmax.turn_into_weights(scores, rounded_to)
        warp.add_values(softmax.sums, scores)
    softmax.finish()
    if partials is None:
        lang.copy(block.own_results(problem.out), softmax.means(problem))
    else:
        partials.store(block, softmax)

"""The matmul of a mixture of experts: each group of rows times its own matrix.

Each group is an ordinary product, whose tasks or blocks are counted first. Then one parallel loop or one launch runs
those of all groups, so a large group is spread over the machine, and an empty group's matrix is never read.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from . import gpu, one_row
from .blocked import Blocks
from .offsets import checked_offsets, part_with
from .operands import pack_if_possible
from .product import Matrices, Matrix, Product
from .staging import Tiling
from .tiles import Tiles


@lang.op("linalg.grouped_matmul")
def grouped_matmul(out: lang.Output, a: lang.Input, b: lang.Input, offsets: lang.Input) -> None:
    """The kernel behind `ops.grouped_matmul`."""
    if lang.target().is_gpu:
        multiply_groups_on_gpu(Groups(out, a, b, offsets, is_packed=False))
        return
    tiles = Tiles.choose(lang.target(), out.dtype.accumulator.itemsize, *map(lang.upper_bound, b.shape[1:]))
    _on_cpu(Groups(out, a, b, offsets, is_packed=pack_if_possible(b, tiles)), tiles)


def _on_cpu(groups: Groups, tiles: Tiles) -> None:
    def task_count(group: Group) -> Any:
        return one_row.strip_count(group, tiles) if group.rows == 1 else Blocks(group, tiles).count

    work = groups.share_out(task_count)
    for task in lang.parallel_range(work.total):
        group, first = work.find(task)
        if group.rows == 1:
            one_row.multiply_strip(group, tiles, group.matrices(0), lang.opaque(task - first))
        else:
            Blocks(group, tiles).compute(lang.opaque(task - first))


def multiply_groups_on_gpu(groups: Groups) -> None:
    rows, count = groups.a.shape[0], groups.b.shape[0]
    used = lang.maximum(lang.minimum(count, rows), 1)
    typical = Group(groups, 0, 0, lang.ceildiv(rows, used))
    typical.batches = used

    def launch(multiply: Callable[..., None], tiling: Tiling) -> None:
        def multiply_groups() -> None:
            if lang.block_idx.x < work.total:
                group, first = work.find(lang.block_idx.x)
                multiply(group, tiling, first)

        work = groups.share_out(tiling.block_count)
        # The host does not know the groups. Each that has rows may end in a tile that is not full.
        most = (rows // tiling.rows + lang.minimum(count, rows)) * lang.ceildiv(typical.columns, tiling.columns)
        lang.launch(multiply_groups, grid_dim=most, block_dim=tiling.threads)

    gpu.with_best_tiling(typical, launch)


@dataclass(frozen=True, eq=False)
class Groups:
    out: lang.Ref
    a: lang.Ref
    b: Any
    offsets: lang.Ref
    is_packed: bool

    def matrix(self, number: Any) -> Any:
        return Matrix(self.b, (number,), self.b.shape[1:2])

    def share_out(self, task_count: Callable[[Group], Any]) -> _Work:
        starts, count = checked_offsets(self.offsets, self.a.shape[0]), self.b.shape[0]
        work = _Work(self, starts, lang.scratch(DType.int64, [count + 1]))
        work.first_tasks[0] = total = lang.cast(0, DType.int64)
        for number in range(count):
            total += task_count(work.group(number))
            work.first_tasks[number + 1] = total
        return work


@dataclass(frozen=True, eq=False)
class _Work:
    """For each group, where its rows and its tasks start."""

    groups: Groups
    starts: lang.Ref
    first_tasks: lang.Ref

    @property
    def total(self) -> Any:
        return self.first_tasks[self.first_tasks.size - 1]

    def group(self, number: Any) -> Group:
        start = self.starts[number]
        return Group(self.groups, number, lang.opaque(start), lang.opaque(self.starts[number + 1] - start))

    def find(self, task: Any) -> tuple[Group, Any]:
        """The group that has a task, and that group's first task."""
        number = part_with(task, self.first_tasks)
        return self.group(number), lang.opaque(self.first_tasks[number])


class Group(Product):
    def __init__(self, groups: Groups, number: Any, first_row: Any, rows: Any) -> None:
        super().__init__(groups.out, groups.a, groups.b, groups.is_packed)
        self.right, self.first_row, self.batches, self.rows = groups.matrix(number), first_row, 1, rows

    def matrices(self, batch: Any) -> Matrices:
        a, out = (_Rows(tensor, (), (self.rows,), self.first_row) for tensor in (self.a, self.out))
        return Matrices(a, self.right, out, self.sum_type)


@dataclass(frozen=True)
class _Rows(Matrix):
    first: Any

    def _coordinate(self, row: Any, column: Any) -> tuple[Any, ...]:
        return self.first + row, column

"""Copies between tiles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.errors import FusileError
from ...ir import kernel
from ...ir.builder import Index, Scalar
from ...ir.layout import Layout
from .functions import unravel
from .gpu import running_grid
from .refs import Ref
from .state import builder
from .tiles import Tile, both, tile
from .warps import thread_builder

_MOST_UNROLLED = 128


def copy(destination: Tile | Ref, source: Tile | Ref, threads: Layout | None = None) -> None:
    """Copy between tiles of one shape. What is past the source's edge reads as zero, and past the other's is left out.

    With `threads`, a layout of all the block's threads, each copies its part as `Tile.distribute` deals them out.
    """
    _Copy.of(destination, source, threads, asynchronous=False).run()


def copy_async(destination: Tile | Ref, source: Tile | Ref, threads: Layout | None = None) -> None:
    """Like `lang.copy` into shared memory, but it may go on until it has been committed and waited for.

    It is `cp.async` for each aligned vector of 4, 8 or 16 bytes that comes straight from a tensor.
    """
    thread_builder("intrinsics.copy_async")
    if not lies_in(tile(destination), kernel.SharedOp):
        raise FusileError(f"an asynchronous copy goes into shared memory, not into {destination!r}; use lang.copy")
    _Copy.of(destination, source, threads, asynchronous=True).run()


def commit_copies() -> None:
    """Make one group of this thread's asynchronous copies since the last commit."""
    thread_builder("intrinsics.commit_copies").insert(kernel.CommitCopiesOp.make())


def wait_for_copies(pending: int = 0) -> None:
    """Wait for this thread's groups of copies, but for the latest `pending`. Other threads see them after a barrier."""
    if type(pending) is not int or not 0 <= pending < 64:
        raise FusileError(f"the pending groups are 0 to 63, known at compile time, not {pending!r}")
    thread_builder("intrinsics.wait_for_copies").insert(kernel.WaitForCopiesOp.make(pending=pending))


def lies_in(part: Tile, memory: type[kernel.SharedOp | kernel.LocalOp]) -> bool:
    return isinstance(part._tensor, Ref) and isinstance(part._tensor._ssa.owner, memory)


def thread_in_block(what: str) -> tuple[Index, Index]:
    """The running thread's number, and how many the block has."""
    grid = running_grid(what)
    (x, y, z), (width, height, depth) = grid.thread_idx, grid.block_dim
    return x + width * (y + height * z), width * height * depth


@dataclass(frozen=True)
class _Copy:
    destination: Tile
    source: Tile
    asynchronous: bool

    @staticmethod
    def of(destination: Any, source: Any, threads: Layout | None, *, asynchronous: bool) -> _Copy:
        tiles = tile(destination), tile(source)
        forms = [([axis.layout.size for axis in each._axes], each._lanes) for each in tiles]
        if forms[0] != forms[1]:
            raise FusileError(
                f"a copy needs tiles of one shape and one vector width, but got {tiles[0]} and {tiles[1]}"
            )
        if threads is not None:
            thread, count = thread_in_block("a copy by threads")
            tiles = tiles[0].distribute(threads, thread), tiles[1].distribute(threads, thread)
            if isinstance(count, int) and count != threads.size:
                raise FusileError(f"the block has {count} threads, but the layout {threads} has {threads.size}")
        return _Copy(*tiles, asynchronous)

    @property
    def in_registers(self) -> bool:
        """Then every loop must be unrolled, or the local would have to be in memory."""
        return lies_in(self.destination, kernel.LocalOp) or lies_in(self.source, kernel.LocalOp)

    def run(self) -> None:
        shape = self.source.shape
        if self.in_registers or not all(isinstance(size, int) and size > 0 for size in shape):
            _for_each(shape, self.move_near_edge, unrolled=self.in_registers)
            return
        last = [size - 1 for size in shape]
        builder().branch(
            both(_holds_all_lanes(self.destination, last), _holds_all_lanes(self.source, last)),
            lambda: _for_each(shape, self.move, unrolled=True),
            lambda: _for_each(shape, self.move_near_edge, unrolled=False),
        )

    def move(self, at: Sequence[Index]) -> None:
        self.destination._store(at, self.source[at], asynchronous=self.asynchronous)

    def move_near_edge(self, at: Sequence[Index]) -> None:
        into, destination, source = builder(), self.destination, self.source
        wanted, there = destination.contains(*at), source.contains(*at)
        if self.in_registers or not any(isinstance(test, Scalar) and test.lanes > 1 for test in (wanted, there)):
            into.branch(wanted, lambda: into.branch(there, lambda: self.move(at), lambda: destination._store(at, 0)))
            return
        by_lane = _Copy(destination._lanes_of(at), source._lanes_of(at), asynchronous=False)
        into.branch(
            both(_holds_all_lanes(destination, at), _holds_all_lanes(source, at)),
            lambda: self.move(at),
            lambda: _for_each(by_lane.source.shape, by_lane.move_near_edge, unrolled=False),
        )


def _holds_all_lanes(part: Tile, at: Sequence[Index]) -> Any:
    vector = part._lanes_of(at)
    return vector.contains(*(size - 1 for size in vector.shape))


def _for_each(shape: Sequence[Any], visit: Callable[[Sequence[Index]], None], *, unrolled: bool) -> None:
    """LLVM does the unrolling, so that a prologue or an epilogue is spliced in once and not for each element."""
    count = math.prod(shape)
    factor = min(count, _MOST_UNROLLED) if unrolled and isinstance(count, int) else 1
    builder().loop(count, [], lambda position, _: visit(unravel(position, shape)), factor)

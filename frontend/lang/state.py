"""The kernel that is being traced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace

from ...base.errors import error_at_caller
from ...base.target import Target
from ...ir.builder import Builder, Index
from ...ir.index_map import IndexMap


class NeedsOneThread(BaseException):
    """Code for a team of GPU threads does what the team would do several times. No user's handler should catch it."""


@dataclass(frozen=True)
class Grid:
    """A launch, as one of its threads sees it."""

    grid_dim: Sequence[Index]
    block_dim: Sequence[Index]
    block_idx: Sequence[Index]
    thread_idx: Sequence[Index]
    shared_bytes: Index


@dataclass(frozen=True)
class Trace:
    builder: Builder
    target: Target
    grid: Grid | None = None  # In the code of a GPU's thread.
    inputs: set[object] = field(default_factory=set)  # The references that nothing writes.
    checks: dict[tuple[str, IndexMap], int] | None = None  # In an op, the number of each message of `require`.


_active: ContextVar[Trace | None] = ContextVar("trace", default=None)
in_teams: ContextVar[bool] = ContextVar("in teams", default=False)


def current() -> Trace:
    trace = _active.get()
    if trace is None:
        raise error_at_caller("this only works in the code of a lang.op, while Fusile compiles it")
    return trace


def builder() -> Builder:
    return current().builder


def is_tracing() -> bool:
    return _active.get() is not None


@contextmanager
def _activated(trace: Trace) -> Iterator[None]:
    token = _active.set(trace)
    try:
        yield
    finally:
        _active.reset(token)


def tracing(
    into: Builder, target: Target, checks: dict[tuple[str, IndexMap], int] | None = None
) -> AbstractContextManager[None]:
    return _activated(Trace(into, target, checks=checks))


def in_thread(grid: Grid) -> AbstractContextManager[None]:
    return _activated(replace(current(), grid=grid))

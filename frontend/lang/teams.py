"""Code that several GPU threads run as if they were one, except in the stretches that they divide among them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from xdsl.ir import Operation

from ...ir import kernel
from .calls import converted
from .state import NeedsOneThread, builder, current, in_teams

_ONLY_ONCE = kernel.AtomicAccessOp | kernel.PrintOp | kernel.EscapeOp | kernel.LocalOp


@contextmanager
def _intercepting(function: Callable[[Operation], bool] | None) -> Iterator[None]:
    into = builder()
    outer, into.intercept = into.intercept, function
    try:
        yield
    finally:
        into.intercept = outer


def as_one(is_leader: Any, meet: Callable[[], None]) -> Any:
    """A context in which all threads compute the same values. The leader alone stores, while the others wait."""

    def intercept(op: Operation) -> bool:
        if isinstance(op, _ONLY_ONCE) or (isinstance(op, kernel.StoreOp) and builder().mask is not None):
            op.drop_all_references()
            raise NeedsOneThread
        if isinstance(op, kernel.StoreOp):
            with _intercepting(None):
                meet()
                builder().branch(is_leader, lambda: builder().insert(op).results)
                meet()
        return isinstance(op, kernel.StoreOp)

    return _intercepting(intercept)


def divided() -> Any:
    """A context, within `as_one`, in which each thread does its own part."""
    if builder().intercept is None or builder().mask is not None:
        raise NeedsOneThread
    return _intercepting(None)


def can_launch(*sizes: Any) -> bool:
    """Whether this is a GPU's host code, and `sizes` are known there. Not in a kernel, nor under a test of data."""
    return current().target.is_gpu and not builder().in_task and not builder().depends_on_data(*sizes)


def tried_in_teams(launch_teams: Callable[[], None], *sizes: Any) -> bool:
    """Run a function that launches teams, and tell whether that was possible. If not, it has left nothing behind."""
    if not can_launch(*sizes):
        return False
    token = in_teams.set(True)
    try:
        converted(launch_teams)()
    except NeedsOneThread:
        return False
    finally:
        in_teams.reset(token)
    return True


def unwatched() -> Any:
    """A context for code that will be thrown away."""
    return _intercepting(None)

"""The kernel that is being traced."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ...base.errors import error_at_caller
from ...base.target import Target
from ...ir.builder import Builder


@dataclass(frozen=True)
class Trace:
    builder: Builder
    target: Target


_active: ContextVar[Trace | None] = ContextVar("trace", default=None)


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
def tracing(into: Builder, target: Target) -> Iterator[None]:
    token = _active.set(Trace(into, target))
    try:
        yield
    finally:
        _active.reset(token)

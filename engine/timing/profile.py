"""Profiles, and the named ranges in them."""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager, ContextDecorator

from ...base.errors import FusileError
from ...base.files import write_atomically
from .hook import recorders
from .recorder import Recorder, Span
from .trace import trace_of

_switching = threading.Lock()


class Profile:
    """Inside its `with` block, it records every range, every call of a model and every kernel, from all threads."""

    def __init__(self) -> None:
        self._recorder: Recorder | None = None

    def __enter__(self) -> Profile:
        with _switching:
            if recorders:
                raise FusileError("a Profile is on already, and records all threads; mark a part with profiling.range")
            if self._recorder is not None:
                raise FusileError("this Profile has been used; make a new one")
            self._recorder = Recorder()
            recorders.append(self._recorder)
        return self

    def __exit__(self, *_: object) -> None:
        with _switching:
            if self._recorder is not None and self._recorder in recorders:
                recorders.clear()
                self._recorder.close()

    @property
    def spans(self) -> list[Span]:
        """What has been recorded, in order of starting. It waits for the kernels on a GPU."""
        return [] if self._recorder is None else self._recorder.spans()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, for ui.perfetto.dev."""
        if not isinstance(path, str | os.PathLike):
            raise FusileError(f"a trace is saved to a path, such as 'trace.json', not to {path!r}")
        write_atomically(path, [trace_of(self.spans)])


def range(name: str) -> _Range:
    """Name a `with` block, or as a decorator every call of a function. It does nothing unless a `Profile` is on."""
    if not isinstance(name, str):
        raise FusileError(f"a range needs a name, as in profiling.range('decode'), but got {name!r}")
    return _Range(name)


class _Range(ContextDecorator):
    def __init__(self, name: str) -> None:
        self._name = name
        self._entered: list[AbstractContextManager[None] | None] = []

    def _recreate_cm(self) -> _Range:
        return _Range(self._name)  # Several threads may be in a decorated function.

    def __enter__(self) -> None:
        recording = next((recorder.range(self._name) for recorder in recorders), None) if recorders else None
        self._entered.append(recording)
        if recording is not None:
            recording.__enter__()

    def __exit__(self, *_: object) -> None:
        if (recording := self._entered.pop()) is not None:
            recording.__exit__(None, None, None)


def _switch_off() -> None:
    """Nobody would read what a forked child recorded."""
    global _switching
    _switching = threading.Lock()
    recorders.clear()


os.register_at_fork(after_in_child=_switch_off)

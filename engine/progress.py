"""A line on the terminal that says what a long compile is doing, and is erased afterwards."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic

_PATIENCE_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_ERASE = "\r\x1b[K"


class _Line:
    """One for the process. A thread draws it, since LLVM can take seconds over a single call."""

    def __init__(self) -> None:
        self.stages: list[str] = []
        self.changing = threading.Lock()
        self._drawer: threading.Thread | None = None
        self._finished = threading.Event()

    def start(self) -> None:
        if (terminal := _our_terminal()) is not None:
            self._finished.clear()
            self._drawer = threading.Thread(target=self._draw, args=(terminal, monotonic()), daemon=True)
            with suppress(RuntimeError):  # There are no threads to spare.
                self._drawer.start()

    def stop(self) -> None:
        self._finished.set()
        if self._drawer is not None and self._drawer.is_alive():
            self._drawer.join()

    def _draw(self, terminal: int, start: float) -> None:
        is_shown = False
        with suppress(OSError):
            while not self._finished.wait(_REDRAW_SECONDS):
                if (seconds := monotonic() - start) >= _PATIENCE_SECONDS:
                    width = os.get_terminal_size(terminal).columns or 80  # A line that wraps could not be erased.
                    text = f"fusile: compiling for {seconds:.0f} s: {''.join(self.stages[-1:])}"[: width - 1]
                    # The cursor goes back, so that whatever else is printed starts at the margin.
                    os.write(terminal, f"{_ERASE}{text}\r".encode(errors="replace"))
                    is_shown = True
            if is_shown:
                os.write(terminal, _ERASE.encode())


def _our_terminal() -> int | None:
    """Standard error, if it is a terminal that can erase, and we are not a job in its background."""
    try:
        descriptor = sys.stderr.fileno()
    except (AttributeError, OSError, ValueError):
        return None
    if not os.isatty(descriptor) or os.environ.get("TERM") == "dumb":
        return None
    with suppress(OSError):  # Only the controlling terminal has jobs.
        if os.tcgetpgrp(descriptor) != os.getpgrp():
            return None
    return descriptor


_line = _Line()
os.register_at_fork(after_in_child=_line.__init__)


@contextmanager
def compiling(stage: str) -> Iterator[None]:
    """Stages nest, and the line shows the latest. It is gone before the outermost returns or raises."""
    with _line.changing:
        _line.stages.append(stage)
        if len(_line.stages) == 1:
            _line.start()
    try:
        yield
    finally:
        with _line.changing:
            if stage in _line.stages:  # A forked child has forgotten it.
                _line.stages.remove(stage)
            if not _line.stages:
                _line.stop()

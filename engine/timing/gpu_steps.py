"""When each step of a call on a GPU began, by events between the launches."""

from __future__ import annotations

import ctypes
import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ...base.limits import MAX_TIMED_LAUNCHES
from ...runtime.gpu.executable import GpuExecutable
from ...runtime.gpu.gpu import Gpu
from ...runtime.gpu.streams import Mark, Stream

_this_thread = threading.local()


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
def _observe(_state: int, step: int) -> None:
    if (call := getattr(_this_thread, "call", None)) is not None:
        call.before(step)


class GpuClock:
    """Puts a GPU's events on the host's time line."""

    def __init__(self, gpu: Gpu) -> None:
        self._driver, self._origin = gpu.driver, Stream(gpu).mark(timed=True)  # An idle stream reaches it at once.
        self._driver.synchronize_event(self._origin.handle)
        self._origin_time = time.monotonic_ns()

    def nanoseconds(self, marks: Sequence[Mark]) -> list[int]:
        """The driver's times have 24 bits, so each is taken from the mark before, not from the distant origin."""
        if not marks:
            return []
        self._driver.synchronize_event(marks[-1].handle)
        pairs = itertools.pairwise([self._origin, *marks])
        gaps = [round(1e9 * self._driver.seconds_between(start.handle, end.handle)) for start, end in pairs]
        return list(itertools.accumulate(gaps, initial=self._origin_time))[1:]


class GpuCall:
    """The events of one call. Each launch also gets an NVTX range, which Nsight projects onto its kernels."""

    def __init__(self, names: Sequence[str], stream: Stream, nvtx: Any) -> None:
        self.marks: list[Mark] = []
        self.steps: list[int] = []  # The one that begins at each mark.
        self._unused = [Mark(stream.gpu, timed=True) for _ in range(len(names) + 1)]
        self._names, self._stream, self._nvtx = names, stream, nvtx
        self._is_in_range = False
        self._error: BaseException | None = None  # An exception cannot pass through native code.

    @property
    def is_done(self) -> bool:
        return not self.marks or self._stream.gpu.driver.is_reached(self.marks[-1].handle)

    @contextmanager
    def timing(self, executable: GpuExecutable) -> Iterator[None]:
        executable.observer, _this_thread.call = ctypes.cast(_observe, ctypes.c_void_p).value, self
        try:
            yield
        finally:
            _this_thread.call = None
            self._leave_range()
        if self._error is not None:
            raise self._error

    def before(self, step: int) -> None:
        if self._error is not None or len(self.marks) > MAX_TIMED_LAUNCHES:
            return
        try:
            self._leave_range()
            mark = self._unused.pop() if self._unused else Mark(self._stream.gpu, timed=True)  # A loop needs more.
            self._stream.gpu.driver.record(mark.handle, self._stream.handle)
            self.marks.append(mark)
            self.steps.append(step)
            if step < len(self._names):
                self._nvtx.push_range(message=self._names[step])
                self._is_in_range = True
        except BaseException as error:
            self._error = error

    def _leave_range(self) -> None:
        if self._is_in_range:
            self._nvtx.pop_range()
            self._is_in_range = False

"""Queues of work on a GPU, and marks in them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from .driver import DEFAULT_STREAM

if TYPE_CHECKING:
    from .gpu import Gpu


class Mark:
    """The driver's event: a place in a stream."""

    def __init__(self, gpu: Gpu, *, timed: bool = False) -> None:
        self.gpu, self.handle = gpu, gpu.driver.create_event(timed)
        gpu.when_dropped(self, partial(gpu.driver.destroy_event, self.handle))


class Stream:
    """Work that runs in the order in which it was enqueued."""

    def __init__(self, gpu: Gpu, *, is_default: bool = False) -> None:
        self.gpu, self._end = gpu, Mark(gpu)
        self.handle = DEFAULT_STREAM if is_default else gpu.driver.create_stream()
        if not is_default:
            gpu.when_dropped(self, partial(gpu.driver.destroy_stream, self.handle))

    def mark(self, *, timed: bool = False) -> Mark:
        """The place after all the work so far."""
        mark = Mark(self.gpu, timed=timed)
        self.gpu.driver.record(mark.handle, self.handle)
        return mark

    def precede(self, other: int) -> None:
        """Make another stream's later work wait for this one's work so far."""
        if other != self.handle:
            self.gpu.driver.record(self._end.handle, self.handle)
            self.gpu.driver.enqueue_wait(self._end.handle, other)

    def synchronize(self) -> None:
        self.gpu.driver.synchronize(self.handle)
        self.gpu.collect()

"""Moments in a device's work."""

from __future__ import annotations

import time

from ..base.errors import FusileError
from .devices import Device
from .gpu.streams import Stream


class Event:
    """Made by `DeviceContext.enqueue_event`. It happens when the work enqueued before it is done."""

    def __init__(self, device: Device, stream: Stream | None) -> None:
        self._device, self._mark, self._host_time = device, stream and stream.mark(timed=True), time.perf_counter()

    def is_done(self) -> bool:
        return self._mark is None or self._mark.gpu.driver.is_reached(self._mark.handle)

    def synchronize(self) -> None:
        """Wait until it has happened."""
        if self._mark is not None:
            self._mark.gpu.driver.synchronize_event(self._mark.handle)

    def seconds_since(self, start: Event) -> float:
        """The time between two events by their device's clock, once both have happened. A simulator has no clock."""
        if not isinstance(start, Event) or start._device != self._device:
            raise FusileError(f"seconds_since takes another event of {self._device}")
        if self._mark is None or start._mark is None:
            return self._host_time - start._host_time
        start.synchronize()
        self.synchronize()
        return self._mark.gpu.driver.seconds_between(start._mark.handle, self._mark.handle)

    def _precede(self, stream: Stream | None) -> None:
        if self._mark is not None and stream is not None and self._mark.gpu is stream.gpu:
            stream.gpu.driver.enqueue_wait(self._mark.handle, stream.handle)
        else:
            self.synchronize()

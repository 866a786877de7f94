"""When each step of a call on the CPU began."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from ...base.abi import Services
from ...base.arrays import Array
from ...base.errors import FusileError
from ...codegen.machine import MachineCode, host_target
from ...codegen.stopwatch import STOPWATCH_ENTRY_POINT, emit_stopwatch
from ...runtime.loader import LoadedObject

_libc = ctypes.CDLL(None)
_libc.pthread_setspecific.argtypes = [ctypes.c_uint, ctypes.c_void_p]


@cache
def _stopwatch() -> tuple[int, LoadedObject]:
    key = ctypes.c_uint()
    if _libc.pthread_key_create(ctypes.byref(key), None):
        raise FusileError("cannot profile: the process has used up its thread-local keys")
    code = MachineCode(emit_stopwatch(host_target(), key.value), host_target())
    return key.value, LoadedObject(code.object_file(), STOPWATCH_ENTRY_POINT)


class CpuSteps:
    """Models share their `Services`, so it is the calling thread that says where readings go."""

    def __init__(self) -> None:
        self._key, self._code = _stopwatch()
        self._tables: dict[int, Services] = {}
        self._is_closed, self._changing = False, threading.Lock()

    @contextmanager
    def timing(self, services: Services, steps: int) -> Iterator[Array]:
        """Gives an array that the call fills with seconds and nanoseconds: before each step, and after the last."""
        with self._changing:
            if not self._is_closed:
                self._tables[id(services)], services.observe = services, self._code.address
        readings = np.zeros((steps + 1, 2), np.int64)
        _libc.pthread_setspecific(self._key, readings.ctypes.data)
        try:
            yield readings
        finally:
            _libc.pthread_setspecific(self._key, None)

    def close(self) -> None:
        with self._changing:
            self._is_closed = True
            for services in self._tables.values():
                services.observe = None


def nanoseconds(readings: Array) -> list[int]:
    """The times of the readings, up to the first that the call did not take."""
    times = (readings[:, 0] * 10**9 + readings[:, 1]).tolist()
    return times[: times.index(0)] if 0 in times else times

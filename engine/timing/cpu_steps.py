"""When each step of a call on the CPU began."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np

from ...base.abi import Services
from ...base.arrays import Array
from ...base.errors import FusileError
from ...base.limits import MAX_TIMED_LAUNCHES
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
    return key.value, LoadedObject([code.object_file()], STOPWATCH_ENTRY_POINT)


class CpuSteps:
    """Models share their `Services`, so it is the calling thread that says where readings go."""

    def __init__(self) -> None:
        self._key, self._code = _stopwatch()
        self._tables: dict[int, Services] = {}
        self._this_thread = threading.local()
        self._is_closed, self._changing = False, threading.Lock()

    @contextmanager
    def timing(self, services: Services) -> Iterator[list[Array]]:
        """Gives a list that gets the call's readings when it ends: one before each launch, and one after the last."""
        with self._changing:
            if not self._is_closed:
                self._tables[id(services)], services.observe = services, self._code.address
        if (log := getattr(self._this_thread, "log", None)) is None:
            log = self._this_thread.log = np.zeros((MAX_TIMED_LAUNCHES + 2, 3), np.int64)
        log[0, :2], taken = (0, len(log) - 1), list[Array]()
        _libc.pthread_setspecific(self._key, log.ctypes.data)
        try:
            yield taken
        finally:
            _libc.pthread_setspecific(self._key, None)
            taken.append(log[1 : 1 + log[0, 0]].copy())

    def close(self) -> None:
        with self._changing:
            self._is_closed = True
            for services in self._tables.values():
                services.observe = None


def readings_in(log: Sequence[Array]) -> list[tuple[int, int]]:
    """Each step that began, with its time in nanoseconds."""
    return [(step, seconds * 10**9 + rest) for rows in log for seconds, rest, step in rows.tolist()]

"""What compiled code gets from its process: memory and threads."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..base.abi import POOL_ENTRY_POINT, SERVICES_VERSION, Pool, Services
from ..base.arrays import aligned_zeros
from ..base.python_abi import ALLOCATOR, PYTHON_ENTRY_POINT
from .loader import LoadedObject

T = TypeVar("T")

_libc = ctypes.CDLL(None)
release = _libc.free
release.argtypes, release.restype = [ctypes.c_void_p], None

_pool_code: list[LoadedObject] = []
_by_thread_count: dict[int, Services] = {}
_creating = threading.Lock()


def services_for(threads: int, compile_pool: Callable[[], bytes]) -> Services:
    """Models with the same thread count share one pool. Its workers live as long as the process does."""
    with _creating:
        if not _pool_code:
            _pool_code.append(
                _immortal(LoadedObject([compile_pool()], POOL_ENTRY_POINT, PYTHON_ENTRY_POINT, ALLOCATOR))
            )
        if threads not in _by_thread_count:
            state = _immortal(aligned_zeros((ctypes.sizeof(Pool),), np.dtype(np.uint8)))
            Pool.from_address(state.ctypes.data).threads = threads
            allocate, free = _pool_code[0].others[1], ctypes.cast(release, ctypes.c_void_p)
            table = Services(SERVICES_VERSION, threads, state.ctypes.data, _pool_code[0].address, allocate, free)
            _by_thread_count[threads] = table
        return _by_thread_count[threads]


def python_entry_address() -> int:
    """The function that calls programs from Python. It comes with the pool's code, so `services_for` has loaded it."""
    return _pool_code[0].others[0]


def _immortal(value: T) -> T:
    """Workers may still be spinning while the interpreter shuts down, so what they touch is never freed."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


def _forget_workers() -> None:
    """A forked child has none of its parent's threads. It starts its own when it first needs them."""
    for threads, table in _by_thread_count.items():
        ctypes.memset(table.pool, 0, ctypes.sizeof(Pool))
        Pool.from_address(table.pool).threads = threads


os.register_at_fork(after_in_child=_forget_workers)

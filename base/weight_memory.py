"""Memory for weights. They lie side by side in huge pages, since a model may read all of them for every token."""

from __future__ import annotations

import contextlib
import mmap
import threading
import weakref

import numpy as np

from .arrays import Array
from .errors import FusileError

_HUGE_PAGE = 2 << 20
_STRETCH = 1 << 28  # Of addresses. Only the pages that are written take memory.


class _Arena:
    """Hands out each page once. A weight's pages are freed with it, and a stretch with its last weight."""

    def __init__(self) -> None:
        self._stretch: weakref.ref[mmap.mmap] | None = None
        self._used = 0
        self._lock = threading.Lock()

    def take(self, size: int) -> Array:
        room = max(size + -size % mmap.PAGESIZE, mmap.PAGESIZE)
        with self._lock:
            stretch = self._stretch and self._stretch()
            if stretch is None or self._used + room > len(stretch):
                stretch = _new_stretch(max(room, _STRETCH) + _HUGE_PAGE)
                self._stretch, self._used = weakref.ref(stretch), -np.frombuffer(stretch, "B").ctypes.data % _HUGE_PAGE
            start, self._used = self._used, self._used + room
        memory = np.frombuffer(stretch, np.uint8, size, start)
        weakref.finalize(memory, stretch.madvise, mmap.MADV_DONTNEED, start, room).atexit = False
        return memory


def _new_stretch(size: int) -> mmap.mmap:
    try:
        stretch = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    except OSError:
        raise FusileError(f"out of memory: cannot get {size:,} bytes for weights") from None
    with contextlib.suppress(OSError):  # A system without them.
        stretch.madvise(mmap.MADV_HUGEPAGE)
    return stretch


_arena = _Arena()


def weight_copy(array: Array) -> Array:
    """A dense copy that starts on a page."""
    copy = _arena.take(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy

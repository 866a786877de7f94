"""A file that is mapped read-only, under a key that no other version of it has."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
import stat
import threading
import time
import weakref
from operator import attrgetter
from pathlib import Path

import numpy as np

from .arrays import Array
from .errors import FusileError
from .files import file_identity, refuse_lfs_pointer

# A write in the same tick as the one before leaves a file's times as they were. FAT's tick is the longest.
_FINE_TICK_NS, _COARSE_TICK_NS = 25 * 10**6, 3 * 10**9

_open: weakref.WeakValueDictionary[str, MappedFile] = weakref.WeakValueDictionary()
_lock = threading.Lock()


class MappedFile(mmap.mmap):
    """Each version of a file is mapped once, for as long as any view of it lives."""

    path: Path
    key: str
    _descriptor: int
    _status: os.stat_result

    @staticmethod
    def open(path: Path) -> MappedFile:
        try:
            with contextlib.ExitStack() as cleanup:
                descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
                cleanup.callback(os.close, descriptor)
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode) or not status.st_size:
                    problem = "empty" if stat.S_ISREG(status.st_mode) else "not a regular file"
                    raise FusileError(f"cannot read {path}: it is {problem}")
                refuse_lfs_pointer(os.pread(descriptor, 64, 0), path)
                key, status = _version_of(descriptor)
                with _lock:
                    if (file := _open.get(key)) is None:
                        file = _open[key] = MappedFile(descriptor, 0, access=mmap.ACCESS_READ)
                        file.path, file.key, file._descriptor, file._status = path, key, descriptor, status
                        weakref.finalize(file, cleanup.pop_all().close)
                return file
        except (OSError, ValueError) as error:
            raise FusileError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None

    @staticmethod
    def with_key(key: str) -> MappedFile | None:
        return _open.get(key)

    @staticmethod
    def place_of(array: Array) -> tuple[MappedFile, int] | None:
        """The file that an array is a view of, and the offset in it."""
        with _lock:
            files = list(_open.values())
        offsets = ((file, array.ctypes.data - file.bytes.ctypes.data) for file in files)
        return next(((file, offset) for file, offset in offsets if 0 <= offset < len(file)), None)

    @property
    def bytes(self) -> Array:
        return np.frombuffer(self, np.uint8)

    @property
    def opened_path(self) -> str:
        """For a library to open this very file by, whatever has become of its name."""
        return own if os.path.exists(own := f"/proc/self/fd/{self._descriptor}") else str(self.path)

    def check_unchanged(self) -> None:
        """A file that was renamed, removed or replaced is as good as ever. One that was written to is not."""
        now, then = os.fstat(self._descriptor), self._status
        is_written = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
        if is_written or (now.st_ctime_ns != then.st_ctime_ns and not self._has_other_name_or_rights(now)):
            raise FusileError(f"{self.path} has changed since it was opened; call load_weights again")

    def _has_other_name_or_rights(self, now: os.stat_result) -> bool:
        """If not, a new `ctime` means that the file was written, and its `mtime` set back."""
        rights = attrgetter("st_nlink", "st_mode", "st_uid", "st_gid")
        try:
            return rights(now) != rights(self._status) or not os.path.samestat(os.stat(self.path), now)
        except OSError:
            return True

    def release_pages(self) -> None:
        """They stay in the system's cache, and come back when they are read."""
        self.madvise(mmap.MADV_DONTNEED)


def _version_of(descriptor: int) -> tuple[str, os.stat_result]:
    """A key that any later write changes. If the file's times cannot promise that, no other opening gets the key."""
    with contextlib.suppress(OSError):
        os.fdatasync(descriptor)  # A write through a mapping changes the times only if its page was clean.
    changed = os.fstat(descriptor).st_ctime_ns
    tick = _FINE_TICK_NS if changed % 10**9 else _COARSE_TICK_NS
    if 0 < (wait := changed + tick - time.time_ns()) <= _FINE_TICK_NS:
        time.sleep(wait / 10**9)
    now, status = time.time_ns(), os.fstat(descriptor)
    is_settled = now - status.st_ctime_ns >= tick
    facts = file_identity(descriptor, status) if is_settled else os.urandom(16)
    return hashlib.sha256(repr(facts).encode()).hexdigest(), status

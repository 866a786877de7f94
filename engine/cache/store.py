"""A folder of checksummed files, each under a key. Nothing that goes wrong on the disk gets out of here.

An entry is only ever renamed into place or unlinked, so a reader sees all of it or none, and a mapping stays valid.
"""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...base.arrays import Array, aligned_zeros
from ...base.errors import FusileError

Piece = bytes | memoryview

_DEFAULT_LIMIT = "4G"
_MOST_ENTRIES = 4096  # Every write lists the folder.
_MAPPED_FROM = 1 << 22  # A mapping holds a file descriptor, so small entries are read.
_CHECKSUM_BYTES = 4
_OWN_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{16}\.partial)?\.fusile")
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([KMGT])i?)?B?", re.IGNORECASE)


def configured_store() -> Store | None:
    """The cache that the environment asks for, unless it is off."""
    folder = os.environ.get("FUSILE_CACHE_DIR") or _usual_folder()
    size = _SIZE.fullmatch(text := os.environ.get("FUSILE_CACHE_SIZE", "").strip() or _DEFAULT_LIMIT)
    if size is None:
        raise FusileError(f"FUSILE_CACHE_SIZE must be a size such as 500M or 10G, or 0 for no cache, not {text!r}")
    limit = int(float(size[1]) * 1024 ** " KMGT".index((size[2] or " ").upper()))
    return Store(os.path.expanduser(folder), limit) if folder and limit else None


def _usual_folder() -> str | None:
    homes = (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache"))
    return next((os.path.join(home, "fusile") for home in homes if os.path.isabs(home)), None)


@dataclass(frozen=True)
class Store:
    folder: str
    limit: int

    def read(self, key: str) -> Array | None:
        """The entry's bytes, which start on a cache line. None if it is missing or damaged."""
        try:
            with open(os.open(self._path(key), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                status = os.fstat(file.fileno())
                if not _is_private(status) or status.st_size < _CHECKSUM_BYTES:
                    return None
                if status.st_size >= _MAPPED_FROM:
                    flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
                    whole = np.frombuffer(mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ), np.uint8)
                else:
                    whole = aligned_zeros((status.st_size,), np.dtype(np.uint8))
                    file.readinto(whole.data)
                content = whole[:-_CHECKSUM_BYTES]
                if _checksum(key, [content.data]) != whole[-_CHECKSUM_BYTES:].tobytes():
                    return None
                _mark_used(file.fileno())
                return content
        except (OSError, ValueError, MemoryError):
            return None

    def write(self, key: str, pieces: Sequence[Piece], needs: Mapping[str, Sequence[Piece]] = {}) -> None:
        """`needs` are entries that this one is useless without, and that others may have brought already."""
        sizes = [sum(map(len, entry)) + _CHECKSUM_BYTES for entry in (*needs.values(), pieces)]
        if sum(sizes) > self.limit or len(sizes) > _MOST_ENTRIES:
            return
        with contextlib.suppress(OSError):
            os.makedirs(self.folder, 0o700, exist_ok=True)
            self._remove_leftovers()
            for other, content in needs.items():
                if self.read(other) is None:
                    self._put(other, content)
            self._put(key, pieces)
        self._evict()

    def _put(self, key: str, pieces: Sequence[Piece]) -> None:
        """There is no `fsync`: what a power cut tears, the checksum finds."""
        partial = self._path(f"{key}.{os.urandom(8).hex()}.partial")
        try:
            with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                with contextlib.suppress(OSError):  # Some network file systems have no locks.
                    fcntl.flock(file, fcntl.LOCK_EX)
                file.writelines([*pieces, _checksum(key, pieces)])
                file.flush()
                _mark_used(file.fileno())
                os.replace(partial, self._path(key))
        finally:
            _remove(partial)

    def entries(self) -> list[tuple[str, os.stat_result]]:
        """Paths and their status, the most recently used first."""
        found: list[tuple[str, os.stat_result]] = []
        for path in self._own_files(partial=False):
            with contextlib.suppress(OSError):
                found.append((path, os.lstat(path)))
        return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)

    def _path(self, stem: str) -> str:
        return os.path.join(self.folder, f"{stem}.fusile")

    def _own_files(self, *, partial: bool) -> Iterator[str]:
        with contextlib.suppress(OSError), os.scandir(self.folder) as listing:
            for each in listing:
                match = _OWN_NAME.fullmatch(each.name)
                if match and bool(match[1]) == partial and each.is_file(follow_symlinks=False):
                    yield each.path

    def _remove_leftovers(self) -> None:
        """A writer holds a lock on its partial file, and the lock goes when the writer dies."""
        for path in self._own_files(partial=True):
            with contextlib.suppress(OSError), open(path, "rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                except OSError:
                    pass  # Without locks a live writer may lose its entry, which is better than filling the disk.
                os.unlink(path)

    def _evict(self) -> None:
        total = 0
        for number, (path, status) in enumerate(self.entries()):
            if total + status.st_size > self.limit or number >= _MOST_ENTRIES:
                _remove(path)
            else:
                total += status.st_size


def _is_private(status: os.stat_result) -> bool:
    """An entry is machine code, so nobody but this user and root may have been able to write it."""
    writable_by_others = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISREG(status.st_mode) and status.st_uid in (os.geteuid(), 0) and not writable_by_others


def _checksum(key: str, pieces: Sequence[Piece]) -> bytes:
    """It covers the key, so that an entry under another's name counts as damaged."""
    value = zlib.crc32(key.encode())
    for piece in pieces:
        value = zlib.crc32(piece, value)
    return value.to_bytes(_CHECKSUM_BYTES, "little")


def _mark_used(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        os.utime(descriptor, ns=(now := time.time_ns(), now))


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)

"""Keys, and the digests of files."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import os
import stat
import time
from typing import Any, BinaryIO

from ...base.files import file_identity
from ...base.target import Target
from .store import Store, configured_store
from .versions import compiler_digest

_ALWAYS_HASHED = 1 << 20
_SETTLING_NS = 3 * 10**9  # More than the resolution of any file system's times, which is 2 s on FAT.


def usable_store() -> Store | None:
    store = configured_store()
    return store if store is not None and compiler_digest() is not None else None


def key_of(*parts: Any) -> str:
    """The parts' `repr` must be exact, and the same in every process."""
    return hashlib.sha256(ascii((compiler_digest(), parts)).encode()).hexdigest()


def target_facts(target: Target) -> list[Any]:
    values = [getattr(target, field.name) for field in dataclasses.fields(target)]
    return [sorted(value) if isinstance(value, frozenset) else value for value in values]


def file_digest(path: str | os.PathLike[str], store: Store) -> str | None:
    """The SHA-256 of a regular file, or None if there is none to read. The store remembers those of large files."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return None
        with open(path, "rb") as file:
            return _remembered(file, store) or _hashed(file)
    except (OSError, ValueError):
        return None


def _remembered(file: BinaryIO, store: Store) -> str | None:
    """A write in the same tick as the one before leaves the times as they were, so a young file is never trusted."""
    now, status = time.time_ns(), os.fstat(file.fileno())
    if status.st_size < _ALWAYS_HASHED or now - status.st_ctime_ns < _SETTLING_NS:
        return None
    key = _identity(file, status)
    if (known := store.read(key)) is not None:
        return known.tobytes().decode()
    with contextlib.suppress(OSError):
        os.fdatasync(file.fileno())  # A write through a mapping changes the times only if its page was clean.
    digest = _hashed(file)
    if _identity(file, os.fstat(file.fileno())) == key:
        store.write(key, [digest.encode()])
    return digest


def _identity(file: BinaryIO, status: os.stat_result) -> str:
    return key_of("file", os.path.realpath(file.name), file_identity(file.fileno(), status))


def _hashed(file: Any) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()

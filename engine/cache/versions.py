"""What identifies the compiler: its own source, and the versions of all that it runs on. None of it is imported."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import time
from collections.abc import Iterator
from functools import cache

from ... import base

_ROOT = os.path.dirname(os.path.dirname(base.__file__))
_FOLDERS = ("base", "codegen", "engine", "frontend", "ir", "library", "passes", "runtime")
_PACKAGES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "torch", "xdsl")
_RECORD = re.compile(rf"({'|'.join(_PACKAGES)})(-[0-9].*)?\.(dist|egg)-info", re.IGNORECASE)


@cache
def compiler_digest() -> str | None:
    """None if the files do not tell which code this process runs."""
    # The kernels' source locations hold the root.
    digest = hashlib.sha256(repr((sys.version, _ROOT, [*map(os.path.basename, _package_records())])).encode())
    try:
        for path in (paths := _source_files()):
            with open(path, "rb", buffering=0) as file:
                text = file.read()
            digest.update(repr((path, len(text))).encode() + text)
    except OSError:
        return None
    return digest.hexdigest() if paths and is_unchanged() else None


def is_unchanged() -> bool:
    """After an edit or an upgrade, a running process may hold any mixture of the old modules and the new."""
    try:
        times = [os.stat(path).st_ctime_ns for path in (*_source_files(), *_package_records())]
    except OSError:
        return False
    now = time.time_ns()  # A later time is from another machine's clock.
    return not any(base.IMPORTED_AT <= changed <= now for changed in times)


def _source_files() -> list[str]:
    return sorted(path for folder in _FOLDERS for path in _python_files(os.path.join(_ROOT, folder)))


def _python_files(folder: str) -> Iterator[str]:
    with os.scandir(folder) as listing:
        for each in listing:
            if each.name.endswith(".py") and each.is_file():
                yield each.path
            elif each.name != "__pycache__" and each.is_dir():
                yield from _python_files(each.path)


@cache
def _package_records() -> list[str]:
    """The packages' metadata folders, whose names hold their versions. `importlib.metadata` is slow to import."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for match in filter(None, map(_RECORD.fullmatch, sorted(os.listdir(folder or ".")))):
                found.setdefault(match[0], os.path.abspath(os.path.join(folder, match[0])))
    return list(found.values())

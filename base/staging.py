"""Replacing several files together, so that a failure or a kill leaves the earlier ones whole."""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".fusile-partial-"


@contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """A folder on the same disk as the final files. It is locked while in use, so that abandoned ones can be told."""
    for other in parent.glob(f"{_PREFIX}*"):
        # An empty one may be so new that its maker has yet to lock it.
        with suppress(OSError), _locked(other, fcntl.LOCK_NB):
            if any(other.iterdir()):
                shutil.rmtree(other)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as name, ExitStack() as stack:
        with suppress(OSError):  # Where the disk has no locks, nobody else gets one either.
            stack.enter_context(_locked(Path(name)))
        yield Path(name)


def publish(moves: Mapping[Path, Path]) -> None:
    """Move finished files to their places. All that is slow or can fill the disk comes before the first move."""
    with ExitStack() as stack:
        for staged, final in moves.items():
            os.fsync(stack.enter_context(open(staged, "rb")).fileno())
            with suppress(OSError):  # A file that is held open is freed afterwards, not during its move.
                stack.enter_context(open(final, "rb"))
        for staged, final in moves.items():
            staged.replace(final)


@contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)

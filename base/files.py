"""Writing files so that a failure leaves the earlier one whole."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from .errors import FusileError


def write_atomically(path: str | os.PathLike[str], pieces: Iterable[bytes | memoryview]) -> None:
    final = Path(os.path.realpath(path))
    is_stream = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))  # Even if it leads to a file.
    replaceable = not is_stream and (final.is_file() or not final.exists())
    partial = final.with_name(f".{final.name}.{os.getpid()}.partial") if replaceable else Path(path)
    try:
        with open(partial, "wb" if replaceable else "ab") as file:
            file.writelines(pieces)
        if replaceable:
            partial.replace(final)
    except OSError as error:
        raise FusileError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if replaceable and partial.exists():
            partial.unlink()

"""Reading text as editors and shells save it, and writing files so that a failure leaves the earlier one whole."""

from __future__ import annotations

import codecs
import hashlib
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path

from .errors import FusileError
from .limits import MAX_TEXT_NESTING

_LFS_POINTER = b"version https://git-lfs"
_SAMPLES, _SAMPLE_BYTES = 16, 4096


def refuse_lfs_pointer(start: bytes, name: object) -> None:
    """A clone made without Git LFS has a few lines of text in place of each large file. `start` is the first bytes."""
    if start.startswith(_LFS_POINTER):
        raise FusileError(f"{name} is a Git LFS pointer; fetch the file that it stands for with `git lfs pull`")


def decode_text(content: bytes, name: object, kind: str) -> str:
    """With any line ends. Windows PowerShell's `>` writes UTF-16, and marks it so."""
    refuse_lfs_pointer(content, name)
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise FusileError(f"{name} is not {kind} in UTF-8, nor in UTF-16 with a byte-order mark")
    return text


def check_nesting(text: str, name: object, comment: str) -> None:
    """Before a parser that recurses for each bracket. `comment` is what starts one."""
    tokens = re.findall(rf""""(?:[^"\\\n]|\\.)*+"?|{comment}.*|([][(){{}}])""", text)
    depth = 0
    for bracket in filter(None, tokens):
        depth = depth + 1 if bracket in "([{" else max(depth - 1, 0)
        if depth > MAX_TEXT_NESTING:
            raise FusileError(f"{name} has brackets nested more than {MAX_TEXT_NESTING} deep")


def file_identity(descriptor: int, status: os.stat_result) -> tuple[object, ...]:
    """No program can set `ctime`. The samples are for file systems whose times are all the same, as in some images."""
    samples, last = hashlib.sha256(), max(status.st_size - _SAMPLE_BYTES, 0)
    for number in range(_SAMPLES):
        samples.update(os.pread(descriptor, _SAMPLE_BYTES, last * number // (_SAMPLES - 1)))
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, samples.digest()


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

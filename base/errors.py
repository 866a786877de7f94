"""Errors that a user can cause, and how they point at the user's source."""

from __future__ import annotations

import contextlib
import difflib
import itertools
import linecache
import os
import sys
from collections.abc import Iterable
from types import FrameType, TracebackType

_ROOT = os.path.dirname(os.path.dirname(__file__))
_OWN_FOLDERS = tuple(
    os.path.join(_ROOT, folder, "")
    for folder in ("base", "ir", "passes", "codegen", "runtime", "simulator", "frontend", "library", "engine", "tools")
)


class FusileError(Exception):
    """Base of every error that a user can cause."""


class LocatedError(FusileError):
    """An error whose message already says where it arose."""


class InternalError(FusileError):
    """A fault in Fusile itself."""


def is_own_file(filename: str) -> bool:
    return filename.startswith(_OWN_FOLDERS)


def user_frame() -> FrameType:
    """The innermost frame on the stack that is not Fusile's."""
    frame = sys._getframe(1)
    while frame.f_back is not None and (is_own_file(file := frame.f_code.co_filename) or file == contextlib.__file__):
        frame = frame.f_back
    return frame


def error_at_caller(message: str) -> LocatedError:
    """An error at the user's line that is running now."""
    frame = user_frame()
    return _error_at(message, frame, frame.f_lasti)


def error_in_traceback(message: str, traceback: TracebackType | None) -> LocatedError:
    """An error at the innermost user's line that an exception passed through."""
    innermost = None
    while traceback is not None:
        filename = traceback.tb_frame.f_code.co_filename
        is_generated = filename == "<string>" and traceback.tb_frame.f_code.co_name.startswith("__")  # By dataclasses.
        if not is_own_file(filename) and (innermost is None or not (is_installed_file(filename) or is_generated)):
            innermost = traceback
        traceback = traceback.tb_next
    if innermost is None:
        return error_at_caller(message)
    return _error_at(message, innermost.tb_frame, innermost.tb_lasti)


def is_installed_file(filename: str) -> bool:
    return filename.startswith(("<frozen", os.path.dirname(os.__file__))) or "site-packages" in filename


def _error_at(message: str, frame: FrameType, instruction: int) -> LocatedError:
    code = frame.f_code
    line, end_line, start, end = next(itertools.islice(code.co_positions(), instruction // 2, None))
    line = line or frame.f_lineno
    heading = f"{os.path.basename(code.co_filename)}:{line}: {message}"
    source = linecache.getline(code.co_filename, line, frame.f_globals)
    return LocatedError(heading + excerpt(source, start, end if end_line == line else None))


def excerpt(line: str, start: int | None, end: int | None) -> str:
    """A line of source with carets between two columns, to follow a message."""
    source = line.rstrip()
    if not source:
        return ""
    indent = len(source) - len(source.lstrip())
    encoded = source.encode()  # Columns count bytes.
    first = indent if start is None else len(encoded[:start].decode(errors="ignore"))
    last = len(source) if end is None else len(encoded[:end].decode(errors="ignore"))
    carets = " " * (first - indent) + "^" * max(last - first, 1)
    return f"\n    {source[indent:]}\n    {carets}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that lists the known names near a misspelt one, or nothing."""
    near = difflib.get_close_matches(name, list(known), n=3)
    return f"; did you mean {' or '.join(map(repr, near))}?" if near else ""

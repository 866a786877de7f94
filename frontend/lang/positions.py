"""Where in its author's source a kernel is, for the ops that it builds and for its errors."""

from __future__ import annotations

import itertools
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import Any

from ...base.errors import FusileError, LocatedError, error_in_traceback, is_own_file
from ...ir.builder.scalar import FORMAT_MARK
from ...ir.locations import Location, source_location
from ...ir.types import InvalidType
from .source import is_kernel_file

_FORMATTED = re.compile(f"{FORMAT_MARK}[0-9]+{FORMAT_MARK}")


def locator(name: str, function: Any) -> Callable[[], Location | None]:
    """Finds the running line of `function` or its helpers. In a user's op, the library's lines do not count."""
    home = getattr(function, "__code__", None)
    in_library = home is not None and is_own_file(home.co_filename)
    outermost = sys._getframe(1)

    def locate() -> Location | None:
        frame = sys._getframe(1)
        while frame is not None and frame is not outermost:
            if _counts(frame.f_code.co_filename, frame.f_globals.get("__name__"), in_library):
                return _location(name, frame.f_code, frame.f_code.co_filename, frame.f_lasti)
            frame = frame.f_back
        return None

    return locate


@lru_cache(maxsize=1024)
def _counts(file: str, module: str | None, in_library: bool) -> bool:
    return is_kernel_file(file, module) and (in_library or not is_own_file(file))


@lru_cache(maxsize=4096)
def _location(name: str, code: CodeType, file: str, instruction: int) -> Location:
    line, _, column, _ = next(itertools.islice(code.co_positions(), instruction // 2, None))
    return source_location(name, file, line or code.co_firstlineno, column or 0)


def definition_of(name: str, function: Any) -> Location:
    """The line of the `def`, which Python's own number for a function with decorators is not."""
    if (code := getattr(function, "__code__", None)) is None:
        return source_location(name)
    lines = enumerate(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :], code.co_firstlineno)
    found = ((number, text.index("def ")) for number, text in lines if text.lstrip().startswith("def "))
    return source_location(name, code.co_filename, *next(found, (code.co_firstlineno, 0)))


@contextmanager
def locating_errors(prefix: str) -> Iterator[None]:
    """Make whatever a user's code raises an error at the user's line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, LocatedError) and not isinstance(error, InvalidType):
            raise
        raise error_in_traceback(
            prefix + _FORMATTED.sub("<a run-time value>", _explain(error)), error.__traceback__
        ) from error


def _explain(error: Exception) -> str:
    if isinstance(error, FusileError):
        return error.reason if isinstance(error, InvalidType) else str(error)
    if isinstance(error, NameError) and "associated with a value" in str(error):
        name = str(error).split("'")[1]
        return f"{name!r} has no value here; to use it after a run-time branch or loop, give it a number before"
    if isinstance(error, TypeError) and "'Scalar' does not support ufuncs" in str(error):
        return "NumPy cannot compute with a run-time value; use the functions in fusile.lang or in math"
    return "; ".join([f"{type(error).__name__}: {error}", *dict.fromkeys(getattr(error, "__notes__", ()))])

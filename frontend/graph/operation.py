"""What every function in `ops` has in common: its ops carry the caller's line, and so do its errors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from ...base.errors import FusileError, LocatedError, error_at_caller, user_frame
from ...ir.locations import source_location
from ...ir.types import InvalidType
from .graph import current_graph

P = ParamSpec("P")
R = TypeVar("R")


def operation(function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def located(*args: P.args, **kwargs: P.kwargs) -> R:
        return run_operation(function.__name__, lambda: function(*args, **kwargs))

    return located


def run_operation(name: str, build: Callable[[], R]) -> R:
    try:
        graph = current_graph()
    except FusileError as error:
        raise error_at_caller(f"{name}: {error}") from None
    if graph._location is not None:  # Part of a larger op, which takes the blame.
        return build()
    frame = user_frame()
    graph._location = source_location(name, frame.f_code.co_filename, frame.f_lineno)
    try:
        with graph._all_or_nothing():
            return build()
    except (FusileError, TypeError, ValueError, OverflowError) as error:
        if isinstance(error, LocatedError) and not isinstance(error, InvalidType):
            raise
        raise error_at_caller(f"{name}: {reason_of(error)}") from None
    finally:
        graph._location = None


def reason_of(error: Any) -> str:
    return error.reason if isinstance(error, InvalidType) else str(error)

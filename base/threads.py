"""Sharing work that releases the GIL among threads."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def map_in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """The caller is one of the threads, and does it all if no others can start. None outlives the call."""
    pending, results, errors = deque(enumerate(items)), dict[int, R](), list[BaseException]()

    def work() -> None:
        while not errors:
            try:
                number, item = pending.popleft()
            except IndexError:
                return
            try:
                results[number] = function(item)
            except BaseException as error:
                errors.append(error)

    helpers: list[threading.Thread] = []
    try:
        with suppress(RuntimeError):
            for _ in range(min(threads, len(items), len(os.sched_getaffinity(0))) - 1):
                (helper := threading.Thread(target=work, name="fusile-compile")).start()
                helpers.append(helper)
        work()
    finally:
        pending.clear()
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(items))]

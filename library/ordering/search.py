"""Binary search."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...frontend.lang import api as lang
from .keys import key_of


@lang.op("ordering.search")
def search(out: lang.Output, table: lang.Input, values: lang.Input, *, inclusive: bool = False) -> None:
    def count_smaller(index: Any) -> Any:
        key = key_of(values[index])
        return count_while(table.size, lambda at: key_of(table[at]) <= key if inclusive else key_of(table[at]) < key)

    lang.foreach(out, count_smaller)


def count_while(length: Any, holds: Callable[[Any], Any]) -> Any:
    """How many positions a test holds for, given that those come first. The steps depend only on `length`."""
    count, candidates = 0, length
    while candidates > 0:
        step = (candidates + 1) // 2
        count += lang.select(holds(count + step - 1), step, 0)
        candidates -= step
    return count

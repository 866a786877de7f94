"""The positions that sort each line, or the first few of them."""

from __future__ import annotations

from typing import Any

from ...frontend.lang import api as lang
from .keys import key_of, key_type
from .lines import Lines
from .merge_sort import merge_sort
from .radix_sort import radix_sort


@lang.op("ordering.argsort")
def argsort(out: lang.Output, x: lang.Input, *, axis: int, descending: bool = False) -> None:
    lines = Lines(x.shape, axis)

    def read(line: Any, position: Any) -> Any:
        key = key_of(x[lines.index(lines.place(line), position)])
        return ~key if descending else key

    def write(line: Any, rank: Any, position: Any) -> None:
        out[lines.index(lines.place(line), rank)] = position

    sort = merge_sort if lang.target().is_gpu else radix_sort
    sort(lines.count, lines.length, min(out.shape[axis], lines.length), key_type(x.dtype), read, write)

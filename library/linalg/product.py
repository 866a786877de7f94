"""A matmul's operands as a batch of plain matrices."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang

# So many products are summed at a time, which keeps long sums accurate.
LONGEST_SUM = 512


class Product:
    """If all batches share `b`, their rows count as one tall matrix."""

    def __init__(self, out: lang.Ref, a: lang.Ref, b: lang.Ref, is_packed: bool) -> None:
        self.out, self.a, self.b = out, a, b
        self.is_packed = is_packed  # Whether `b` lies in padded panels.
        shape: Any = b.shape
        *self.batch_shape, self.depth, self.columns = shape
        self.row_shape = out.shape[len(self.batch_shape) : -1]
        self.batches: Any = math.prod(self.batch_shape)
        self.rows: Any = math.prod(self.row_shape)  # pyright: ignore
        self.sum_type = out.dtype.accumulator

    def matrices(self, batch: Any) -> Matrices:
        at, rows = lang.unravel(batch, self.batch_shape), self.row_shape
        a, b, out = Matrix(self.a, at, rows), Matrix(self.b, at, (self.depth,)), Matrix(self.out, at, rows)
        return Matrices(a, b, out, self.sum_type)


@dataclass(frozen=True)
class Matrices:
    """One batch's factors and result. Each has a `shape`, a `dtype` and subscripts, so tiles can be cut from it."""

    left: Any
    right: Any
    result: Any
    sum_type: DType

    def a(self, row: Any, k: Any) -> Any:
        return self.left[row, k].astype(self.sum_type)

    def b(self, k: Any, column: Any) -> Any:
        return self.right[k, column].astype(self.sum_type)

    def store(self, row: Any, column: Any, value: Any) -> None:
        self.result[row, column] = value

    def rows_of_a(self, top: Any, height: int, first_k: Any, depth: Any) -> list[Callable[[Any], Any]]:
        """For each row of a register tile, its element at a k within a slice. Rows past the end repeat the last."""
        rows = [min(top + r, self.left.shape[0] - 1) for r in lang.static_range(height)]
        return [lambda k, row=row: self.a(row, first_k + k) for row in rows]


@dataclass(frozen=True)
class Matrix:
    """One batch of a tensor, with all the axes between the batch's and the last as its rows."""

    tensor: lang.Ref
    batch: tuple[Any, ...]
    row_shape: tuple[Any, ...]

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[Any, Any]:
        return math.prod(self.row_shape), self.tensor.shape[-1]

    def __getitem__(self, at: tuple[Any, Any]) -> Any:
        return self.tensor[self._coordinate(*at)]

    def __setitem__(self, at: tuple[Any, Any], value: Any) -> None:
        self.tensor[self._coordinate(*at)] = value

    def prefetch(self, row: Any, column: Any) -> None:
        self.tensor.prefetch(*self._coordinate(row, column))

    def _coordinate(self, row: Any, column: Any) -> tuple[Any, ...]:
        return (*self.batch, *lang.unravel(row, self.row_shape), column)


def dot(term: Callable[[Any], tuple[Any, Any]], count: Any, dtype: DType) -> Any:
    """The sum of `count` products, taken in slices."""
    total = lang.cast(0, dtype)
    for first in range(0, count, LONGEST_SUM):
        part = lang.cast(0, dtype)
        for k in range(first, min(first + LONGEST_SUM, count)):
            part = lang.fma(*term(k), part)
        total += part
    return total

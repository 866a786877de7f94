"""A matmul's operands as a batch of plain matrices."""

from __future__ import annotations

import math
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
        return Matrices(self, lang.unravel(batch, self.batch_shape))


@dataclass(frozen=True)
class Matrices:
    """One batch's matrices, by row and column, in the type that sums are taken in."""

    product: Product
    batch: tuple[Any, ...]

    def a(self, row: Any, k: Any) -> Any:
        product = self.product
        return product.a[(*self.batch, *lang.unravel(row, product.row_shape), k)].astype(product.sum_type)

    def b(self, k: Any, column: Any) -> Any:
        return self.product.b[(*self.batch, k, column)].astype(self.product.sum_type)

    def store(self, row: Any, column: Any, value: Any) -> None:
        product = self.product
        product.out[(*self.batch, *lang.unravel(row, product.row_shape), column)] = value

    def views(self) -> tuple[Matrix, Matrix, Matrix]:
        """`a`, `b` and the result, in their own dtypes, to cut tiles from."""
        product, rows = self.product, self.product.row_shape
        a, out = Matrix(product.a, self.batch, rows), Matrix(product.out, self.batch, rows)
        return a, Matrix(product.b, self.batch, (product.depth,)), out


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

    def _coordinate(self, row: Any, column: Any) -> tuple[Any, ...]:
        return (*self.batch, *lang.unravel(row, self.row_shape), column)

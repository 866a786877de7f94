"""A matmul's operands as a batch of plain matrices."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ...frontend.lang import api as lang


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

"""Quantized weights as the right-hand side of the matmul's own classes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from ...base.dtypes import DType
from ...frontend.lang import api as lang
from ..linalg.grouped import Groups
from .formats import Format


@dataclass(frozen=True)
class Weights:
    """A matrix of which each row of `blocks` is a column, or a stack of those. `batch` picks one from a stack."""

    blocks: lang.Ref
    stored: Format
    batch: tuple[Any, ...] = ()
    dtype = DType.float32

    @property
    def shape(self) -> tuple[Any, ...]:
        *stack, columns, size = self.blocks.shape[len(self.batch) :]
        return (*stack, self.stored.encoding.elements_in(int(size)), columns)


class QuantizedGroups(Groups):
    def matrix(self, number: Any) -> Weights:
        return replace(self.b, batch=(number,))

"""Lists of tensors that a run-time value can index."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...base.dtypes import DType
from ...base.errors import FusileError
from ...ir.builder import Index, Operand, Scalar
from .pointers import Pointer
from .refs import Input
from .state import builder


@dataclass(frozen=True, eq=False)
class ChosenTensor:
    """A tensor that was chosen at run time, and so is reached through a pointer. It is indexed like any other."""

    start: Pointer
    shape: tuple[Any, ...]

    @property
    def dtype(self) -> DType:
        return self.start.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Index:
        return math.prod(self.shape)

    def pointer(self, *at: Index) -> Pointer:
        return self.element(at) if at else self.start

    def element(self, key: Any) -> Pointer:
        at = key if isinstance(key, tuple | list) else (key,)
        if len(at) != self.ndim:
            raise FusileError(f"the list's tensors take {self.ndim} coordinates, not {len(at)}")
        return self.start + functools.reduce(
            lambda offset, axis: offset * self.shape[axis] + at[axis], range(len(at)), 0
        )

    def __getitem__(self, key: Any) -> Scalar:
        return self.element(key)[0]

    def __setitem__(self, key: Any, value: Operand) -> None:
        self.element(key)[0] = value

    def __iter__(self) -> Any:
        raise FusileError("loop over the tensor's coordinates, as in `for i in range(x.shape[0])`")


class TensorList(list[Any]):
    """A list whose length is known at compile time."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, Scalar):
            return super().__getitem__(key)
        if len({(each.dtype, each.ndim) for each in self}) != 1:
            raise FusileError("a run-time index needs a list of tensors that all have one dtype and one rank")

        def chosen(options: Sequence[Any]) -> Any:
            return functools.reduce(
                lambda rest, n: builder().select(key == n, options[n], rest), range(1, len(self)), options[0]
            )

        address = chosen([each.pointer().address for each in self])
        shape = tuple(_as_index(chosen(sizes)) for sizes in zip(*(each.shape for each in self), strict=True))
        return ChosenTensor(
            Pointer(address, 0, self[0].dtype, next((x for x in self if isinstance(x, Input)), None)), shape
        )


class TensorTable:
    """A list whose length is known only at run time. `table` has a row for each tensor: its address, then its sizes."""

    def __init__(self, table: Input, dtype: DType, *, is_input: bool) -> None:
        self._table, self._dtype, self._is_input = table, dtype, is_input
        self.length = table.shape[0]

    def __getitem__(self, number: Any) -> ChosenTensor:
        if isinstance(number, int) and number < 0:
            number += self.length
        address, *shape = (self._table[number, column] for column in range(int(self._table.shape[1])))
        start = Pointer(address.astype(DType.uint64), 0, self._dtype, self._table if self._is_input else None)
        return ChosenTensor(start, tuple(map(_as_index, shape)))

    def __iter__(self) -> Any:
        raise FusileError("this list's length is known only at run time; write `for x in xs` or `range(len(xs))`")


def _as_index(size: Any) -> Index:
    return builder().index(builder().expression(size))

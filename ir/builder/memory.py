"""Loads, stores and operations across lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects import vector
from xdsl.dialects.builtin import DenseArrayBase, i64
from xdsl.ir import SSAValue

from ...base.dtypes import DType
from ...base.limits import LINE_BYTES
from .. import kernel
from ..attributes import scalar_type, type_of
from ..expr import leaves, substitute
from ..scalar_ops import AnyOp
from ..text import LANE
from .arithmetic import ArithmeticBuilder
from .core import common_lanes
from .scalar import Operand, Scalar


class MemoryBuilder(ArithmeticBuilder):
    def _mask_for(self, lanes: int) -> list[SSAValue]:
        """An access that all lanes share needs no mask, because at least one lane is running."""
        return [] if self.mask is None or lanes == 1 else [self.splat(self.mask, lanes).ssa]

    def load(self, ref: SSAValue, at: Sequence[Operand], *, flat: bool = False) -> Scalar:
        index_map, variables, lanes = self.pack([self.expression(coordinate) for coordinate in at])
        dtype = type_of(ref).dtype
        operands = [ref, *variables, *self._mask_for(lanes)]
        op = self.insert(kernel.LoadOp.make(operands, [scalar_type(dtype, lanes)], map=index_map, flat=flat))
        return self.scalar(op.results[0], dtype, lanes)

    def store(
        self, ref: SSAValue, at: Sequence[Operand], value: Operand, *, flat: bool = False, asynchronous: bool = False
    ) -> None:
        index_map, variables, lanes = self.pack([self.expression(coordinate) for coordinate in at])
        element = self.cast(value, type_of(ref).dtype)
        lanes = common_lanes({lanes, element.lanes})
        operands = [ref, *variables, self.splat(element, lanes).ssa, *self._mask_for(lanes)]
        self.insert(kernel.StoreOp.make(operands, map=index_map, flat=flat, asynchronous=asynchronous))

    def prefetch(self, ref: SSAValue, at: Sequence[Operand], *, flat: bool = False) -> None:
        """It is only a hint. Of a vector, it takes a lane for each cache line that neighbours would fill."""
        dims = [self.expression(coordinate) for coordinate in at]
        counters = [leaf for leaf in leaves(*dims) if leaf.name == LANE.name]
        for lane in range(0, self._lanes_of(dims), LINE_BYTES // type_of(ref).dtype.itemsize):
            index_map, variables, lanes = self.pack([substitute(dim, dict.fromkeys(counters, lane)) for dim in dims])
            if lanes == 1:
                self.insert(kernel.PrefetchOp.make([ref, *variables], map=index_map, flat=flat))

    def atomic(
        self, kind: str, ref: SSAValue, at: Sequence[Operand], values: Sequence[Operand], *, flat: bool = False
    ) -> Scalar:
        """Update one element, and give its old value. `kind` is one of `kernel.atomic`'s, or `compare_exchange`."""
        index_map, variables, _ = self.pack([self.expression(coordinate) for coordinate in at])
        dtype = type_of(ref).dtype
        operands = [ref, *variables, *(self.cast(value, dtype).ssa for value in values)]
        op_class, named = (kernel.CompareExchangeOp, None) if len(values) == 2 else (kernel.AtomicOp, kind)
        op = self.insert(op_class.make(operands, [scalar_type(dtype)], map=index_map, flat=flat, kind=named))
        return self.scalar(op.result, dtype)

    def address(self, ref: SSAValue, offset: Operand) -> Scalar:
        index_map, variables, _ = self.pack([self.expression(offset)])
        op = self.insert(kernel.AddressOp.make([ref, *variables], [scalar_type(DType.int64)], map=index_map, flat=True))
        return self.scalar(op.result, DType.uint64)

    def has_failed(self) -> Scalar:
        return self.scalar(self.insert(kernel.HasFailedOp.make([], [scalar_type(DType.bool)])).result, DType.bool)

    def check(self, number: int, failed: Scalar, value: Scalar) -> None:
        lanes = common_lanes({failed.lanes, value.lanes})
        if self.mask is not None and lanes > 1:
            failed = failed & self.mask
        operands = [self.splat(failed, lanes).ssa, self.convert(value, DType.int64, lanes).ssa]
        self.insert(kernel.CheckOp.make(operands, number=number))

    def any_lane(self, mask: Scalar) -> Scalar:
        return mask if mask.lanes == 1 else self.pure(AnyOp, [mask.ssa], DType.bool, 1)

    def lane(self, value: Scalar, number: int) -> Scalar:
        if value.lanes == 1:
            return value
        position = {"static_position": DenseArrayBase.from_list(i64, [number])}
        return self.pure(vector.ExtractOp, [value.ssa], value.dtype, 1, {**position})

    def shuffle(self, value: Scalar, numbers: Sequence[int], second: Scalar | None = None) -> Scalar:
        """A vector of the given lanes, whose numbers run on into a second vector."""
        if len(numbers) == 1:
            return self.lane(value, numbers[0])
        mask = {"mask": DenseArrayBase.from_list(i64, list(numbers))}
        sources = [value.ssa, (value if second is None else second).ssa]
        return self.pure(vector.ShuffleOp, sources, value.dtype, len(numbers), {**mask})

    def across_lanes(self, values: Sequence[Scalar], combine: Callable[[Any, Any], Sequence[Scalar]]) -> list[Scalar]:
        """Combine the lanes of a tuple of vectors pairwise, until one is left."""
        lanes = common_lanes({value.lanes for value in values})
        while lanes > 1:
            values, lanes = [self.splat(value, lanes) for value in values], lanes // 2
            low, high = ([self.shuffle(v, range(start, start + lanes)) for v in values] for start in (0, lanes))
            values = combine(low, high)
        return list(values)

"""A grid's tensor maps. Each is a parameter of 128 bytes, which the driver fills in on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import SSAValue

from ...base.abi import CallState, Services
from ...base.tensor_maps import (
    DATA_TYPE_CODES,
    PROMOTE_128_BYTES,
    SWIZZLE_CODES,
    TENSOR_MAP_ALIGNMENT,
    TENSOR_MAP_BYTES,
)
from ...ir import kernel
from ...ir.attributes import type_of
from ...ir.expr import Dim, product
from ..functions import STATE, Function
from ..llvm import I8, I32, I64, POINTER, Value, ir

# Without the last, LLVM copies the map to local memory, where TMA cannot read it.
PARAMETER_ATTRIBUTES = 'byval([128 x i8]) align 64 "nvvm.grid_constant"'
TMA_REFUSAL = (
    "TMA cannot take one of its tensors: none may be empty, and rows must be multiples of 16 bytes; "
    "test lang.intrinsics.suits_tma first"
)

_NOT_INTERLEAVED = _FILL_WITH_ZEROS = 0


@dataclass(frozen=True)
class TensorMap:
    ref: SSAValue
    shape: tuple[Dim, ...]
    box: tuple[int, ...]
    swizzle: int

    @staticmethod
    def of(op: kernel.TensorMapOp) -> TensorMap:
        return TensorMap(op.ref, op.index.results, op.box.data, op.swizzle.data)


def tensor_maps_in(grid: kernel.GridOp) -> list[TensorMap]:
    return [*dict.fromkeys(TensorMap.of(op) for op in grid.walk() if isinstance(op, kernel.TensorMapOp))]


def encode(host: Function, wanted: TensorMap) -> tuple[Value, Value]:
    """The map's memory, and the driver's result. The driver lists the axes from the last."""
    emit, dtype, rank = host.emit, type_of(wanted.ref).dtype, len(wanted.shape)

    def array(element: Any, values: Sequence[Value]) -> Value:
        memory = emit.stack_slot(ir.ArrayType(element, rank))
        for number, value in enumerate(reversed(values)):
            emit.store(value, emit.at(memory, number, element))
        return memory

    memory = emit.stack_slot(ir.ArrayType(I8, TENSOR_MAP_BYTES), TENSOR_MAP_ALIGNMENT)
    strides = [host.size(product(wanted.shape[axis:]) * dtype.itemsize) for axis in range(1, rank)]
    tensor = [host.values[wanted.ref], array(I64, [*map(host.size, wanted.shape)]), array(I64, strides)]
    box = [array(I32, [*map(I32, wanted.box)]), array(I32, [I32(1)] * rank)]
    options = map(I32, (_NOT_INTERLEAVED, SWIZZLE_CODES[wanted.swizzle], PROMOTE_128_BYTES, _FILL_WITH_ZEROS))
    services = emit.get_field(host.values[STATE], CallState.services, POINTER)
    function = emit.get_field(services, Services.encode_tensor_map, POINTER)
    return memory, emit.call_pointer(
        function, I32, [memory, I32(DATA_TYPE_CODES[dtype]), I32(rank), *tensor, *box, *options]
    )

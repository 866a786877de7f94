"""Updates that other threads cannot interrupt. Each takes a tensor or a pointer, and gives the element's old value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xdsl.ir import SSAValue

from ...base.dtypes import DType, integer_type
from ...base.errors import FusileError
from ...ir import kernel
from ...ir.attributes import type_of
from ...ir.builder import Operand, Scalar
from ...ir.builder.core import common_lanes
from .lists import ChosenTensor
from .pointers import Pointer
from .refs import Ref
from .state import builder, current


def atomic_add(memory: Ref | Pointer, index: Any, value: Operand) -> Scalar:
    """`memory[index] += value`, indivisibly. A sum of floats depends on the order in which the threads arrive."""
    return _atomic("add", memory, index, [value])


def atomic_min(memory: Ref | Pointer, index: Any, value: Operand) -> Scalar:
    """`memory[index] = min(memory[index], value)`, indivisibly."""
    return _atomic("minimum", memory, index, [value])


def atomic_max(memory: Ref | Pointer, index: Any, value: Operand) -> Scalar:
    """`memory[index] = max(memory[index], value)`, indivisibly."""
    return _atomic("maximum", memory, index, [value])


def atomic_and(memory: Ref | Pointer, index: Any, value: Operand) -> Scalar:
    """`memory[index] &= value`, indivisibly."""
    return _atomic("and", memory, index, [value])


def atomic_or(memory: Ref | Pointer, index: Any, value: Operand) -> Scalar:
    """`memory[index] |= value`, indivisibly."""
    return _atomic("or", memory, index, [value])


def atomic_exchange(memory: Ref | Pointer, index: Any, value: Operand) -> Scalar:
    """`memory[index] = value`, indivisibly."""
    return _atomic("exchange", memory, index, [value])


def atomic_compare_exchange(memory: Ref | Pointer, index: Any, expected: Operand, value: Operand) -> Scalar:
    """`memory[index] = value` if it has the bits of `expected`, indivisibly."""
    return _atomic("compare_exchange", memory, index, [expected, value])


def _atomic(kind: str, memory: Ref | Pointer, index: Any, values: Sequence[Operand]) -> Scalar:
    into = builder()
    if isinstance(memory, ChosenTensor):
        memory, index = memory.element(index), 0
    if not isinstance(memory, Ref | Pointer):
        raise FusileError(f"an atomic takes a tensor and an index, as in lang.atomic_add(out, i, 1), not {memory!r}")
    if memory.dtype is DType.bool or (kind in ("and", "or") and memory.dtype.is_float):
        raise FusileError(f"there is no atomic {kind} of {memory.dtype}; use a tensor of integers")
    if memory.dtype.bits == 8 and current().target.is_gpu:
        raise FusileError(f"a GPU has no atomics of {memory.dtype}; use a tensor of 16 bits or more")
    is_flat = isinstance(memory, Pointer)
    ref = memory._memory(to_write=True) if is_flat else memory._writable_ssa
    at = [memory._moved(index)] if is_flat else [*map(into.index, memory._coordinates(index))]
    operands = [into.cast(value, memory.dtype) for value in values]
    lanes = common_lanes({x.lanes for x in (*at, *operands, into.mask) if isinstance(x, Scalar)})
    if lanes == 1:
        return _update(kind, ref, at, operands, is_flat)

    def one_lane(number: int) -> list[Scalar]:
        here = [into.lane(x, number) if isinstance(x, Scalar) else x for x in at]
        with into.masked(None):
            return [_update(kind, ref, here, [into.lane(x, number) for x in operands], is_flat)]

    old = into.convert(0, memory.dtype, lanes)
    for number in range(lanes):
        running = into.mask is None or into.lane(into.mask, number)
        (found,) = into.branch(running, lambda number=number: one_lane(number), lambda: [into.cast(0, memory.dtype)])
        old = into.select(into.lanes(lanes) == number, found, old)
    return old


def _update(kind: str, ref: SSAValue, at: Sequence[Any], values: Sequence[Any], is_flat: bool) -> Scalar:
    into, dtype = builder(), type_of(ref).dtype
    is_narrow_for_target = dtype.bits < 32 and current().target.is_gpu
    if kind == "compare_exchange" or (kernel.AtomicOp.takes(kind, dtype) and not is_narrow_for_target):
        return into.atomic(kind, ref, at, values, flat=is_flat)
    bits = integer_type(dtype.bits, signed=True)

    def attempt(carried: list[Scalar]) -> list[Scalar]:
        guess = carried[0]
        wanted = values[0] if kind == "exchange" else into.apply(kind, guess, values[0])
        found = into.atomic("compare_exchange", ref, at, [guess, wanted], flat=is_flat)
        return [found, found.bitcast(bits) != guess.bitcast(bits)]

    return into.loop_while([into.cast(0, dtype), True], lambda carried: carried[1], attempt)[0]

"""What a GPU's threads do together. A `mask` has a bit for each lane of the warp that must take part."""

from __future__ import annotations

from typing import Any

from ...base.dtypes import DType, integer_type
from ...base.errors import FusileError
from ...base.limits import ALL_LANES
from ...ir import kernel
from ...ir.attributes import scalar_type
from ...ir.builder import Builder, Operand, Scalar
from .gpu import running_grid
from .state import builder


def thread_builder(what: str) -> Builder:
    """The builder, for something that a thread does as a whole."""
    running_grid(f"lang.{what}")
    if builder().mask is not None:
        raise FusileError(f"lang.{what} cannot be under a condition on a vector")
    return builder()


def _word(value: Operand) -> Any:
    into = builder()
    word = into.cast(into.cast(into.index(into.expression(value)), DType.int64), DType.uint32)
    if word.lanes > 1:
        raise FusileError("a lane or a mask of lanes is one integer, not a vector")
    return word.ssa


def barrier() -> None:
    """Wait until all threads of the block are here. After it, each sees what the others stored before it."""
    thread_builder("barrier").insert(kernel.BarrierOp.make())


def warp_barrier(mask: Operand = ALL_LANES) -> None:
    """Like `barrier`, for the lanes of a warp."""
    thread_builder("warp_barrier").insert(kernel.BarrierOp.make([_word(mask)]))


def fence(scope: str = "device") -> None:
    """Make this thread's earlier stores visible before its later ones, to the "block", "device" or "system"."""
    if scope not in kernel.FENCE_SCOPES:
        raise FusileError(f"a fence's scope is one of {', '.join(map(repr, kernel.FENCE_SCOPES))}, not {scope!r}")
    thread_builder("fence").insert(kernel.FenceOp.make(scope=scope))


def shuffle(value: Operand, lane: Operand, mask: Operand = ALL_LANES) -> Scalar:
    """The value that a lane of the warp has."""
    return _shuffle("index", value, lane, mask)


def shuffle_up(value: Operand, distance: Operand, mask: Operand = ALL_LANES) -> Scalar:
    """The value of the lane that is `distance` below this one, or this one's own if there is none."""
    return _shuffle("up", value, distance, mask)


def shuffle_down(value: Operand, distance: Operand, mask: Operand = ALL_LANES) -> Scalar:
    """The value of the lane that is `distance` above this one, or this one's own if there is none."""
    return _shuffle("down", value, distance, mask)


def shuffle_xor(value: Operand, bits: Operand, mask: Operand = ALL_LANES) -> Scalar:
    """The value of the lane whose number differs from this one's in `bits`."""
    return _shuffle("xor", value, bits, mask)


def _shuffle(mode: str, value: Operand, lane: Operand, mask: Operand) -> Scalar:
    into = thread_builder("shuffle")
    (own,) = into.unify([value])
    if own.lanes > 1:
        raise FusileError("a shuffle moves one number, not a vector")

    def moved(word: Scalar) -> Scalar:
        op = kernel.ShuffleOp.make(
            [word.astype(DType.uint32).ssa, _word(lane), _word(mask)], [scalar_type(DType.int32)], mode=mode
        )
        return into.scalar(into.insert(op).result, DType.uint32)

    if own.dtype is DType.bool:
        return moved(own) != 0
    bits = own.bitcast(integer_type(own.dtype.bits, signed=False))
    result = moved(bits).astype(bits.dtype)
    if own.dtype.bits == 64:
        result |= moved(bits >> 32).astype(bits.dtype) << 32
    return result.bitcast(own.dtype)


def ballot(condition: Operand, mask: Operand = ALL_LANES) -> Scalar:
    """A uint32 with a bit for each lane of the warp in which the condition holds."""
    into = thread_builder("ballot")
    test = into.cast(into.truth(condition), DType.bool)
    if test.lanes > 1:
        raise FusileError("a vote takes one condition, not a vector")
    return into.scalar(
        into.insert(kernel.BallotOp.make([test.ssa, _word(mask)], [scalar_type(DType.int32)])).result, DType.uint32
    )


def warp_any(condition: Operand, mask: Operand = ALL_LANES) -> Scalar:
    """Whether the condition holds in any lane of the warp."""
    return ballot(condition, mask) != 0


def warp_all(condition: Operand, mask: Operand = ALL_LANES) -> Scalar:
    """Whether the condition holds in every lane of the warp."""
    into = builder()
    return ballot(~into.cast(into.truth(condition), DType.bool), mask) == 0

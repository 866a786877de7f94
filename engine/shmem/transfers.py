"""One-sided calls. In an op's code they are compiled, and outside any graph they are made now."""

from __future__ import annotations

import math
import numbers
import sys
from typing import Any

from ...base.arrays import densified
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.ranks import Call, Word
from ...runtime.gpu.tensors import GpuTensor
from ...runtime.ranks.heaps import SIGNAL_BYTES
from ...runtime.ranks.recipes import LARGEST
from ...runtime.tensor import Tensor
from ..model_inputs import as_tensor
from .heap import heap

Words = dict[int, Any]


def put(destination: Any, source: Any, rank: Any, *, offset: Any = 0) -> None:
    """Copy all of `source` into a rank's symmetric `destination`, from its element `offset` on, in row-major order.

    `source` may be changed at once. The copy has landed after a `quiet` or a `barrier`.
    """
    caller = _caller()
    caller.call(Call.PUT, _copying(caller, destination, source, rank, offset, Word.SOURCE))


def get(destination: Any, source: Any, rank: Any, *, offset: Any = 0) -> None:
    """Fill `destination` from a rank's symmetric `source`, from its element `offset` on."""
    caller = _caller()
    caller.call(Call.GET, _copying(caller, source, destination, rank, offset, Word.TARGET))


def put_signal(
    destination: Any,
    source: Any,
    signals: Any,
    value: Any,
    rank: Any,
    *,
    offset: Any = 0,
    index: Any = 0,
    add: bool = False,
) -> None:
    """`put`, and once that has landed, set the rank's `signals[index]` to `value`, or with `add`, add to it.

    `signals` is a symmetric tensor of int64, whose elements are never negative.
    """
    caller = _caller()
    words = _copying(caller, destination, source, rank, offset, Word.SOURCE) | _signal(caller, signals, index, value)
    caller.call(Call.PUT_SIGNAL, words | {Word.OPTION: int(bool(add))})


def atomic_add(signals: Any, value: Any, rank: Any, *, index: Any = 0) -> None:
    """Add to a rank's `signals[index]`, indivisibly."""
    caller = _caller()
    words = _signal(caller, signals, index, value) | {Word.PEER: caller.number(rank, "rank"), Word.OPTION: 1}
    caller.call(Call.ATOMIC_ADD, words)


def wait_until(signals: Any, comparison: str, value: Any, *, index: Any = 0) -> None:
    """Wait until this rank's `signals[index]` is ">=" or "==" a value. What was put before it can then be read."""
    if not isinstance(comparison, str) or comparison not in (">=", "=="):
        raise FusileError(f'the comparison is ">=" or "==", not {comparison!r}')
    caller, is_exact = _caller(), comparison == "=="
    words = _signal(caller, signals, index, value)
    caller.call(Call.WAIT_UNTIL, words | {Word.OPTION: int(is_exact), Word.MOST: value if is_exact else LARGEST})


def fence() -> None:
    """Let this rank's earlier puts and additions land on each rank before its later ones. It waits as `quiet` does."""
    quiet()


def quiet() -> None:
    """Wait until this rank's puts and additions have landed."""
    _caller().call(Call.QUIET, {})


def barrier() -> None:
    """`quiet`, and wait for all ranks. Then each sees what the others have put."""
    _caller().call(Call.BARRIER, {})


def _copying(caller: _Now | _InOp, symmetric: Any, own: Any, rank: Any, offset: Any, side: Word) -> Words:
    far, near = caller.memory(symmetric, is_written=side is Word.SOURCE), caller.memory(own, side is Word.TARGET)
    if far.dtype is not near.dtype:
        raise FusileError(f"both tensors must have one dtype, but they have {far.dtype} and {near.dtype}")
    size, start = far.dtype.itemsize, caller.number(offset, "offset")
    words = {Word.SYMMETRIC: caller.address(far), Word.EXTENT: math.prod(far.shape) * size, Word.OFFSET: start * size}
    words |= {side: caller.address(near), Word.COUNT: math.prod(near.shape) * size}
    return {**words, Word.PEER: caller.number(rank, "rank")}


def _signal(caller: _Now | _InOp, signals: Any, index: Any, value: Any) -> Words:
    memory = caller.memory(signals, is_written=True)
    if memory.dtype is not DType.int64:
        raise FusileError(f"signals are int64, not {memory.dtype}")
    return {
        Word.SIGNALS: caller.address(memory),
        Word.SIGNALS_EXTENT: math.prod(memory.shape) * SIGNAL_BYTES,
        Word.SIGNAL_OFFSET: caller.number(index, "index") * SIGNAL_BYTES,
        Word.VALUE: caller.number(value, "value"),
    }


class _Now:
    def __init__(self) -> None:
        self._heap, self._alive = heap(), list[Tensor]()

    def memory(self, given: Any, is_written: bool) -> Any:
        tensor, device = as_tensor(given), self._heap.device
        if is_written and (tensor.device != device or not tensor._is_updatable):
            raise FusileError(f"what is written must be dense and writable, and on the heap's device, {device}")
        tensor = tensor.to(device)
        if isinstance(tensor, GpuTensor):
            tensor._block.write_on(tensor._gpu.stream)
        else:
            tensor = tensor if is_written else Tensor(densified(tensor.to_numpy()))
        self._alive.append(tensor)
        return tensor

    def address(self, tensor: Tensor) -> int:
        return tensor.data_ptr

    def number(self, given: Any, name: str) -> int:
        if not isinstance(given, numbers.Integral) or not -(2**56) < int(given) <= (
            LARGEST if name == "value" else 2**56
        ):
            raise FusileError(f"{name} must be an integer of a sensible size, not {given!r}")
        return int(given)

    def call(self, call: Call, words: Words) -> None:
        self._heap.call(call, words)


class _InOp:
    def __init__(self) -> None:
        from ...frontend.lang import api

        self._lang = api

    def memory(self, given: Any, is_written: bool) -> Any:
        if not isinstance(given, self._lang.Ref) or given.type.layout is not None:
            raise FusileError(f"in an op, shmem takes the op's own dense tensors, not {given!r}")
        if is_written and isinstance(given, self._lang.Input):
            raise FusileError(f"{given._name} is written, or waited for, so it must be a lang.InOut")
        return given

    def address(self, tensor: Any) -> Any:
        return tensor.pointer()

    def number(self, given: Any, _: str) -> Any:
        return self._lang.opaque(given)

    def call(self, call: Call, words: Words) -> None:
        self._lang.intrinsics.communicate(call, words)


def _caller() -> _Now | _InOp:
    """A program that has not loaded the compiler is neither in an op nor in a graph."""
    state, graph = (
        sys.modules.get(f"{__name__.partition('.')[0]}.frontend.{x}") for x in ("lang.state", "graph.graph")
    )
    if state is not None and state.is_tracing():
        return _InOp()
    if graph is not None and graph.is_building():
        raise FusileError("this shmem call would be made once, now, and not when the graph runs; put it in a custom op")
    return _Now()

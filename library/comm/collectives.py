"""The kernels behind `graph.collective`."""

from __future__ import annotations

import math
from typing import Any

from ...base.dtypes import DType, integer_type
from ...base.limits import MAX_RANK
from ...base.ranks import REDUCTIONS, WIRE_DTYPES, Call, Word
from ...frontend.lang import api as lang


@lang.op("comm.collective")
def collective(out: lang.Output, x: lang.Input, *, kind: str, ranks: int, peer: Any, reduction: Any) -> None:
    words = _header(x, ranks) | {Word.ROOT: peer or 0}
    count = x.size if kind in ("all_reduce", "all_gather", "broadcast") else x.size // ranks
    if reduction is None:
        moved = {Word.SOURCE: x.pointer(), Word.TARGET: out.pointer(), Word.COUNT: count * x.dtype.itemsize}
        lang.intrinsics.communicate(Call[kind.upper()], words | moved)
        return
    wire = _Wire(x.dtype, is_ordering=reduction in ("max", "min"), nan_is_last=reduction == "max")
    source, target = (x, out) if wire.dtype is x.dtype else (lang.scratch(wire.dtype, each.shape) for each in (x, out))
    if source is not x:
        lang.foreach(source, lambda at: wire.encoded(x[at]))
    words |= {Word.SOURCE: source.pointer(), Word.TARGET: target.pointer(), Word.COUNT: count}
    words |= {Word.REDUCTION: REDUCTIONS.index(reduction), Word.WIRE: WIRE_DTYPES.index(wire.dtype)}
    lang.intrinsics.communicate(Call[kind.upper()], words)
    if target is not out:
        lang.foreach(out, lambda at: wire.decoded(target[at]))


@lang.op("comm.send")
def send(_: lang.Output, x: lang.Input, *, kind: str, ranks: int, peer: int, reduction: Any) -> None:
    lang.intrinsics.communicate(Call.SEND, _message(x, ranks, peer) | {Word.SOURCE: x.pointer()})


@lang.op("comm.recv")
def receive(out: lang.Output, *, kind: str, ranks: int, peer: int, reduction: Any) -> None:
    lang.intrinsics.communicate(Call.RECV, _message(out, ranks, peer) | {Word.TARGET: out.pointer()})


def _message(tensor: lang.Ref, ranks: int, peer: int) -> dict[int, Any]:
    return _header(tensor, ranks) | {Word.PEER: peer, Word.COUNT: tensor.size * tensor.dtype.itemsize}


def _header(tensor: lang.Ref, ranks: int) -> dict[int, Any]:
    shape: Any = tensor.shape
    sizes = shape if len(shape) <= MAX_RANK else (*shape[: MAX_RANK - 1], math.prod(shape[MAX_RANK - 1 :]))
    known = {Word.RANKS: ranks, Word.DTYPE: tensor.dtype.value, Word.AXES: len(shape)}
    return {**known, **{Word.SHAPE + axis: size for axis, size in enumerate(sizes)}}


class _Wire:
    """The form in which an engine reduces elements.

    16-bit floats are summed in float32. An engine's maximum may drop a NaN, so floats are compared as the signed
    integers that have their order, with NaN at the end that wins.
    """

    def __init__(self, dtype: DType, *, is_ordering: bool, nan_is_last: bool) -> None:
        self.own, self.is_ordering = dtype, is_ordering
        self.integer = integer_type(max(dtype.bits, 32))
        self.dtype = dtype.accumulator if dtype.is_float and not is_ordering else self.integer
        self.nan = self.integer.highest if nan_is_last else self.integer.lowest
        self.is_unsigned = dtype.is_integer and dtype.lowest == 0 and dtype.bits >= 32

    def encoded(self, x: Any) -> Any:
        if self.own.is_float and self.is_ordering:
            return lang.select(x != x, self.nan, self._flipped(x.astype(self.own.accumulator).bitcast(self.integer)))
        return x.bitcast(self.integer) ^ self._sign if self.is_unsigned else x.astype(self.dtype)

    def decoded(self, x: Any) -> Any:
        if self.own.is_float and self.is_ordering:
            return self._flipped(x).bitcast(self.own.accumulator)  # Both ends are NaNs.
        return (x ^ self._sign).bitcast(self.own) if self.is_unsigned else x

    @property
    def _sign(self) -> Any:
        return self.integer.lowest if self.is_ordering else 0

    def _flipped(self, bits: Any) -> Any:
        """A negative float's other bits run backwards."""
        return bits ^ (bits >> (self.integer.bits - 1) & self.integer.highest)

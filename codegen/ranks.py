"""Calls between ranks: how a kernel function makes one, and the function that follows `base.ranks`' recipes."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Sequence
from typing import Any

from ..base.abi import CallState, Services
from ..base.ranks import CALL_FAILED, COMMUNICATE, IS_OUTSIDE, MAX_ARGUMENTS, WORD_COUNT, Argument, Recipes, Step, Word
from ..base.target import Target
from .llvm import I32, I64, POINTER, Emitter, Value, ir

_NANOSECONDS = 10**9
# A rank that has waited for this long sleeps between its tries, and leaves its core to one that is busy.
_SPIN_NANOSECONDS, _NAP_MICROSECONDS = 20_000_000, 50


def emit_call(emit: Emitter, state: Value, fields: Sequence[int], values: Sequence[Value]) -> None:
    """After anything has failed, the other ranks are no longer kept to this one's calls."""
    with emit.if_then(emit.icmp_signed("==", emit.get_field(state, CallState.failed_check), I64(0))):
        words = emit.stack_slot(array := ir.ArrayType(I64, WORD_COUNT))
        emit.store(array(None), words)
        for field, value in (*zip(fields, values, strict=True), (Word.STREAM, emit.get_field(state, CallState.stream))):
            emit.store(value, emit.at(words, int(field), I64))
        services = emit.get_field(state, CallState.services, POINTER)
        function, recipes = (emit.get_field(services, x, POINTER) for x in (Services.communicate, Services.recipes))
        reason = emit.call_pointer(function, I64, [recipes, words])
        with emit.if_then(emit.icmp_signed("!=", reason, I64(0)), likely=False):
            emit.set_field(state, CallState.failed_check, I64(CALL_FAILED))
            emit.set_field(state, CallState.failed_value, reason)


def emit_follower(target: Target) -> Any:
    module = ir.Module("fusile_ranks")
    module.triple = target.triple
    emit = Emitter(module, IS_OUTSIDE, I32, [I64] * 3, exported=True)
    value, least, most = emit.function.args
    emit.ret(emit.zext(emit.or_(emit.icmp_signed("<", value, least), emit.icmp_signed(">", value, most)), I32))
    _Follower(Emitter(module, COMMUNICATE, I64, [POINTER] * 2, exported=True)).emit_all()
    return module


class _Follower:
    def __init__(self, emit: Emitter) -> None:
        self.emit, (self.recipes, self.words) = emit, emit.function.args
        # The running step, when its wait began or 0, and the seconds of that wait that have been reported.
        self.step, self.began, self.reported = (emit.stack_slot(I64) for _ in range(3))

    def emit_all(self) -> None:
        emit = self.emit
        emit.store(emit.ptrtoint(self.words, I64), emit.at(self.words, int(Word.SELF), I64))
        table = emit.at(self.recipes, Recipes.steps.offset)
        emit.store(emit.load(emit.at(table, self._word(I64(Word.CALL.value)), POINTER), typ=POINTER), self.step)
        emit.store(I64(0), self.began)
        with emit.forever() as after:
            step = emit.load(self.step, typ=POINTER)
            function = emit.get_field(step, Step.function, POINTER)
            emit.leave_if(emit.icmp_unsigned("==", function, POINTER(None)), after)
            # C lets a function ignore further arguments, and takes a narrower one from the low bits.
            status = emit.call_pointer(function, I32, [self._argument(step, n) for n in range(MAX_ARGUMENTS)])
            status = emit.mul(emit.sext(status, I64), emit.get_field(step, Step.is_checked))
            back = emit.get_field(step, Step.back)
            with emit.if_else(emit.icmp_signed("==", status, I64(0))) as (succeeded, failed):
                with succeeded:
                    emit.store(emit.at(step, ctypes.sizeof(Step)), self.step)
                    with emit.if_then(emit.icmp_signed("!=", back, I64(0))):
                        emit.store(I64(0), self.began)
                with failed:
                    with emit.if_then(emit.icmp_signed("==", back, I64(0))):
                        emit.ret(self._explain(step, status, I64(0)))
                    self._wait(step)
                    emit.store(emit.at(step, emit.mul(back, I64(-ctypes.sizeof(Step)))), self.step)
        emit.ret(I64(0))

    def _word(self, number: Value) -> Value:
        return self.emit.load(self.emit.at(self.words, number, I64), typ=I64)

    def _argument(self, step: Value, number: int) -> Value:
        emit = self.emit
        given = emit.at(step, Step.arguments.offset + number * ctypes.sizeof(Argument))
        first, second = (self._word(emit.get_field(given, field)) for field in (Argument.first, Argument.second))
        value, table = emit.stack_slot(I64), emit.get_field(given, Argument.table, POINTER)
        emit.store(total := emit.add(emit.get_field(given, Argument.constant), emit.add(first, second)), value)
        with emit.if_then(emit.icmp_unsigned("!=", table, POINTER(None))):
            emit.store(emit.load(emit.at(table, total, I64), typ=I64), value)
        return emit.load(value, typ=I64)

    def _explain(self, step: Value, status: Value, seconds: Value) -> Value:
        explain = self.emit.get_field(self.recipes, Recipes.explain, POINTER)
        return self.emit.call_pointer(explain, I64, [step, status, self.words, seconds])

    def _wait(self, step: Value) -> None:
        emit = self.emit
        clock = emit.stack_slot(ir.ArrayType(I64, 2))
        emit.external("clock_gettime", I32, [I32(time.CLOCK_MONOTONIC), clock])
        seconds, rest = (emit.load(emit.at(clock, n, I64), typ=I64) for n in range(2))
        now = emit.add(emit.mul(seconds, I64(_NANOSECONDS)), rest)
        with emit.if_then(emit.icmp_signed("==", emit.load(self.began, typ=I64), I64(0))):
            emit.store(now, self.began)
            emit.store(I64(0), self.reported)
        waited = emit.sub(now, emit.load(self.began, typ=I64))
        with emit.if_else(emit.icmp_signed("<", waited, I64(_SPIN_NANOSECONDS))) as (early, late):
            with early:
                emit.external("sched_yield", I32, [])
            with late:
                emit.external("usleep", I32, [I32(_NAP_MICROSECONDS)])
        seconds = emit.sdiv(waited, I64(_NANOSECONDS))
        with emit.if_then(emit.icmp_signed(">", seconds, emit.load(self.reported, typ=I64))):
            emit.store(seconds, self.reported)
            reason = self._explain(step, I64(0), seconds)
            with emit.if_then(emit.icmp_signed("!=", reason, I64(0))):
                emit.ret(reason)

"""A `Services.observe` that only notes the time, so that it does not distort a kernel of a few microseconds."""

from __future__ import annotations

import time
from typing import Any

from ..base.target import Target
from .llvm import I32, I64, POINTER, VOID, Emitter, ir

STOPWATCH_ENTRY_POINT = "fusile_note_time"


def emit_stopwatch(target: Target, key: int) -> Any:
    """Under the pthread key, a thread that is being timed keeps a log, in rows of three words.

    The first row has how many others are in use, and how many there are. Those have a `timespec` and a step.
    """
    module = ir.Module("stopwatch")
    module.triple = target.triple
    emit = Emitter(module, STOPWATCH_ENTRY_POINT, VOID, [POINTER, I64], exported=True)
    _, step = emit.function.args
    log = emit.external("pthread_getspecific", POINTER, [I32(key)])
    with emit.if_then(emit.icmp_unsigned("!=", log, POINTER(None))):
        used, room = (emit.load(emit.at(log, word, I64), typ=I64) for word in range(2))
        with emit.if_then(emit.icmp_signed("<", used, room)):
            emit.store(number := emit.add(used, I64(1)), log)
            row = emit.at(log, number, ir.ArrayType(I64, 3))
            emit.store(step, emit.at(row, 2, I64))
            emit.external("clock_gettime", I32, [I32(time.CLOCK_MONOTONIC), row])
    emit.ret_void()
    return module

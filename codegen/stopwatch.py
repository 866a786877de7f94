"""A `Services.observe` that only notes the time, so that it does not distort a kernel of a few microseconds."""

from __future__ import annotations

import time
from typing import Any

from ..base.target import Target
from .llvm import I32, I64, POINTER, VOID, Emitter, ir

STOPWATCH_ENTRY_POINT = "fusile_note_time"


def emit_stopwatch(target: Target, key: int) -> Any:
    """Under the pthread key, a thread that is being timed keeps an array with a `timespec` for each step."""
    module = ir.Module("stopwatch")
    module.triple = target.triple
    emit = Emitter(module, STOPWATCH_ENTRY_POINT, VOID, [POINTER, I64], exported=True)
    _, step = emit.function.args
    readings = emit.external("pthread_getspecific", POINTER, [I32(key)])
    with emit.if_then(emit.icmp_unsigned("!=", readings, POINTER(None))):
        reading = emit.at(readings, step, ir.ArrayType(I64, 2))
        emit.external("clock_gettime", I32, [I32(time.CLOCK_MONOTONIC), reading])
    emit.ret_void()
    return module

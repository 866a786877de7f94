"""LLVM ends its process on bad inline assembly, or an intrinsic that the target lacks. So a child tries them first."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from xdsl.dialects import arith

from ..base.target import Target
from ..ir import kernel
from ..ir.attributes import scalar_of
from ..ir.locations import error_at
from . import machine
from .escapes import emit_escape
from .gpu.launches import DeviceModule, emit_launcher
from .llvm import POINTER, VOID, Emitter, ir, value_type
from .scalars import RULES
from .tasks import emit_kernel

_ENTRY = "trial"
_NOISE = ("LLVM ERROR: ", "error: ", "RuntimeError: ")


def check_escapes(codes: Sequence[kernel.FuncOp], target: Target) -> None:
    escapes = {
        code: found for code in codes if (found := [op for op in code.walk() if isinstance(op, kernel.EscapeOp)])
    }
    if not escapes or not (problem := _failure(_kernels(list(escapes), target), target)):
        return
    every = [op for found in escapes.values() for op in found]
    # If each compiles alone, the fault lies in how they meet, as when a label is defined twice.
    alone = ((op, reason) for op in every if (reason := _failure(_alone(op), target)))
    culprit, problem = next(alone, (every[0], problem))
    what = "this inline assembly" if isinstance(culprit, kernel.AsmOp) else culprit.get("callee")
    raise error_at(culprit, f"LLVM cannot compile {what} for {target.name}: {problem}")


def _kernels(codes: list[kernel.FuncOp], target: Target) -> str:
    module, device = ir.Module(), DeviceModule(target)
    for code in codes:
        if target.is_gpu:
            emit_launcher(module, device, code, distinct_arguments=False)
        else:
            emit_kernel(module, code, distinct_arguments=False).linkage = ""
    module = device.llvm if target.is_gpu else module
    Emitter(module, _ENTRY, VOID, [], exported=True).ret_void()
    return str(module)


def _alone(op: kernel.EscapeOp) -> str:
    """A function that does nothing but `op`. Constants stay constants, since some operands have to be."""
    emit = Emitter(ir.Module(), _ENTRY, VOID, [POINTER] * 2, exported=True)
    source, destination = emit.function.args

    def operand(value: Any) -> Any:
        if isinstance(value.owner, arith.ConstantOp):
            return RULES[arith.ConstantOp](emit, value.owner)
        return emit.load(source, typ=value_type(*scalar_of(value)))

    for number, result in enumerate(emit_escape(emit, op, [*map(operand, op.operands)])):
        emit.store(result, emit.at(destination, number << 16))
    emit.ret_void()
    return str(emit.module)


@lru_cache(maxsize=256)
def _failure(text: str, target: Target) -> str | None:
    """What LLVM says against a module, if anything."""
    job = json.dumps(
        {
            "text": text,
            "entry": _ENTRY,
            "triple": target.triple,
            "cpu": target.cpu,
            "features": machine.features_of(target),
        }
    )
    script = str(Path(machine.__file__).with_name("llvm_driver.py"))
    search_path = [entry for entry in sys.path if entry]
    launcher = f"import runpy, sys; sys.path[:] = {search_path!r}; runpy.run_path({script!r}, run_name='__main__')"
    child = subprocess.run(
        [sys.executable, "-c", launcher], input=job, capture_output=True, text=True, errors="replace"
    )
    if child.returncode == 0 and "error" not in child.stderr:
        return None
    lines = [line for line in child.stderr.splitlines() if line.strip()]
    telling = next((line for line in lines if any(mark in line for mark in _NOISE[:2])), lines[0] if lines else "")
    for mark in _NOISE:
        telling = telling.rpartition(mark)[2]
    if "Cannot select" in telling:
        return "the target has no such instruction"
    if "don't have an asm parser" in telling:
        return "llvmlite can assemble only for the architecture that it runs on"
    return telling.strip()[:300] or "it crashes"

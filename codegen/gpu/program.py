"""The host program for a GPU. Its launches do not wait, so it reads the kernels' checks only where it must."""

from __future__ import annotations

import itertools
from typing import Any

from ...base.abi import CallState, Services
from ...ir import host
from ...ir.attributes import type_of
from ..llvm import I8, I32, I64, POINTER, Value, ir
from ..program import Program

_STATUS_BYTES = 16


class GpuProgram(Program):
    def __init__(self, module: Any, program: host.ProgramOp, kernels: dict[str, Any]) -> None:
        super().__init__(module, program, kernels)
        self.emit.set_field(self.state, CallState.driver_error, I64(0))
        counts = [len(op.get("checks") or ()) for op in program.launches]
        self.first_checks = dict(zip(program.launches, itertools.accumulate(counts, initial=0), strict=False))
        self.reporting = self.emit.append_basic_block("reporting") if any(counts) else None

    def _size_to_ask_for(self, size: Value) -> Value:
        return size  # Exactly, so that the simulator sees a small overrun.

    def _launch(self, op: host.LaunchOp) -> None:
        self.call_kernel(op, I64(self.first_checks[op]))
        self._leave_if_failed(self.failure)
        if any(self.sizes.changes(*showing.results) for showing in op.get("showing") or ()):
            self._wait()  # Later, its messages would show other sizes.

    def _on_host(self, memory: Value, op: host.FetchOp) -> Value:
        size = len(op.bound) * type_of(op.source).dtype.itemsize
        copy = self.emit.stack_slot(ir.ArrayType(I8, size))
        self._call_driver(Services.copy_to_host, [copy, memory, I64(size)])
        self._wait()
        return copy

    def _copy(self, target: Value, source: Value, size: Value) -> None:
        self._call_driver(Services.copy_on_device, [target, source, size])

    def _wait(self) -> None:
        """For the launches so far. If one of their checks has failed, the call ends."""
        if self.reporting is not None:
            words = self.emit.at(self.state, CallState.failed_check.offset)
            status = self.emit.get_field(self.state, CallState.device_status, POINTER)
            self._call_driver(Services.copy_to_host, [words, status, I64(_STATUS_BYTES)])
        self._call_driver(Services.synchronize, [])
        if self.reporting is not None:
            self._leave_if_failed(self.reporting)

    def _leave_if_failed(self, destination: Any) -> None:
        emit = self.emit
        emit.leave_if(emit.icmp_signed("!=", emit.get_field(self.state, CallState.failed_check), I64(0)), destination)

    def _finish(self) -> None:
        if self.reporting is None:
            return
        self._wait()
        end = self.emit.block
        self.emit.position_at_end(self.reporting)
        self.sizes.forget()  # Every wait leads here, the first too.
        with self.sizes.region():
            for launch, first in self.first_checks.items():
                self.report_checks(launch, first)
        self.emit.branch(self.failure)
        self.emit.position_at_end(end)

    def _call_driver(self, service: Any, arguments: list[Value]) -> None:
        """Each takes the stream last."""
        emit = self.emit
        arguments = [*arguments, emit.get_field(self.state, CallState.stream, POINTER)]
        result = emit.zext(emit.call_pointer(emit.get_field(self.services, service, POINTER), I32, arguments), I64)
        emit.set_field(self.state, CallState.driver_error, result)
        self.fail_if(emit.icmp_signed("!=", result, I64(0)), "one of the model's kernels failed")

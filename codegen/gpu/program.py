"""The host program for a GPU. Its launches do not wait, so it reads the kernels' checks once, at the end."""

from __future__ import annotations

from typing import Any

from ...base.abi import CallState, Services
from ...ir import host
from ..llvm import I32, I64, POINTER, Value
from ..program import Program

_STATUS_BYTES = 16


class GpuProgram(Program):
    def __init__(self, module: Any, program: host.ProgramOp, kernels: dict[str, Any]) -> None:
        super().__init__(module, program, kernels)
        self.emit.set_field(self.state, CallState.driver_error, I64(0))
        self.first_checks: dict[host.LaunchOp, int] = {}
        self.check_count = 0

    def _size_to_ask_for(self, size: Value) -> Value:
        return size  # Exactly, so that the simulator sees a small overrun.

    def _launch(self, op: host.LaunchOp) -> None:
        emit = self.emit
        self.first_checks[op] = self.check_count
        self.call_kernel(op, I64(self.check_count))
        self.check_count += len(op.get("checks") or ())
        emit.leave_if(emit.icmp_signed("!=", emit.get_field(self.state, CallState.failed_check), I64(0)), self.failure)

    def _finish(self) -> None:
        if not self.check_count:
            return
        emit = self.emit
        stream, status = (emit.get_field(self.state, x, POINTER) for x in (CallState.stream, CallState.device_status))
        words = emit.at(self.state, CallState.failed_check.offset)
        self._call_driver(Services.copy_to_host, [words, status, I64(_STATUS_BYTES), stream])
        self._call_driver(Services.synchronize, [stream])
        for launch, first in self.first_checks.items():
            self.report_checks(launch, first)

    def _call_driver(self, service: Any, arguments: list[Value]) -> None:
        emit = self.emit
        result = emit.zext(emit.call_pointer(emit.get_field(self.services, service, POINTER), I32, arguments), I64)
        emit.set_field(self.state, CallState.driver_error, result)
        self._fail_if(emit.icmp_signed("!=", result, I64(0)), "one of the model's kernels failed")

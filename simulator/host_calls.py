"""The functions that a GPU's driver supplies: `vprintf` and `__assertfail`."""

from __future__ import annotations

import ctypes
import re
import struct
import sys

from ..base.errors import FusileError
from .core.barriers import finish_wait
from .core.state import AT_HOST_CALL, LOCAL_WINDOW, LOW_HALF, SHARED_WINDOW, Run, Thread
from .native.subset import call_native
from .reports import Reporter
from .translator import HOST_FUNCTIONS, align

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{0,4})(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t)?([diouxXcsfFeEgGaAp%])")
_INTEGER_SIZES = {"hh": 1, "h": 2, None: 4}
_MAX_TEXT = 1 << 16
_CALL_COST = 256  # In iterations, towards the limit of a block that never ends.


def serve(run: Run, reporter: Reporter) -> None:
    """Make the calls that threads wait in, in the order of the threads."""
    run.host_calls = 0
    for thread in map(run.threads.nth, range(run.thread_count)):
        if thread.state == AT_HOST_CALL:
            _Call(thread, reporter).make()
            call_native(finish_wait, thread.address)
            run.iterations += _CALL_COST


class _Call:
    def __init__(self, thread: Thread, reporter: Reporter) -> None:
        self._thread, self._reporter = thread, reporter
        self._next = 0  # The address of printf's next argument.

    def make(self) -> None:
        thread = self._thread
        if HOST_FUNCTIONS[thread.offer] == "__assertfail":
            raise self._error(f"the assertion `{self._text(self._word(thread.location))}` failed")
        self._next = self._word(thread.location + 32)  # A result and two arguments, 16 bytes apart.
        text, count = _CONVERSION.subn(self._convert, self._text(self._word(thread.location + 16)))
        sys.stdout.write(text)
        ctypes.c_int32.from_address(self._host(thread.location, 4)).value = count

    def _error(self, message: str) -> FusileError:
        return self._reporter.error(self._thread, self._thread.pc.site, message)

    def _host(self, address: int, size: int) -> int:
        thread, window, offset = self._thread, address & ~LOW_HALF, address & LOW_HALF
        if window == LOCAL_WINDOW and offset + size <= thread.local_end:
            return thread.local + offset
        if window == SHARED_WINDOW and offset + size <= thread.block.region.end:
            return thread.block.shared + offset
        allocation = self._reporter.memory.holding(address)
        if allocation and address + size <= allocation.start + allocation.size:
            return address
        raise self._error(f"out-of-bounds read by printf or assert, at {address:#x}")

    def _word(self, address: int, size: int = 8) -> int:
        return int.from_bytes(ctypes.string_at(self._host(address, size), size), "little")

    def _text(self, address: int) -> str:
        text = bytearray()
        while len(text) < _MAX_TEXT and (byte := self._word(address + len(text), 1)):
            text.append(byte)
        return text.decode(errors="replace")

    def _argument(self, size: int) -> int:
        self._next = align(self._next, size) + size
        return self._word(self._next - size, size)

    def _convert(self, found: re.Match[str]) -> str:
        flags, width, precision, length, kind = found.groups()
        if kind == "%":
            return "%"
        width, precision = (str(self._argument(4) % 10000) if each == "*" else each for each in (width, precision))
        form = f"%{flags}{width}{'' if precision is None else '.' + precision}"
        if kind == "s":
            address = self._argument(8)
            return f"{form}s" % (self._text(address) if address else "(null)")
        if kind == "p":
            return f"%{flags}{width}s" % hex(self._argument(8))
        if kind == "c":
            return f"{form}c" % (self._argument(4) & 255)
        if kind in "diouxX":
            size = _INTEGER_SIZES.get(length, 8)
            bits = self._argument(max(size, 4)).to_bytes(8, "little")[:size]
            return f"{form}{kind}" % int.from_bytes(bits, "little", signed=kind in "di")
        (number,) = struct.unpack("<d", self._argument(8).to_bytes(8, "little"))
        return f"%{flags}{width}s" % number.hex() if kind in "aA" else f"{form}{kind}" % number

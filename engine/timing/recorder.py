"""What a profile gathers while it is on."""

from __future__ import annotations

import importlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

from ...base.arrays import Array
from ...runtime.gpu.executable import GpuExecutable
from ...runtime.gpu.gpu import Gpu
from ...runtime.gpu.streams import Stream
from ..artifact import KernelInfo
from .cpu_steps import CpuSteps, readings_in
from .gpu_steps import GpuCall, GpuClock

Kind = Literal["range", "call", "kernel"]


@dataclass(frozen=True)
class Span:
    """A stretch of time: a `range` of yours, a `call` of a model, or one of its `kernel`s."""

    name: str
    kind: Kind
    track: str  # The thread, or the GPU's stream.
    start: float  # In seconds since the profile began.
    seconds: float
    ops: tuple[str, ...] = ()  # The source ops that a kernel covers.


class Recorder:
    """Any number of threads may use it at once. It makes a kernel's `Span` only when that is asked for."""

    def __init__(self) -> None:
        self._nvtx: Any = importlib.import_module("nvtx").get_domain("fusile")
        self._cpu, self._clocks = CpuSteps(), dict[Gpu, GpuClock]()
        self._observed: set[GpuExecutable] = set()
        self._ranges: list[tuple[str, Kind, str, int, int]] = []
        self._on_cpu: list[tuple[Sequence[KernelInfo], str, list[Array]]] = []
        self._on_gpu: list[tuple[Sequence[KernelInfo], str, list[tuple[int, int]]]] = []
        self._enqueued: deque[tuple[Sequence[KernelInfo], Stream, GpuCall]] = deque()
        self._streams: dict[Stream, str] = {}
        self._using_gpus, self._origin = threading.RLock(), time.monotonic_ns()

    @contextmanager
    def range(self, name: str, kind: Kind = "range") -> Iterator[None]:
        self._nvtx.push_range(message=name.encode(errors="replace").decode())
        track, start = _thread_name(), time.monotonic_ns()
        try:
            yield
        finally:
            self._ranges.append((name, kind, track, start, time.monotonic_ns()))
            self._nvtx.pop_range()

    @contextmanager
    def call(self, steps: Sequence[KernelInfo], executable: Any, stream: Stream | None) -> Iterator[None]:
        """Around a model's call of its executable."""
        if executable is None:
            with self.range("execute an exported library, whose kernels have no times", "call"):
                yield
        elif not isinstance(executable, GpuExecutable):
            with self._cpu.timing(executable._services) as readings, self.range("execute", "call"):
                self._on_cpu.append((steps, _thread_name(), readings))
                yield
        elif executable.gpu.is_simulated:
            with self.range("execute on the simulator, whose kernels have no times", "call"):
                yield
        else:
            with self._gpu_call(steps, executable, stream or executable.gpu.stream), self.range("enqueue", "call"):
                yield

    @contextmanager
    def _gpu_call(self, steps: Sequence[KernelInfo], executable: GpuExecutable, stream: Stream) -> Iterator[None]:
        with self._using_gpus:
            self._observed.add(executable)
            if stream.gpu not in self._clocks:
                self._clocks[stream.gpu] = GpuClock(stream.gpu)
            self._streams.setdefault(stream, f"{stream.gpu.device}, stream {len(self._streams)}")
            self._read_events(wait=False)  # So that they do not pile up.
        call = GpuCall([step.name for step in steps], stream, self._nvtx)
        with call.timing(executable):
            yield
        self._enqueued.append((steps, stream, call))

    def _read_events(self, *, wait: bool) -> None:
        with self._using_gpus:
            while self._enqueued and (wait or self._enqueued[0][2].is_done):
                steps, stream, call = self._enqueued.popleft()
                times = self._clocks[stream.gpu].nanoseconds(call.marks)
                self._on_gpu.append((steps, self._streams[stream], list(zip(call.steps, times, strict=True))))

    def close(self) -> None:
        self._cpu.close()
        with self._using_gpus:
            while self._observed:
                self._observed.pop().observer = None

    def spans(self) -> list[Span]:
        """By their starts, and each before those inside it. It waits for the kernels on GPUs."""
        found = [*(self._span(*each) for each in self._ranges.copy()), *itertools.chain(*self.kernels_by_call())]
        return sorted(found, key=lambda span: (span.start, -span.seconds * (span.kind != "kernel")))

    def kernels_by_call(self) -> list[list[Span]]:
        """In the order in which they ran. A branch may skip a step, and a loop repeats its own."""
        self._read_events(wait=True)
        on_cpu = [(steps, track, readings_in(log)) for steps, track, log in self._on_cpu.copy()]
        return [
            [
                self._span(steps[number].name, "kernel", track, start, end, steps[number].ops)
                for (number, start), (_, end) in itertools.pairwise(readings)
            ]
            for steps, track, readings in [*on_cpu, *self._on_gpu]
        ]

    def _span(self, name: str, kind: Kind, track: str, start: int, end: int, ops: Sequence[str] = ()) -> Span:
        return Span(name, kind, track, (start - self._origin) / 1e9, (end - start) / 1e9, tuple(ops))


def _thread_name() -> str:
    thread = threading.current_thread()
    return f"{thread.name} ({thread.native_id})"

"""Timing a model or any other callable."""

from __future__ import annotations

import itertools
import math
import numbers
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

from ...base.errors import FusileError
from ...runtime.devices import CPU, Device, GpuDevice, check_device, gpu_of
from ...runtime.events import Event
from ...runtime.gpu.streams import Stream
from ...runtime.tensor import Tensor
from ..model import Model, Replay
from .formulas import value_of

FEWEST_SAMPLES = 5
# Shorter calls are timed in batches, so that reading the clock is a small part of a sample.
_SHORTEST_ON_CPU, _SHORTEST_ON_GPU = 50e-6, 500e-6
# So many samples are enqueued before the host waits, which lets the GPU run dry.
_SAMPLES_AHEAD = 8


@dataclass(frozen=True)
class Measurement:
    """What `measure` found. Times are seconds for one call. `flops` and `bytes` are one call's, or None if unknown."""

    samples: tuple[float, ...] = field(repr=False)
    device: Device
    flops: float | None = None
    bytes: float | None = None

    @property
    def median(self) -> float:
        """The middle sample."""
        return statistics.median(self.samples)

    @property
    def spread(self) -> float:
        """The interquartile range: the width of the middle half of the samples."""
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return high - low

    @property
    def gflops_per_second(self) -> float | None:
        """At the median."""
        return self._billions_per_second(self.flops)

    @property
    def gigabytes_per_second(self) -> float | None:
        """At the median."""
        return self._billions_per_second(self.bytes)

    def _billions_per_second(self, count: float | None) -> float | None:
        return None if count is None or self.median == 0 else count / self.median / 1e9

    def __str__(self) -> str:
        rates = [(self.gflops_per_second, "GFLOP/s"), (self.gigabytes_per_second, "GB/s")]
        words = [f"median {duration(self.median)}", f"spread {duration(self.spread)}", f"{len(self.samples)} samples"]
        return ", ".join([*words, *(f"{figure(rate)} {unit}" for rate, unit in rates if rate is not None)])


def measure(
    subject: Model | Callable[..., object],
    /,
    *inputs: Any,
    device: Device | None = None,
    seconds: float = 1.0,
    warmup: float = 0.2,
    flops: float | None = None,
    bytes: float | None = None,
) -> Measurement:
    """Call a model or a function on the inputs for `warmup` seconds, and then time it for about `seconds`.

    A GPU's work is timed by events on its default stream. Give `device` for a function that neither takes nor returns
    a `Tensor` on it. A model knows its own `flops` and `bytes`.
    """
    for name, number in {"seconds": seconds, "warmup": warmup, "flops": flops or 0, "bytes": bytes or 0}.items():
        if not isinstance(number, numbers.Real) or not 0 <= float(number) < math.inf:
            raise FusileError(f"{name} must be a finite number that is not negative, but it is {number!r}")
    if device is not None:
        check_timeable(device)
    if getattr(subject, "__func__", None) is Model.execute:
        subject = getattr(subject, "__self__")  # noqa: B009
    if isinstance(subject, Model):
        if device not in (None, subject.device):
            raise FusileError(f"the model is on {subject.device}, so it cannot be measured on {device}")
        check_timeable(device := subject.device)
        tensors = subject._on_device(inputs)  # Copies are not part of the time.
        run = partial(subject.execute, *tensors)
        run()
        counted = _work_of(subject, tensors)
        flops, bytes = counted[0] if flops is None else flops, counted[1] if bytes is None else bytes
    elif callable(subject):
        run = partial(subject, *inputs)
        results = run()  # The first call may compile.
        check_timeable(
            device := device or _device_among(*inputs, results, isinstance(subject, Replay) and subject.inputs)
        )
    else:
        raise FusileError(f"measure takes a Model or a function, but got {type(subject).__name__}")
    return Measurement(_samples(run, device, seconds, warmup), device, flops, bytes)


def check_timeable(device: Device) -> None:
    check_device(device)
    if isinstance(device, GpuDevice) and gpu_of(device).is_simulated:
        raise FusileError(f"{device} cannot be timed: its speed says nothing about a GPU's. Use the CPU or a real GPU")


def _work_of(model: Model, inputs: list[Tensor]) -> tuple[int | None, int | None]:
    """A custom op's arithmetic is unknown, and so then is the model's."""
    work, shapes = {each.kernel: each for each in model._artifact.work}, [tensor.shape for tensor in inputs]
    if any(kernel.name not in work for kernel in model.kernels):
        return None, None
    steps = [work[step.name] for step in model._artifact.steps]
    flops = None if any(step.custom_op for step in steps) else sum(value_of(step.flops, shapes) for step in steps)
    return flops, sum(value_of(step.bytes, shapes) for step in steps)


def _device_among(*values: object) -> Device:
    groups = [x.values() if isinstance(x, dict) else x if isinstance(x, list | tuple) else [x] for x in values]
    devices = (value.device for group in groups for value in group if isinstance(value, Tensor))
    return next((device for device in devices if device != CPU()), CPU())


def _samples(run: Callable[[], object], device: Device, seconds: float, warmup: float) -> tuple[float, ...]:
    if isinstance(device, GpuDevice):
        take, shortest = partial(_take_on_gpu, run, gpu_of(device).stream), _SHORTEST_ON_GPU
    else:
        take, shortest = partial(_take_on_cpu, run), _SHORTEST_ON_CPU
    calls, end = 1, perf_counter() + warmup
    while (is_short := min(take(calls)) * calls < shortest and calls < 2**16) or perf_counter() < end:
        calls *= 2 if is_short else 1
    samples: list[float] = []
    end = perf_counter() + seconds
    while len(samples) < FEWEST_SAMPLES or perf_counter() < end:
        samples += take(calls)
    return tuple(samples)


def _take_on_cpu(run: Callable[[], object], calls: int) -> list[float]:
    start = perf_counter()
    for _ in range(calls):
        run()
    return [(perf_counter() - start) / calls]


def _take_on_gpu(run: Callable[[], object], stream: Stream, calls: int) -> list[float]:
    events: list[Event] = []
    for _ in range(1 + _SAMPLES_AHEAD):  # The first batch only keeps the GPU busy until the others come.
        for _ in range(calls):
            run()
        events.append(Event(stream.gpu.device, stream))
    return [end.seconds_since(start) / calls for start, end in itertools.pairwise(events)]


def figure(number: float) -> str:
    """At least three significant digits, and no exponent."""
    decimals = min(max(2 - math.floor(math.log10(number)), 0), 3) if number > 0 else 0
    return f"{number:.{decimals}f}"


def duration(seconds: float) -> str:
    scale, unit = next(((x, unit) for x, unit in [(1, "s"), (1e-3, "ms"), (1e-6, "us")] if seconds >= x), (1e-9, "ns"))
    return f"{figure(seconds / scale)} {unit}"

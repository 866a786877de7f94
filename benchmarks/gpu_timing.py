"""Timing work on a GPU with events. PyTorch shares the default stream, so the same events time it too."""

import statistics
import time
from collections.abc import Callable, Mapping

from fusile import DeviceContext


def median_times(
    context: DeviceContext, contenders: Mapping[str, Callable[[], object]], calls: int, rounds: int
) -> tuple[dict[str, float], dict[str, float]]:
    """Each contender's seconds per call, on the GPU and then on the host. They take turns in blocks of `calls`."""
    on_gpu: dict[str, list[float]] = {name: [] for name in contenders}
    on_host: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            for _ in range(3):  # Compiles, fills the pool, and keeps the GPU busy until the timed calls come.
                run()
            start, began = context.enqueue_event(), time.perf_counter()
            for _ in range(calls):
                run()
            on_host[name].append((time.perf_counter() - began) / calls)
            on_gpu[name].append(context.enqueue_event().seconds_since(start) / calls)
    gpu, host = ({name: statistics.median(times) for name, times in each.items()} for each in (on_gpu, on_host))
    return gpu, host


def verdict(is_met: bool, target: str) -> str:
    return f"(target {target}: {'met' if is_met else 'MISSED'})"

"""Timing contenders against each other in one run."""

import statistics
import time
from collections.abc import Callable, Mapping

Contenders = Mapping[str, Callable[[], object]]

# Long enough for a contender's spinning threads to fall asleep before the next one starts.
PAUSE = 0.25
BLOCK = 0.25


def median_times(contenders: Contenders, rounds: int) -> dict[str, float]:
    """Each contender's median seconds per call. They take turns in blocks, so that drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(PAUSE)
            run()  # Wakes the threads and warms the caches.
            end, calls = time.perf_counter() + BLOCK, 0
            while calls < 3 or time.perf_counter() < end:
                start = time.perf_counter()
                run()
                samples[name].append(time.perf_counter() - start)
                calls += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def report(work: str, times: Mapping[str, float], note: str = "") -> None:
    """One line, with the fastest peer's time over ours, which comes first. Above 1, ours is faster."""
    ours, *peers = times.values()
    cells = ", ".join(f"{name} {f'{s:.1f} s' if s >= 1 else f'{s * 1e3:.2f} ms'}" for name, s in times.items())
    print(f"{work:<44}{min(peers) / ours:5.2f}x   {cells}{note}", flush=True)

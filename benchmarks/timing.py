"""Timing contenders against each other in one run."""

import statistics
import time
from collections.abc import Callable, Mapping

import numpy as np

Contenders = Mapping[str, Callable[[], object]]

# Long enough for any contender's spinning threads to fall asleep before the next one starts.
PAUSE = 0.25
BLOCK = 0.25
_NAP = 0.02


def median_times(contenders: Contenders, rounds: int, block: float = BLOCK) -> dict[str, float]:
    """Each contender's median seconds per call. They take turns in blocks, so that drift hits all alike."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            _wait_until_idle()
            run()  # Wakes the threads and warms the caches.
            end, calls = time.perf_counter() + block, 0
            while calls < 2 or time.perf_counter() < end:
                start = time.perf_counter()
                run()
                samples[name].append(time.perf_counter() - start)
                calls += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def _wait_until_idle() -> None:
    """Sleep until the last contender's threads have stopped spinning, which shows in the process's CPU time."""
    for _ in range(round(2 * PAUSE / _NAP)):
        used = time.process_time()
        time.sleep(_NAP)
        if time.process_time() - used < _NAP / 10:
            return


def check(contenders: Contenders, expected: object, tolerance: float) -> None:
    """Each contender gives a tensor of its own kind, or a list that starts with one."""
    for name, run in contenders.items():
        result = run()
        found = np.from_dlpack(result[0] if isinstance(result, list) else result)
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance, equal_nan=False, err_msg=name)

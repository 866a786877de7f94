"""The example's Mandelbrot op against the same plain loop under Numba, both in float32."""

import runpy
from pathlib import Path

import numba
import numpy as np
from results import report
from timing import median_times

from fusile import Graph, InferenceSession

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/custom_ops/mandelbrot.py"))
HEIGHT, WIDTH, LIMIT = 768, 1024, 200
LEFT, TOP, STEP = map(np.float32, (EXAMPLE["LEFT"], EXAMPLE["TOP"], EXAMPLE["SPAN"] / WIDTH))


@numba.njit(parallel=True)
def plain_loop(out: np.ndarray) -> None:
    for row in numba.prange(HEIGHT):
        for column in range(WIDTH):
            cx, cy = LEFT + np.float32(column) * STEP, TOP + np.float32(row) * STEP
            x, y, steps = np.float32(0), np.float32(0), 0
            while x * x + y * y <= np.float32(4) and steps < LIMIT:
                x, y = x * x - y * y + cx, np.float32(2) * x * y + cy
                steps += 1
            out[row, column] = steps


def against_numba(threads: int, rounds: int) -> None:
    if threads > numba.config.NUMBA_NUM_THREADS:
        raise SystemExit(f"Numba has fewer than {threads} threads; set NUMBA_NUM_THREADS={threads}")
    numba.set_num_threads(threads)
    graph = Graph("mandelbrot", lambda: EXAMPLE["mandelbrot"](height=HEIGHT, width=WIDTH, limit=LIMIT), [])
    model, theirs = InferenceSession(num_threads=threads).load(graph), np.empty((HEIGHT, WIDTH), np.int32)
    plain_loop(theirs)
    # Fusile may round a multiply and an add as one, and orbits at the set's edge magnify that.
    differing = np.mean(model.execute()[0].to_numpy() != theirs)
    assert differing < 0.005, f"{differing:.1%} of the pixels differ"
    times = median_times({"Fusile": model.execute, "Numba": lambda: plain_loop(theirs)}, rounds)
    report(f"Mandelbrot {WIDTH}x{HEIGHT}, {LIMIT} steps", times, f"{differing:.2%} of the pixels differ")

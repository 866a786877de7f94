"""Two ranks with a thread each: a collective against mpi4py's own, and an MLP against one such rank."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from results import report

from fusile import DType, Graph, InferenceSession, TensorType, TensorValue, Weight, distributed, ops

ELEMENTS = 16 * 2**20 // 4
ROWS, WIDTH, HIDDEN = 256, 1024, 4096
CALLS = 8  # Of a contender in a round.


def two_ranks(threads: int, rounds: int) -> None:
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, __file__, str(rounds)]
    reducing, layers = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    report("all_reduce of 16 MB on 2 ranks", reducing, "at most 1.1 times as long is 0.91")
    report(f"MLP {ROWS}x{WIDTH}x{HIDDEN}, 2 ranks against 1", layers, "the aim is 1.6")


def _compiled(function: Callable[[TensorValue], TensorValue], *shape: int | str) -> Callable[..., list]:
    return InferenceSession(num_threads=1).load(Graph("work", function, [TensorType(DType.float32, shape)])).execute


def _on_each_rank(rounds: int) -> None:
    from mpi4py import MPI

    def medians(contenders: dict[str, Callable[[], object]]) -> dict[str, float]:
        """The ranks take each turn together. One that has nothing to do sleeps, and leaves the other the machine."""
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        for name in [*contenders] * rounds:
            met = MPI.COMM_WORLD.Ibarrier()
            while not met.Test():
                time.sleep(0.001)
            for call in range(1 + CALLS):
                start = time.perf_counter()
                contenders[name]()
                samples[name] += [time.perf_counter() - start] * (call > 0)
        return {name: statistics.median(times) for name, times in samples.items()}

    x, total = np.random.default_rng(distributed.rank()).standard_normal((2, ELEMENTS), np.float32)
    reduce = _compiled(ops.all_reduce, "n")
    reducing = medians({"Fusile": lambda: reduce(x), "mpi4py": lambda: MPI.COMM_WORLD.Allreduce(x, total)})
    np.testing.assert_array_equal(reduce(x)[0].to_numpy(), total)

    rng, own = np.random.default_rng(0), distributed.share(HIDDEN)
    up, down = (Weight.from_numpy(rng.standard_normal(x, np.float32) / 32) for x in [(WIDTH, HIDDEN), (HIDDEN, WIDTH)])
    shared = _compiled(lambda x: ops.all_reduce(ops.gelu(x @ up.shard(1, own)) @ down.shard(0, own)), "rows", WIDTH)
    whole, rows = _compiled(lambda x: ops.gelu(x @ up) @ down, "rows", WIDTH), rng.standard_normal((ROWS, WIDTH), "f")
    np.testing.assert_allclose(shared(rows)[0].to_numpy(), whole(rows)[0].to_numpy(), atol=1e-4)
    layers = medians({"2 ranks": lambda: shared(rows), "1 rank": lambda: distributed.rank() or whole(rows)})
    if distributed.rank() == 0:
        print(json.dumps([reducing, layers]))


if __name__ == "__main__":
    _on_each_rank(int(sys.argv[1]))

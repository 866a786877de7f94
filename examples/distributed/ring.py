"""Sum all ranks' vectors by passing them round a ring, in an op that writes to the next rank's memory.

pip install ".[mpi]"
mpiexec -n 3 python examples/distributed/ring.py
"""

import numpy as np

from fusile import BufferType, DType, Graph, InferenceSession, TensorType, distributed, lang, shmem

LENGTH = 1000
rank, size = distributed.rank(), distributed.size()


@lang.op("ring_sum", shape=lambda x, *_, **__: x)
def ring_sum(out: lang.Output, x: lang.Input, inbox: lang.InOut, arrived: lang.InOut, *, following: int) -> None:
    """Each turn has its own row of the inbox, so no rank can overwrite what a slower one has yet to read."""
    passing = lang.scratch(x.dtype, x.shape)

    def start(at: tuple) -> None:
        out[at] = passing[at] = x[at]

    lang.foreach(x.shape, start)
    for turn in range(inbox.shape[0]):
        shmem.put_signal(inbox, passing, arrived, turn + 1, following, offset=turn * x.size)
        shmem.wait_until(arrived, ">=", turn + 1)

        def take(at: tuple, turn: lang.Index = turn) -> None:
            passing[at] = inbox[turn, at[0]]
            out[at] += passing[at]

        lang.foreach(x.shape, take)
    shmem.barrier()
    lang.foreach(arrived, lambda _: 0)  # For the next call.
    shmem.barrier()


inbox, arrived = shmem.zeros(DType.int32, [size - 1, LENGTH]), shmem.zeros(DType.int64, [1])
types = [TensorType(DType.int32, [LENGTH]), *(BufferType(each.dtype, each.shape) for each in (inbox, arrived))]
graph = Graph("ring", lambda *given: ring_sum(*given, following=(rank + 1) % size), types)
model = InferenceSession(num_threads=1).load(graph)
for call in range(1, 4):
    (total,) = model.execute(np.arange(LENGTH, dtype=np.int32) * rank + call, inbox, arrived)
    assert (total.to_numpy() == np.arange(LENGTH) * sum(range(size)) + call * size).all()
print(f"rank {rank} has the sum of all {size} vectors\n", end="")

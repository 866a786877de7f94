"""Ways for a job to go wrong. Each rank runs the one that is named."""

import os
import signal
import sys
import time

import numpy as np

from fusile import Accelerator, DType, FusileError, Graph, InferenceSession, TensorType, distributed, ops, shmem

RANK, SIZE = distributed.rank(), distributed.size()


def run(function, size=4, devices=None):
    graph = Graph("mistake", function, [TensorType(DType.float32, ["n"])])
    return InferenceSession(devices, num_threads=1).load(graph).execute(np.ones(size, np.float32))


def shapes():
    run(ops.all_reduce, 4 + RANK)


def order():
    run(lambda x: ops.broadcast(ops.all_reduce(x)) if RANK else ops.all_reduce(ops.broadcast(x)))


def caught():
    """A rank that carries on must not look like a success."""
    for _ in range(2):
        try:
            run(lambda x: ops.all_reduce(x, "max" if RANK else "min"))
        except FusileError as error:
            print(error)


def fails_partway():
    """Both ranks may fail and go on. If only one does, its second run must not answer the other's first."""
    types = [TensorType(DType.float32, [2]), TensorType(DType.int64, [2])]
    graph = Graph("lookup", lambda x, at: ops.all_reduce(ops.all_reduce(x)[at]), types)
    model = InferenceSession(num_threads=1).load(graph)
    for at in (2, 0, 2 * RANK, 0):
        try:
            outcome = model.execute(np.ones(2, np.float32), np.full(2, at))[0].to_numpy()
        except FusileError as error:
            outcome = error
        if RANK == 0:
            print(outcome, flush=True)


def all_receive():
    run(lambda x: ops.recv(x.type, (RANK + 1) % SIZE))


def both_send_on_gpus():
    run(lambda x: (ops.send(x, 1 - RANK), ops.recv(x.type, 1 - RANK))[1], devices=[Accelerator()])


def never_received():
    run(lambda x: (RANK or ops.send(x, 1), x)[1])


def raises():
    return 1 / 0 if RANK else shmem.zeros(DType.int64, [1])


def exits():
    return sys.exit(0) if RANK else shmem.zeros(DType.int64, [1])


def killed():
    return os.kill(os.getpid(), signal.SIGKILL) if RANK else shmem.zeros(DType.int64, [1])


def heaps():
    shmem.zeros(DType.int64, [1 + RANK])


def no_signal():
    signals = shmem.zeros(DType.int64, [1])
    return RANK or shmem.wait_until(signals, ">=", 1)


def only_slow():
    """No mistake: two ranks wait for each other's signal, and so for a third that is busy."""
    signals = shmem.zeros(DType.int64, [1])
    if RANK:
        shmem.wait_until(signals, ">=", 1)
    else:
        time.sleep(6)
    shmem.atomic_add(signals, 1, (RANK + 1) % SIZE)
    print(f"rank {RANK} of {SIZE} is done")


globals()[sys.argv[1]]()

"""Each rank of a job runs this, with a device's name."""

import sys

import numpy as np
import pytest

from fusile import (
    CPU,
    Accelerator,
    BufferType,
    DType,
    FusileError,
    Graph,
    InferenceSession,
    Simulator,
    Tensor,
    TensorType,
    distributed,
    lang,
    ops,
    shmem,
)
from support import assert_same, random_array

DEVICE = {"cpu": CPU, "sim": Simulator, "cuda": Accelerator}[sys.argv[1]]()
RANK, SIZE = distributed.rank(), distributed.size()
AFTER, BEFORE = (RANK + 1) % SIZE, (RANK - 1) % SIZE
ROWS = [random_array((300,), seed=rank) for rank in range(SIZE)]

with pytest.raises(FusileError, match="there is no symmetric heap"):
    shmem.barrier()
shmem.init(2**20, DEVICE)
table, signals = shmem.zeros(DType.float32, [SIZE, 300]), shmem.zeros(DType.int64, [4])
assert table.device == DEVICE and not table.to_numpy().any()
shmem.barrier()

for rank in range(SIZE):
    shmem.put(table, ROWS[RANK], rank, offset=RANK * 300)
shmem.barrier()
assert_same(table.to_numpy(), np.stack(ROWS))
shmem.barrier()

shmem.put(table, np.zeros(7, np.float32), RANK, offset=5)
shmem.fence()
shmem.put(table, ROWS[RANK][:14:2], RANK, offset=5)
shmem.quiet()
assert_same(table.to_numpy()[0, 5:12], ROWS[RANK][:14:2])
shmem.barrier()
fetched = Tensor.from_numpy(np.zeros(7, np.float32)).to(DEVICE)
shmem.get(fetched, table, AFTER, offset=5)
assert_same(fetched.to_numpy(), ROWS[AFTER][:14:2])
shmem.barrier()

for turn in range(1, 21):
    for rank in range(SIZE):
        shmem.atomic_add(signals, turn, rank, index=3)
shmem.put_signal(table, -ROWS[RANK], signals, 7, AFTER, index=1)
shmem.wait_until(signals, "==", 7, index=1)
assert_same(table.to_numpy()[0], -ROWS[BEFORE])
shmem.wait_until(signals, ">=", 210 * SIZE, index=3)
shmem.barrier()
assert signals.to_numpy().tolist() == [0, 7, 0, 210 * SIZE]
shmem.barrier()


@lang.op("pass_on", shape=lambda x, *_: x)
def pass_on(out: lang.Output, x: lang.Input, inbox: lang.InOut, flags: lang.InOut) -> None:
    """Twice the previous rank's `x`, plus the next rank's."""
    doubled, fetched = (lang.scratch(x.dtype, x.shape) for _ in "ab")
    lang.foreach(doubled, lambda at: x[at] * 2)
    shmem.put(inbox, x, RANK, offset=x.size)
    shmem.quiet()
    shmem.atomic_add(flags, 2, BEFORE)
    shmem.put_signal(inbox, doubled, flags, 1, AFTER, add=True)
    shmem.wait_until(flags, ">=", 3)
    shmem.get(fetched, inbox, AFTER, offset=x.size)
    lang.foreach(out, lambda at: inbox[at] + fetched[at])
    shmem.barrier()


types = [TensorType(DType.float32, ["n"]), BufferType(DType.float32, [600]), BufferType(DType.int64, [4])]
model = InferenceSession([DEVICE], num_threads=1).load(Graph("ring", lambda *given: pass_on(*given) + 1, types))
inbox = shmem.zeros(DType.float32, [np.int16(600)])
assert_same(model.execute(ROWS[RANK], inbox, signals)[0].to_numpy(), 2 * ROWS[BEFORE] + ROWS[AFTER] + 1, 1e-6, 1e-6)


@lang.op("meet_twice", shape=lambda x, _: x)
def meet_twice(out: lang.Output, x: lang.Input, _: lang.InOut) -> None:
    shmem.barrier()
    shmem.barrier()
    lang.foreach(out, lambda at: x[at])


def around_a_meeting(x, inbox, flags):
    """The op does not take the inbox, yet no read of that may cross it."""
    doubled, kept = inbox * 2, inbox[:300]
    return meet_twice(inbox[300:] + ops.rebind(x, [300]), flags) + kept, doubled, inbox * 2


if RANK == 0:
    old = inbox.to_numpy().copy()
    new = np.ones_like(old) if SIZE > 1 else old
    meeting = InferenceSession([DEVICE], num_threads=1).load(Graph("meeting", around_a_meeting, types))
    expected = old[300:] + ROWS[0] + old[:300], old * 2, new * 2
    for found, wanted in zip(meeting.execute(ROWS[0], inbox, signals), expected, strict=True):
        assert_same(found.to_numpy(), wanted)
else:
    shmem.barrier()
    shmem.put(inbox, np.ones(600, np.float32), 0)
    shmem.barrier()

# None of these reaches another rank, so the job goes on.
ordinary = Tensor.from_numpy(np.zeros(600, np.float32)).to(DEVICE)
for mistake, message in [
    (lambda: model.execute(ROWS[RANK], ordinary, signals), r"symmetric.py:\d+: .*must be a tensor from shmem.zeros"),
    (lambda: model.execute(np.zeros(400, np.float32), inbox, signals), "bytes 1600 to 3200 lie outside"),
    (lambda: shmem.put(inbox, ROWS[0], SIZE), f"there is no rank {SIZE} among {SIZE}"),
    (lambda: shmem.put(inbox, ROWS[0], 0, offset=-1), "lie outside the symmetric tensor"),
    (lambda: shmem.put(inbox, np.zeros(3), 0), "one dtype"),
    (lambda: shmem.get(np.zeros(6, np.float32)[::2], inbox, 0), "dense and writable"),
    (lambda: shmem.atomic_add(signals, 1, 0, index=4), "bytes 32 to 40 lie outside"),
    (lambda: shmem.atomic_add(signals, -1, 0), "cannot be negative"),
    (lambda: shmem.atomic_add(inbox, 1, 0), "signals are int64"),
    (lambda: shmem.wait_until(signals, "<", 1), "the comparison is"),
    (lambda: shmem.zeros(DType.uint8, [2**20]), "ask for more with shmem.init"),
    (lambda: shmem.free(ordinary), "takes a tensor from shmem.zeros"),
    (lambda: shmem.zeros(DType.int64, [2**55, 2**55, 0]), "too large"),
    (lambda: Graph("early", lambda *_: shmem.barrier(), types), "put it in a custom op"),
    (shmem.init, "exists already"),
]:
    with pytest.raises(FusileError, match=message):
        mistake()

address = table.data_ptr
shmem.free(table)
again = shmem.zeros(DType.int8, [100])
assert again.data_ptr == address and not again.to_numpy().any()
print(f"rank {RANK} of {SIZE} is done")

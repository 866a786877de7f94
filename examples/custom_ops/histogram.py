"""A histogram of bytes. Each task counts on its own, and then adds its counts to the result with atomics."""

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType, lang, ops

BINS = 256
BYTES_PER_TASK = 1 << 16


def histogram_type(data: TensorType) -> TensorType:
    if data.dtype is not DType.uint8 or data.rank != 1:  # A byte is always a valid bin.
        raise ValueError(f"expected a vector of uint8, but got {data}")
    return TensorType(DType.int64, [BINS])


@lang.op("histogram", shape=histogram_type)
def histogram(counts: lang.Output, data: lang.Input) -> None:
    for value in range(BINS):
        counts[value] = 0
    for first in lang.parallel_range(0, data.size, BYTES_PER_TASK):
        own = lang.local(DType.int32, [BINS])
        for value in range(BINS):
            own[value] = 0
        for i in range(first, min(first + BYTES_PER_TASK, data.size)):
            own[data[i]] += 1
        for value in range(BINS):
            lang.atomic_add(counts, value, own[value])


def main() -> None:
    text = TensorType(DType.uint8, ["n"])
    # No count is final until every task is done, so the division cannot fuse. `explain` says so.
    graph = Graph("shares", lambda data: ops.astype(histogram(data), DType.float32) / data.shape[0], [text])
    model = InferenceSession().load(graph)
    print(model.explain())
    shares = model.execute(np.frombuffer(b"abracadabra" * 100_000, np.uint8))[0].to_numpy()
    print(", ".join(f"{chr(value)}: {shares[value]:.0%}" for value in shares.nonzero()[0]))


if __name__ == "__main__":
    main()

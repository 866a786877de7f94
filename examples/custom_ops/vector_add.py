"""One op with a path for each target: a grid of threads on a GPU, and explicit vectors on a CPU."""

import numpy as np

from fusile import CPU, Accelerator, DType, Graph, InferenceSession, TensorType, accelerator_count, lang

THREADS_PER_BLOCK = 256
ELEMENTS_PER_TASK = 16384


@lang.kernel
def add_on_gpu(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    i = lang.block_idx.x * lang.block_dim.x + lang.thread_idx.x
    if i < out.shape[0]:
        out[i] = a[i] + b[i]


def add_on_cpu(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    size, width = out.shape[0], lang.target().lanes(out.dtype.itemsize)
    whole = size - size % width
    for first in lang.parallel_range(0, whole, ELEMENTS_PER_TASK):
        for start in range(first, min(first + ELEMENTS_PER_TASK, whole), width):
            i = start + lang.lanes(width)
            out[i] = a[i] + b[i]
    for last in range(whole, size):
        out[last] = a[last] + b[last]


def sum_type(a: TensorType, b: TensorType) -> TensorType:
    if a != b or a.rank != 1:
        raise ValueError(f"expected two vectors of one type, but got {a} and {b}")
    return a


@lang.op("vector_add", shape=sum_type)
def vector_add(out: lang.Output, a: lang.Input, b: lang.Input) -> None:
    if lang.target().is_gpu:  # Decided at compile time, so the other path is never traced.
        blocks = lang.ceildiv(out.shape[0], THREADS_PER_BLOCK)
        lang.launch(add_on_gpu, out, a, b, grid_dim=blocks, block_dim=THREADS_PER_BLOCK)
    else:
        add_on_cpu(out, a, b)


def main() -> None:
    device = Accelerator() if accelerator_count() else CPU()
    vector = TensorType(DType.float32, ["n"])
    model = InferenceSession(devices=[device]).load(Graph("example", vector_add, [vector, vector]))
    a = np.arange(11, dtype=np.float32)
    print(model.execute(a, 10 * a)[0].to_numpy())


if __name__ == "__main__":
    main()

"""An MLP whose hidden width is shared among the ranks. They meet once, to add up their parts of the result.

pip install ".[mpi]"
mpiexec -n 2 python examples/distributed/parallel_mlp.py
"""

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType, TensorValue, Weight, distributed, ops

WIDTH, HIDDEN = 256, 1000

rng = np.random.default_rng(0)  # Every rank draws the same numbers. Real weights come from load_weights.
up, down = (rng.standard_normal(shape, np.float32) / 16 for shape in [(WIDTH, HIDDEN), (HIDDEN, WIDTH)])
own = distributed.share(HIDDEN)


def mlp(x: TensorValue) -> TensorValue:
    hidden = ops.relu(x @ Weight.from_numpy(up).shard(1, own))
    return x + ops.all_reduce(hidden @ Weight.from_numpy(down).shard(0, own))


model = InferenceSession(num_threads=1).load(Graph("mlp", mlp, [TensorType(DType.float32, ["rows", WIDTH])]))
x = rng.standard_normal((32, WIDTH), np.float32)
error = abs(model.execute(x)[0].to_numpy() - (x + np.maximum(x.astype(np.float64) @ up, 0) @ down)).max()
assert error < 1e-4
if distributed.rank() == 0:
    print(
        f"{[kernel.name for kernel in model.kernels]} on {distributed.size()} ranks: the largest error is {error:.1e}"
    )

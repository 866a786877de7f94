"""The smallest op: add one to each element. The compiler fuses it with the ops on both sides."""

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType, lang, ops


@lang.op("add_one", shape=lambda x: x)
def add_one(out: lang.Output, x: lang.Input) -> None:
    lang.foreach(out, lambda index: x[index] + 1)


def main() -> None:
    graph = Graph("example", lambda x: add_one(ops.exp(x)) * 2, [TensorType(DType.float32, ["n"])])
    model = InferenceSession().load(graph)
    print("kernels:", [kernel.ops for kernel in model.kernels])
    print(model.execute(np.log(np.array([1, 2, 3], np.float32)))[0].to_numpy().round(3))


if __name__ == "__main__":
    main()

"""An op with a compile-time parameter. Each value gets its own code, with the number built in."""

import numpy as np

from fusile import DType, Graph, InferenceSession, TensorType, lang, ops


@lang.op("add_constant", shape=lambda x, **parameters: x)
def add_constant(out: lang.Output, x: lang.Input, *, value: float) -> None:
    lang.foreach(out, lambda index: x[index] + value)


def main() -> None:
    with Graph("example", input_types=[TensorType(DType.int32, ["n"])]) as graph:
        (x,) = graph.inputs
        by_object = add_constant(x, value=5)
        (by_name,) = ops.custom("add_constant", [x], parameters={"value": 100})
        graph.output(by_object, by_name)
    for result in InferenceSession().load(graph).execute(np.arange(4, dtype=np.int32)):
        print(result.to_numpy())


if __name__ == "__main__":
    main()

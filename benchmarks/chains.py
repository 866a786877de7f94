"""Graphs of any length, each of which strains another part of the compiler. Each can be had from the DSL or as ONNX."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from fusile import DType, Graph, TensorType, ops

ROWS, WIDTH = 4, 16
Shape = list[int | str]
Chain = Callable[[Any, list[Any], int], list[Any]]  # From `ops`, the inputs and a number of nodes, to the outputs.


def _weights(seed: int, *shape: int) -> np.ndarray:
    return (np.random.default_rng(seed).standard_normal(shape) / 4).astype(np.float32)


def _repeated(nodes_per_step: int, step: Callable[[Any, Any, int], Any]) -> Chain:
    def chain(ops: Any, inputs: list[Any], nodes: int) -> list[Any]:
        (x,) = inputs
        for number in range(nodes // nodes_per_step):
            x = step(ops, x, number)
        return [x]

    return chain


def _scale_and_shift(ops: Any, x: Any, number: int) -> Any:
    return ops.add(ops.multiply(x, ops.constant(np.float32(0.5))), ops.constant(_weights(number, WIDTH)))


def _reshape_and_transpose(ops: Any, x: Any, number: int) -> Any:
    return ops.permute_dims(ops.reshape(x, (2 << number % 3, -1)), (1, 0))


def _dense_layer(ops: Any, x: Any, number: int) -> Any:
    product = ops.matmul(x, ops.constant(_weights(number, WIDTH, WIDTH)))
    return ops.relu(ops.add(product, ops.constant(_weights(number, WIDTH))))


def _residual_block(ops: Any, x: Any, number: int) -> Any:
    return ops.add(x, ops.negative(ops.softmax(_dense_layer(ops, x, number), axis=-1)))


def _many_users(ops: Any, inputs: list[Any], nodes: int) -> list[Any]:
    x = shared = ops.softmax(inputs[0], axis=-1)
    for _ in range(nodes // 2):
        x = ops.add(ops.negative(x), shared)
    return [x]


def _branches(ops: Any, inputs: list[Any], nodes: int) -> list[Any]:
    shared = ops.softmax(inputs[0], axis=-1)
    return [ops.add(shared, ops.constant(_weights(number, WIDTH))) for number in range(nodes)]


def _sum_of_inputs(ops: Any, inputs: list[Any], nodes: int) -> list[Any]:
    return list(itertools.accumulate(inputs, ops.add))[-1:]


def _folding(ops: Any, inputs: list[Any], nodes: int) -> list[Any]:
    (folded,) = _repeated(2, _scale_and_shift)(ops, [ops.constant(_weights(0, ROWS * 4, 1, WIDTH))], nodes)
    return [ops.add(inputs[0], folded)]


CHAINS: dict[str, Chain] = {
    "elementwise": _repeated(2, _scale_and_shift),
    "views": _repeated(2, _reshape_and_transpose),
    "softmax": _repeated(1, lambda ops, x, _: ops.softmax(x, axis=-1)),
    "dense": _repeated(3, _dense_layer),
    "residual": _repeated(6, _residual_block),
    "symbolic": _repeated(6, _residual_block),
    "users": _many_users,
    "outputs": _branches,
    "inputs": _sum_of_inputs,
    "concat": lambda ops, inputs, nodes: [ops.concat(_branches(ops, inputs, nodes), axis=0)],
    "folding": _folding,
}


def input_shapes(kind: str, nodes: int) -> list[Shape]:
    return [["rows" if kind == "symbolic" else ROWS, WIDTH]] * (nodes if kind == "inputs" else 1)


def from_dsl(kind: str, nodes: int) -> Graph:
    types = [TensorType(DType.float32, shape) for shape in input_shapes(kind, nodes)]
    return Graph(kind, lambda *inputs: CHAINS[kind](ops, list(inputs), nodes), types)


def as_onnx(kind: str, nodes: int) -> ModelProto:
    writer = _OnnxOps()
    shapes = {f"input{number}": shape for number, shape in enumerate(input_shapes(kind, nodes))}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    names = CHAINS[kind](writer, list(shapes), nodes)
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
    graph = helper.make_graph(writer.nodes, kind, inputs, outputs, writer.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


class _OnnxOps:
    """Stands in for `ops`, and writes ONNX nodes."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[TensorProto] = []
        self.add, self.multiply, self.negative = map(self._operator, ("Add", "Mul", "Neg"))
        self.matmul, self.relu, self.softmax = map(self._operator, ("MatMul", "Relu", "Softmax"))

    def _operator(self, op_type: str) -> Callable[..., str]:
        def add_node(*inputs: str, **attributes: Any) -> str:
            self.nodes.append(helper.make_node(op_type, inputs, [name := f"value{len(self.nodes)}"], **attributes))
            return name

        return add_node

    def constant(self, array: Any) -> str:
        self.initializers.append(numpy_helper.from_array(np.asarray(array), f"constant{len(self.initializers)}"))
        return self.initializers[-1].name

    def reshape(self, x: str, shape: tuple[int, ...]) -> str:
        return self._operator("Reshape")(x, self.constant(shape))

    def permute_dims(self, x: str, axes: tuple[int, ...]) -> str:
        return self._operator("Transpose")(x, perm=axes)

    def concat(self, parts: list[str], axis: int) -> str:
        return self._operator("Concat")(*parts, axis=axis)

"""What a name in an ONNX graph can stand for. Only tensors are left when the model runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ...base.arrays import Array
from ...base.dtypes import DType
from ...base.errors import FusileError
from ...base.limits import MAX_SEQUENCE_LENGTH
from ...ir import graph
from ...ir.constants import Constant
from ...ir.expr import Dim
from ..graph.primitives import add_op, store_constant, tensor_attr
from ..graph.value import TensorValue
from ..graph.views import narrow, squeeze


class Stored:
    """Elements from the model. They become a constant of the graph only if an op computes with them."""

    def __init__(self, array: Array, name: str) -> None:
        self.array, self.dtype, self.shape = array, DType.of(array.dtype), array.shape
        self._name, self._constant = name, None

    def constant(self) -> Constant:
        if self._constant is None:
            self._constant = store_constant(self.array, self._name)
            self.array = self._constant.storage  # So that a large weight is not held twice.
        return self._constant

    def add_to_graph(self) -> TensorValue:
        return add_op(graph.ConstantOp.make([], [tensor_attr(self.dtype, self.shape)], data=self.constant()))[0]


@dataclass(frozen=True)
class TensorSequence:
    """`element` adds the ops for one position, which is in range."""

    dtype: DType
    length: Dim
    element: Callable[[Dim], TensorValue]
    stack: TensorValue | None = None  # A tensor whose rows are the elements, if there is one already.

    @staticmethod
    def of_rows(stack: TensorValue) -> TensorSequence:
        return TensorSequence(stack.dtype, stack.shape[0], lambda row: squeeze(narrow(stack, 0, row, 1), 0), stack)

    @staticmethod
    def of(dtype: DType, tensors: Sequence[TensorValue]) -> TensorSequence:
        def element(position: Dim) -> TensorValue:
            if not isinstance(position, int):
                raise FusileError(f"the position in the sequence must be a constant, but it is {position}")
            return tensors[position]

        return TensorSequence(dtype, len(tensors), element)

    def tensors(self) -> list[TensorValue]:
        if not isinstance(self.length, int):
            raise FusileError(f"the sequence's length, {self.length}, must be fixed; pin it with input_shapes")
        if self.length > MAX_SEQUENCE_LENGTH:
            raise FusileError(f"the sequence has {self.length} tensors, but the limit is {MAX_SEQUENCE_LENGTH}")
        return [self.element(position) for position in range(self.length)]


class EmptyOptional:
    """An optional that has an element is simply that element."""


Value = TensorValue | Stored | TensorSequence | EmptyOptional

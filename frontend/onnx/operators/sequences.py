"""ONNX's sequences and optionals. They exist only while the model is imported."""

from __future__ import annotations

import numpy as np

from ....base.arrays import Array
from ....base.dtypes import DType
from ....base.errors import FusileError
from ....ir.expr import Dim, ceildiv, maximum, minimum, product
from ...graph import creation, indexing, views
from ...graph.primitives import normalize_axis, require
from ...graph.scans import cumulative_sum
from ...graph.sizes import size_from, sizes_from
from ...graph.value import TensorValue
from ..node import Node, dtype_of, operator
from ..values import EmptyOptional, TensorSequence


def _sequence(node: Node) -> TensorSequence:
    if not isinstance(found := node.value(0), TensorSequence):
        raise FusileError(f"its input {node.input_names[0]!r} must be a sequence, but it is an empty optional")
    return found


def _position(given: Dim, length: Dim, last: Dim) -> Dim:
    """A negative position counts from the end."""
    problem = "position {} is out of range for a sequence of length {}"
    require(-length, "<=", given, problem, given, length)
    require(given, "<=", last, problem, given, length)
    return given + length * minimum(maximum(-given, 0), 1)


@operator("SequenceEmpty")
def sequence_empty(node: Node) -> TensorSequence:
    return TensorSequence.of(dtype_of(node.get("dtype", DType.float32.value)), [])


@operator("SequenceConstruct")
def sequence_construct(node: Node) -> TensorSequence:
    return TensorSequence.of(node[0].dtype, node.inputs)


@operator("SequenceLength")
def sequence_length(node: Node) -> TensorValue:
    return creation.constant(_sequence(node).length, DType.int64)


@operator("SequenceAt")
def sequence_at(node: Node) -> TensorValue:
    sequence = _sequence(node)
    if isinstance(sequence.length, int):
        known = node.known(1)
        if known is None or known.dtype == object:  # As in a loop. A gather can choose among tensors of one shape.
            tensors = sequence.tensors()
            if len({tensor.shape for tensor in tensors}) == 1:
                return indexing.take(views.stack(tensors), views.reshape(node[1], ()), axis=0)
        return sequence.element(_position(node.number(1), sequence.length, sequence.length - 1))
    return sequence.element(_position(node.size(1, signed=True), sequence.length, sequence.length - 1))


@operator("SequenceInsert")
def sequence_insert(node: Node) -> TensorSequence:
    sequence = _sequence(node)
    if node[1].dtype is not sequence.dtype:
        raise FusileError(f"a sequence of {sequence.dtype} cannot take a tensor of {node[1].dtype}")
    tensors = sequence.tensors()
    count = len(tensors)
    tensors.insert(int(_position(node.number(2), count, count)) if node.has(2) else count, node[1])
    return TensorSequence.of(sequence.dtype, tensors)


@operator("SequenceErase")
def sequence_erase(node: Node) -> TensorSequence:
    sequence = _sequence(node)
    tensors = sequence.tensors()
    del tensors[int(_position(node.number(1) if node.has(1) else -1, len(tensors), len(tensors) - 1))]
    return TensorSequence.of(sequence.dtype, tensors)


@operator("SplitToSequence")
def split_to_sequence(node: Node) -> TensorSequence:
    x, axis = node[0], normalize_axis(node.get("axis", 0), node[0].ndim)
    if node.has(1) and node[1].ndim == 1 and not isinstance(node[1].size, int):
        return _split_by_data(x, axis, node[1])
    if node.has(1) and node[1].ndim:
        return TensorSequence.of(x.dtype, views.split(x, node.sizes(1), axis=axis))
    whole, part = x.shape[axis], node.size(1) if node.has(1) else 1
    require(1, "<=", part, "the parts' size must be positive, but it is {}", part)

    def element(position: Dim) -> TensorValue:
        size = 1 if part == 1 else maximum(minimum(part, whole - position * part), 0)
        piece = views.narrow(x, axis, position * part, size)
        # ONNX says that `split` overrides `keepdims`. ONNX Runtime does not, and PyTorch's `unbind` relies on that.
        return piece if part != 1 or node.get("keepdims", 1) else views.squeeze(piece, axis)

    return TensorSequence(x.dtype, ceildiv(whole, part), element)


def _split_by_data(x: TensorValue, axis: int, sizes: TensorValue) -> TensorSequence:
    """For a symbolic number of sizes, which is how `torch.tensor_split` exports. Each is read when it is used."""
    whole, bounds = x.shape[axis], cumulative_sum(sizes, include_initial=True)
    total = size_from(bounds[-1])
    require(total, "==", whole, "the parts add up to {}, but the axis has {}", total, whole)

    def element(position: Dim) -> TensorValue:
        start, end = sizes_from(views.narrow(bounds, 0, position, 2), [whole, whole])
        require(start, "<=", end, "a part's size cannot be negative, but one is {}", end - start)
        return views.narrow(x, axis, start, end - start)

    return TensorSequence(x.dtype, sizes.size, element)


@operator("ConcatFromSequence")
def concat_from_sequence(node: Node) -> TensorValue:
    sequence, adds_axis = _sequence(node), bool(node.get("new_axis", 0))
    if sequence.stack is None:
        if not (tensors := sequence.tensors()):
            raise FusileError("the sequence is empty")
        return (views.stack if adds_axis else views.concat)(tensors, axis=node.get("axis"))
    axis = normalize_axis(node.get("axis"), sequence.stack.ndim - (not adds_axis))
    x = views.moveaxis(sequence.stack, 0, axis)
    return (
        x if adds_axis else views.reshape(x, [*x.shape[:axis], product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]])
    )


@operator("SequenceMap")
def sequence_map(node: Node) -> list[TensorSequence]:
    values, count = [node.value(position) for position in range(node.input_count)], len(_sequence(node).tensors())
    columns = [each.tensors() if isinstance(each, TensorSequence) else [each] * count for each in values]
    if any(len(column) != count for column in columns):
        raise FusileError(f"its sequences must be equally long, but have the lengths {[*map(len, columns)]}")
    if not count:
        return [TensorSequence.of(dtype_of(x.type.tensor_type.elem_type), []) for x in node.body("body").output]
    rows = [node.subgraph("body", row) for row in zip(*columns, strict=True)]
    if not all(isinstance(result, TensorValue) for result in rows[0]):
        raise FusileError("its body must give tensors")
    return [TensorSequence.of(column[0].dtype, column) for column in zip(*rows, strict=True)]


@operator("Optional")
def optional(node: Node) -> TensorValue | TensorSequence | EmptyOptional:
    return node.value(0) if node.has(0) else EmptyOptional()


@operator("OptionalHasElement")
def optional_has_element(node: Node) -> Array:
    return np.array(node.has(0) and not isinstance(node.value(0), EmptyOptional))


@operator("OptionalGetElement")
def optional_get_element(node: Node) -> TensorValue | TensorSequence:
    if isinstance(found := node.value(0), EmptyOptional):
        raise FusileError(f"the optional {node.input_names[0]!r} is empty")
    return found

"""ONNX's If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....base.dtypes import DType
from ....base.errors import FusileError
from ....base.limits import MAX_SEQUENCE_LENGTH, MAX_TENSOR_BYTES
from ....ir.expr import Dim, Expr
from ...graph import creation, views
from ...graph.broadcasting import agree
from ...graph.control import branch, condition_of, loop
from ...graph.elementwise import clip
from ...graph.primitives import normalize_axis, require
from ...graph.sizes import size_from
from ...graph.value import TensorValue
from ..node import Node, operator
from ..ordering import names_used_by
from ..values import EmptyOptional, TensorSequence


def _single(value: Any, what: str) -> TensorValue:
    if not isinstance(value, TensorValue):
        raise FusileError(f"{what} must be a tensor")
    require(value.size, "==", 1, f"{what} must have one element, but it has {{}}", value.size)
    return views.reshape(value, ())


def _tensors(values: Sequence[Any], what: str) -> list[TensorValue]:
    if not all(isinstance(value, TensorValue) for value in values):
        raise FusileError(f"{what} must be tensors, not sequences or optionals")
    return list(values)


@operator("If")
def if_(node: Node) -> list[Any]:
    predicate = _single(node[0], "its condition")
    if (decided := node.choice(0)) is not None:  # The other branch may not even make sense for these types.
        return node.subgraph("then_branch" if decided else "else_branch")
    dtypes: dict[int, DType] = {}

    def nested(position: int, value: Any) -> Any:
        if isinstance(value, TensorSequence):
            dtypes[position] = value.dtype
            return value.tensors()
        return None if isinstance(value, EmptyOptional) else value

    def results_of(name: str) -> list[Any]:
        return [nested(*each) for each in enumerate(node.subgraph(name))]

    results = branch(predicate, lambda: results_of("then_branch"), lambda: results_of("else_branch"))
    return [
        TensorSequence.of(dtypes[position], x) if position in dtypes else EmptyOptional() if x is None else x
        for position, x in enumerate(results)
    ]


@operator("Loop")
def loop_(node: Node) -> list[Any]:
    initial, limit = [node.value(position) for position in range(2, node.input_count)], _trip_limit(node)
    starts = _single(node[1], "its condition") if node.has(1) else True
    count, formals = len(initial), node.body("body").input
    if len(formals) < 2 or len(node.body("body").output) <= count:
        raise FusileError(f"its body must take the iteration's number and give a condition, beside {count} values")
    number_shape, flag_shape = ([1] * len(each.type.tensor_type.shape.dim[:1]) for each in formals[:2])

    def step(number: Dim, *carried: Any) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        counter = views.reshape(creation.constant(number, DType.int64), number_shape)
        with node.scope.conversion.seeds.in_iteration(number):
            going_on, *results = node.subgraph("body", [counter, np.ones(flag_shape, np.bool_), *carried])
        # ONNX's table says that a loop without a condition ignores its body's, but ONNX Runtime heeds it.
        return _single(going_on, "its body's condition"), results[:count], _tensors(results[count:], "its scan outputs")

    tensors = [n for n, value in enumerate(initial) if isinstance(value, TensorValue)]
    lists = [n for n in range(count) if n not in tensors]
    if lists and (isinstance(limit, int) or not all(_is_only_appended_to(node, n) for n in lists)):
        return _unrolled(step, initial, starts, limit)

    def tensor_step(number: Dim, *carried: Any) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        given = dict(enumerate(initial)) | dict(zip(tensors, carried, strict=True))
        going_on, following, rows = step(number, *given.values())
        appended = [following[n].element(0) for n in lists]
        return going_on, _tensors([following[n] for n in tensors], "the values that it carries"), [*appended, *rows]

    last, stacks = loop(tensor_step, [initial[n] for n in tensors], condition=starts, at_most=limit)
    results = dict(zip([*tensors, *lists], [*last, *map(TensorSequence.of_rows, stacks[: len(lists)])], strict=True))
    return [*(results[n] for n in range(count)), *stacks[len(lists) :]]


def _is_only_appended_to(node: Node, position: int) -> bool:
    """Whether a carried sequence starts empty, and each iteration just adds a tensor to it, as to a scan output."""
    body, first = node.body("body"), node.value(position + 2)
    if not isinstance(first, TensorSequence) or first.length != 0 or len(body.input) <= position + 2:
        return False
    before, after = body.input[position + 2].name, body.output[position + 1].name
    uses = [*(name for inner in body.node for name in names_used_by(inner)), *(each.name for each in body.output)]
    return uses.count(before) == uses.count(after) == 1 and any(
        (x.op_type, x.input[:1], x.output) == ("SequenceInsert", [before], [after]) and not any(x.input[2:])
        for x in body.node
    )


def _trip_limit(node: Node) -> Dim | None:
    if not node.has(0):
        return None
    given, known = _single(node[0], "its trip count"), node.known(0)
    if known is None or known.size != 1:
        return size_from(clip(given, 0, MAX_TENSOR_BYTES))
    limit = known.item()
    return limit if isinstance(limit, Expr) or limit < MAX_TENSOR_BYTES else None  # So exporters say "no limit".


def _unrolled(step: Any, carried: Sequence[Any], going_on: Any, limit: Dim | None) -> list[Any]:
    """Sequences exist only while the model is imported, so a loop that carries one runs now."""
    rows: list[Sequence[TensorValue]] = []
    while len(rows) != limit and (holds := condition_of(going_on)) != 0:
        if holds != 1 or not isinstance(limit, int) or not 0 <= limit <= MAX_SEQUENCE_LENGTH:
            raise FusileError(
                f"to carry a sequence or an optional, it needs a fixed trip count of at most {MAX_SEQUENCE_LENGTH}"
            )
        going_on, carried, row = step(len(rows), *carried)
        rows.append(row)
    return [*carried, *(views.stack(column) for column in zip(*rows, strict=True))]


@operator("Scan")
def scan(node: Node) -> list[TensorValue]:
    values = [node[position] for position in range(node.opset < 9, node.input_count)]
    count = node.get("num_scan_inputs")
    if not 1 <= count <= len(values):
        raise FusileError(f"num_scan_inputs must be from 1 to {len(values)}, but it is {count}")
    states, inputs = values[:-count], values[-count:]
    if node.opset < 9:
        return _batched_scan(node, states, inputs)
    axes = _one_each(node, "scan_input_axes", count)
    inputs = [views.moveaxis(x, normalize_axis(axis, x.ndim), 0) for x, axis in zip(inputs, axes, strict=True)]
    last, stacks = _scan(node, states, inputs, _one_each(node, "scan_input_directions", count), _size_of(inputs, 0))
    axes, backwards = (_one_each(node, f"scan_output_{name}", len(stacks)) for name in ("axes", "directions"))
    stacks = [views.flip(x, axis=0) if flips else x for x, flips in zip(stacks, backwards, strict=True)]
    return [*last, *(views.moveaxis(x, 0, normalize_axis(axis, x.ndim)) for x, axis in zip(stacks, axes, strict=True))]


def _one_each(node: Node, name: str, count: int) -> list[int]:
    numbers = node.get(name) or [0] * count
    if len(numbers) != count or (name.endswith("directions") and not set(numbers) <= {0, 1}):
        raise FusileError(f"{name} needs {count} {'flags' if name.endswith('directions') else 'axes'}, not {numbers}")
    return numbers


def _size_of(tensors: Sequence[TensorValue], axis: int) -> Dim:
    size = tensors[0].shape[normalize_axis(axis, tensors[0].ndim)]
    for x in tensors[1:]:
        size = agree(size, x.shape[normalize_axis(axis, x.ndim)], f"its inputs' sizes along axis {axis} differ")
    return size


def _scan(
    node: Node, states: Sequence[TensorValue], inputs: Sequence[TensorValue], backwards: Sequence[int], length: Dim
) -> tuple[list[TensorValue], list[TensorValue]]:
    def step(number: Dim, *carried: TensorValue) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        rows = [_row(x, length - 1 - number if flips else number) for x, flips in zip(inputs, backwards, strict=True)]
        with node.scope.conversion.seeds.in_iteration(number):
            results = _tensors(node.subgraph("body", [*carried, *rows]), "its body's outputs")
        return True, results[: len(states)], results[len(states) :]

    return loop(step, states, at_most=length)


def _row(x: TensorValue, position: Dim) -> TensorValue:
    """The loop's trip count keeps the position in range."""
    return views.squeeze(views.narrow(x, 0, position, 1), 0)


def _batched_scan(node: Node, states: Sequence[TensorValue], inputs: Sequence[TensorValue]) -> list[TensorValue]:
    """Opset 8 scans axis 1 of each item of a batch, to a length of the item's own."""
    lengths, backwards = node.optional(0), _one_each(node, "directions", len(inputs))
    batch, longest = _size_of([*inputs, *states, *([] if lengths is None else [lengths])], 0), _size_of(inputs, 1)

    def step(item: Dim) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        length = longest if lengths is None else size_from(_row(lengths, item), longest)
        own_states, own_inputs = ([_row(x, item) for x in tensors] for tensors in (states, inputs))
        with node.scope.conversion.seeds.in_iteration(item):
            last, stacks = _scan(node, own_states, own_inputs, backwards, length)
        padded = [views.pad(x, [(0, longest - length), *[(0, 0)] * (x.ndim - 1)]) for x in stacks]
        return True, (), [*last, *padded]

    return loop(step, (), at_most=batch)[1]

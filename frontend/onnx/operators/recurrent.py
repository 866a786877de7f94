"""ONNX's recurrent layers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ....base.errors import FusileError
from ...graph import nn
from ...graph.elementwise import clip, tanh, where
from ...graph.primitives import require
from ...graph.recurrent import Activation, Cell, GruCell, LstmCell, PlainCell, run_layer
from ...graph.value import TensorValue
from ...graph.views import concat, in_shape, moveaxis, split, stack
from ..node import Node, operator

_X, _WEIGHTS, _HIDDEN_WEIGHTS, _BIASES, _LENGTHS, _INITIAL, _PEEPHOLES = 0, 1, 2, 3, 4, 5, 7
_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# For each of our gates, its place among ONNX's.
_GATE_ORDERS = {"RNN": (0,), "GRU": (1, 0, 2), "LSTM": (0, 2, 3, 1)}
_DEFAULT_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
# Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., TensorValue], tuple[float, ...]]] = {
    "relu": (nn.relu, ()),
    "tanh": (tanh, ()),
    "sigmoid": (nn.sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (nn.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: where(x >= alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (nn.hard_sigmoid, (0.2, 0.5)),
    "elu": (nn.elu, (1.0,)),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "softplus": (nn.softplus, ()),
}


@operator(*_GATE_ORDERS)
def recurrent(node: Node) -> list[TensorValue]:
    direction, is_batch_first = node.get("direction", "forward"), bool(node.get("layout", 0))
    if direction not in _DIRECTIONS:
        raise FusileError(f"the direction must be one of {', '.join(_DIRECTIONS)}, not {direction!r}")
    count, order = len(_DIRECTIONS[direction]), _GATE_ORDERS[node.type]

    def per_direction(position: int, rank: int, axis: int = 0) -> Sequence[Any]:
        if not node.has(position):
            return [None] * count
        given = node[position]
        if given.ndim != rank:
            raise FusileError(f"input {position} must have rank {rank}, but it is {given.type}")
        given = moveaxis(given, axis, 0)
        return list(in_shape(given, (count, *given.shape[1:]), f"input {position}"))

    def reordered(gates: TensorValue) -> TensorValue:
        parts = split(gates, len(order))
        return concat([parts[number] for number in order])

    x, lengths = moveaxis(node[_X], int(is_batch_first), 0), node.optional(_LENGTHS)
    matrices, biases = [per_direction(each, 3) for each in (_WEIGHTS, _HIDDEN_WEIGHTS)], per_direction(_BIASES, 2)
    size = node[_HIDDEN_WEIGHTS].shape[2]
    require(size, "==", node.get("hidden_size", size), "hidden_size differs from the {} that the weights have", size)
    outputs, states = [], []
    for number, activations in enumerate(_activations(node, count)):
        cell = _cell(node, activations, per_direction(_PEEPHOLES, 2)[number])
        weights = [reordered(each[number]) for each in matrices]
        bias = [None, None] if biases[number] is None else [*map(reordered, split(biases[number], 2))]
        initial = [per_direction(_INITIAL + part, 3, int(is_batch_first))[number] for part in range(cell.STATES)]
        output, state = run_layer(cell, x, weights, bias, initial, lengths, _DIRECTIONS[direction][number])
        if lengths is not None:  # ONNX leaves the last state of an empty sequence open. This is ONNX Runtime's.
            state = [where(lengths[:, None] == 0, 0, part) for part in state]
        outputs.append(output)
        states.append(state)
    last = [stack(parts, axis=int(is_batch_first)) for parts in zip(*states, strict=True)]
    return [moveaxis(stack(outputs, axis=1), 2, 0 if is_batch_first else 2), *last][: node.output_count]


def _cell(node: Node, activations: Sequence[Activation], peepholes: TensorValue | None) -> Cell:
    limit = node.get("clip")

    def clipped(number: int) -> Activation:
        return activations[number] if limit is None else lambda x: activations[number](clip(x, -limit, limit))

    if node.type == "RNN":
        return PlainCell(clipped(0))
    if node.type == "GRU":
        return GruCell(clipped(0), clipped(1), resets_first=not node.get("linear_before_reset", 0))
    seen = ()
    if peepholes is not None:
        take, show, forget = split(in_shape(peepholes, (3 * node[_HIDDEN_WEIGHTS].shape[2],), "the peepholes"), 3)
        seen = (take, forget, show)
    return LstmCell(clipped(0), clipped(1), activations[2], seen, is_coupled=bool(node.get("input_forget", 0)))


def _activations(node: Node, directions: int) -> list[list[Activation]]:
    defaults = _DEFAULT_ACTIVATIONS[node.type]
    names = node.get("activations") or defaults * directions
    if len(names) not in (directions * len(defaults), 2 * len(defaults)):  # RNN's own default is for two directions.
        raise FusileError(f"needs {directions * len(defaults)} activations, but has {len(names)}")
    numbers = [iter(node.get(attribute, ())) for attribute in ("activation_alpha", "activation_beta")]
    functions = iter([_activation(name, numbers) for name in names])
    return [[next(functions) for _ in defaults] for _ in range(directions)]


def _activation(name: str, numbers: Sequence[Iterator[float]]) -> Activation:
    if name.lower() not in _ACTIVATIONS:
        raise FusileError(f"the activation {name!r} is not one of {', '.join(_ACTIVATIONS)}")
    function, defaults = _ACTIVATIONS[name.lower()]
    arguments = [next(given, default) for given, default in zip(numbers, defaults, strict=False)]
    return lambda x: function(x, *arguments)

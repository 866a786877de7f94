"""Recurrent layers. One matmul projects the inputs of all steps, so the loop holds only what depends on the state.

Weights and gates are in PyTorch's order. 16-bit floats are computed in float32 throughout.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ...base.dtypes import promote
from ...base.errors import FusileError
from ...ir.expr import Dim
from .control import loop
from .creation import arange, zeros
from .elementwise import FLOAT, astype, check_kind, tanh, where
from .nn import sigmoid
from .operation import operation
from .primitives import as_tensor, make_view
from .sequences import sequence_lengths
from .value import TensorValue
from .views import flip, in_shape, split

Activation = Callable[[TensorValue], TensorValue]
State = Sequence[TensorValue]  # The first is the step's output.


@dataclass(frozen=True)
class Projection:
    """`x @ weights.T + bias`."""

    weights: TensorValue
    bias: TensorValue | None

    def __call__(self, x: TensorValue) -> TensorValue:
        product = x @ self.weights.T
        return product if self.bias is None else product + self.bias

    def split(self, sizes: Sequence[Dim]) -> list[Projection]:
        biases = [None] * len(sizes) if self.bias is None else split(self.bias, sizes)
        return list(map(Projection, split(self.weights, sizes), biases))


class Cell:
    """One step, from the projected input and the state to the next state."""

    GATES: ClassVar[int]
    STATES: ClassVar[int] = 1

    def step(self, given: TensorValue, state: State, recur: Projection) -> State:
        raise NotImplementedError


@dataclass(frozen=True)
class PlainCell(Cell):
    GATES = 1
    activation: Activation = tanh

    def step(self, given: TensorValue, state: State, recur: Projection) -> State:
        return [self.activation(given + recur(state[0]))]


@dataclass(frozen=True)
class GruCell(Cell):
    GATES = 3
    gate: Activation = sigmoid
    candidate: Activation = tanh
    resets_first: bool = False  # Whether the reset gate acts on the state, and not on its projection.

    def step(self, given: TensorValue, state: State, recur: Projection) -> State:
        (hidden,), (to_reset, to_keep, to_new) = state, split(given, 3, axis=-1)
        if self.resets_first:
            recur, recur_new = recur.split([2 * hidden.shape[-1], hidden.shape[-1]])
            from_reset, from_keep = split(recur(hidden), 2, axis=-1)
            past = recur_new(self.gate(to_reset + from_reset) * hidden)
        else:
            from_reset, from_keep, from_new = split(recur(hidden), 3, axis=-1)
            past = self.gate(to_reset + from_reset) * from_new
        keep = self.gate(to_keep + from_keep)
        return [(1 - keep) * self.candidate(to_new + past) + keep * hidden]


@dataclass(frozen=True)
class LstmCell(Cell):
    GATES, STATES = 4, 2
    gate: Activation = sigmoid
    candidate: Activation = tanh
    output: Activation = tanh
    peepholes: Sequence[TensorValue] = ()  # How much of the memory the input, forget and output gates see.
    is_coupled: bool = False  # Whether it forgets as much as it takes in.

    def step(self, given: TensorValue, state: State, recur: Projection) -> State:
        hidden, memory = state
        take, forget, new, show = split(given + recur(hidden), 4, axis=-1)

        def opened(number: int, total: TensorValue, seen: TensorValue) -> TensorValue:
            return self.gate(total + self.peepholes[number] * seen if self.peepholes else total)

        taken = opened(0, take, memory)
        memory = (1 - taken if self.is_coupled else opened(1, forget, memory)) * memory + taken * self.candidate(new)
        return [opened(2, show, memory) * self.output(memory), memory]


def run_layer(
    cell: Cell,
    x: Any,
    weights: Sequence[Any],
    biases: Sequence[Any],
    initial: Sequence[Any],
    lengths: Any,
    reverse: bool,
) -> tuple[TensorValue, State]:
    """The outputs of all steps, and the last state. `weights` and `biases` are for the input and for the state."""
    x, weights = as_tensor(x), [*map(as_tensor, weights)]
    if x.ndim != 3 or weights[1].ndim != 2:
        raise FusileError(
            f"needs x as [time, batch, features] and matrices of weights, not {x.type} and {weights[1].type}"
        )
    (time, batch, features), size = x.shape, weights[1].shape[1]
    dtype = functools.reduce(promote, [each.dtype for each in (x, *weights)])
    check_kind(dtype, FLOAT)

    def checked(value: Any, name: str, *shape: Dim) -> TensorValue:
        return astype(in_shape(as_tensor(value), shape, name), dtype.accumulator)

    project, recur = (
        Projection(
            checked(matrix, f"the {name} weights", cell.GATES * size, columns),
            None if bias is None else checked(bias, f"the {name} bias", cell.GATES * size),
        )
        for name, matrix, bias, columns in zip(("input", "hidden"), weights, biases, (features, size), strict=True)
    )
    start = [checked(zeros([batch, size]) if s is None else s, "the initial state", batch, size) for s in initial]
    projected = project(astype(x, dtype.accumulator))
    is_running = None if lengths is None else arange(time)[:, None] < sequence_lengths(as_tensor(lengths), x)

    def step(number: Dim, *state: TensorValue) -> tuple[bool, State, State]:
        now = time - 1 - number if reverse else number
        after = cell.step(_at(projected, now), state, recur)
        if is_running is None:
            return True, after, after[:1]
        running = _at(is_running, now)[:, None]
        kept = [where(running, new, old) for new, old in zip(after, state, strict=True)]
        return True, kept, [where(running, after[0], 0)]

    last, (outputs,) = loop(step, start, at_most=time)
    return astype(flip(outputs, 0) if reverse else outputs, dtype), [astype(each, dtype) for each in last]


def _at(x: TensorValue, step: Dim) -> TensorValue:
    return make_view(x, x.shape[1:], lambda at: (step, *at))


@operation
def rnn(
    x: Any,
    input_weights: Any,
    hidden_weights: Any,
    /,
    input_bias: Any = None,
    hidden_bias: Any = None,
    *,
    initial: Any = None,
    lengths: Any = None,
    reverse: bool = False,
    activation: Activation = tanh,
) -> tuple[TensorValue, TensorValue]:
    """Run `h = activation(x[t] @ input_weights.T + input_bias + h @ hidden_weights.T + hidden_bias)` over time.

    `x` is `[time, batch, features]`. It gives every `h`, as `[time, batch, hidden]`, and the last one. The `initial`
    state is zero by default. Past its entry in `lengths`, a sequence keeps its state and gives zeros.
    """
    if not callable(activation):
        raise FusileError(f"activation must be a function, such as ops.relu, not {activation!r}")
    weights, biases = (input_weights, hidden_weights), (input_bias, hidden_bias)
    outputs, (hidden,) = run_layer(PlainCell(activation), x, weights, biases, [initial], lengths, reverse)
    return outputs, hidden


@operation
def gru(
    x: Any,
    input_weights: Any,
    hidden_weights: Any,
    /,
    input_bias: Any = None,
    hidden_bias: Any = None,
    *,
    initial: Any = None,
    lengths: Any = None,
    reverse: bool = False,
) -> tuple[TensorValue, TensorValue]:
    """Like `rnn`, with PyTorch's gated recurrent unit. The weights' rows are the reset, update and new gates."""
    weights, biases = (input_weights, hidden_weights), (input_bias, hidden_bias)
    outputs, (hidden,) = run_layer(GruCell(), x, weights, biases, [initial], lengths, reverse)
    return outputs, hidden


@operation
def lstm(
    x: Any,
    input_weights: Any,
    hidden_weights: Any,
    /,
    input_bias: Any = None,
    hidden_bias: Any = None,
    *,
    initial: Sequence[Any] | None = None,
    lengths: Any = None,
    reverse: bool = False,
) -> tuple[TensorValue, tuple[TensorValue, TensorValue]]:
    """Like `rnn`, with a state of `(hidden, cell)`. The weights' rows are the input, forget, cell and output gates."""
    if initial is not None and not (isinstance(initial, tuple | list) and len(initial) == 2):
        raise FusileError("the initial state must be a pair, (hidden, cell)")
    weights, biases = (input_weights, hidden_weights), (input_bias, hidden_bias)
    outputs, (hidden, cell) = run_layer(LstmCell(), x, weights, biases, initial or (None, None), lengths, reverse)
    return outputs, (hidden, cell)

"""Recurrent layers, as loops. PyTorch's decompositions would unroll them for one length."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from ....base.errors import FusileError
from ...graph.nn import relu
from ...graph.recurrent import Cell, GruCell, LstmCell, PlainCell, run_layer
from ...graph.value import TensorValue
from ...graph.views import concat, moveaxis, stack
from ..call import Call, operator
from .layers import refuse_dropout


def _layers(cell: Cell, _: Call, x: TensorValue, initial: Any, weights: Sequence[Any], *options: Any) -> list[Any]:
    """Each direction of each layer has two matrices and perhaps two biases, and a slice of each initial state."""
    has_biases, layers, dropout, training, is_bidirectional, batch_first = options
    refuse_dropout(dropout if layers > 1 else 0, training)
    directions, width = 1 + is_bidirectional, 4 if has_biases else 2
    if len(weights) != layers * directions * width:
        raise FusileError("an LSTM with proj_size is not supported")
    states, lasts = initial if isinstance(initial, list) else [initial], []
    x = moveaxis(x, 0, 1) if batch_first else x
    for layer in range(layers):
        outputs = []
        for number in range(layer * directions, (layer + 1) * directions):
            own = [*weights[number * width : (number + 1) * width], None, None]
            start = [each[number] for each in states]
            output, last = run_layer(cell, x, own[:2], own[2:4], start, None, number % directions == 1)
            outputs.append(output)
            lasts.append(last)
        x = concat(outputs, axis=-1)
    return [moveaxis(x, 0, 1) if batch_first else x, *(stack(each) for each in zip(*lasts, strict=True))]


operator("lstm.input")(functools.partial(_layers, LstmCell()))
operator("gru.input")(functools.partial(_layers, GruCell()))
operator("rnn_tanh.input")(functools.partial(_layers, PlainCell()))
operator("rnn_relu.input")(functools.partial(_layers, PlainCell(relu)))

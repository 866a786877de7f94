import numpy as np
import pytest

from fusile import DType, FusileError, ops
from support import assert_same, graph_of, interpreted, load, outputs, random_array, run

FEATURES, HIDDEN = 3, 5


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rnn_step(given, past, state):
    return [np.tanh(given + past)]


def gru_step(given, past, state):
    reset, keep, _ = np.split(sigmoid(given + past), 3)
    return [(1 - keep) * np.tanh(np.split(given, 3)[2] + reset * np.split(past, 3)[2]) + keep * state[0]]


def lstm_step(given, past, state):
    take, forget, new, show = np.split(given + past, 4)
    cell = sigmoid(forget) * state[1] + sigmoid(take) * np.tanh(new)
    return [sigmoid(show) * np.tanh(cell), cell]


LAYERS = {ops.rnn: (rnn_step, 1, 1), ops.gru: (gru_step, 3, 1), ops.lstm: (lstm_step, 4, 2)}


def parameters_of(layer, dtype=DType.float32):
    rows = LAYERS[layer][1] * HIDDEN
    shapes = [(rows, FEATURES), (rows, HIDDEN), rows, rows]
    return [random_array(shape, dtype, seed) for seed, shape in enumerate(shapes, 1)]


def one_sequence_at_a_time(layer, x, parameters, start, lengths, reverse):
    (step, _, states), (w, r, wb, rb) = LAYERS[layer], (each.astype(np.float64) for each in parameters)
    every, last = np.zeros((*x.shape[:2], HIDDEN)), np.zeros((states, *start.shape))
    for sequence, length in enumerate(lengths):
        state = [start[sequence].astype(np.float64)] * states
        for time in range(length)[:: -1 if reverse else 1]:
            state = step(w @ x[time, sequence] + wb, r @ state[0] + rb, state)
            every[time, sequence] = state[0]
        last[:, sequence] = state
    return [each.astype(x.dtype) for each in (every, *last)]


def layer_graph(layer, parameters, reverse):
    def forward(x, start, lengths):
        initial = (start, start) if layer is ops.lstm else start
        every, last = layer(x, *parameters, initial=initial, lengths=lengths, reverse=reverse)
        return every, *(last if layer is ops.lstm else [last])

    samples = parameters[0], parameters[0], np.int32([0])
    return graph_of(forward, *samples, shapes=[["time", "batch", FEATURES], ["batch", HIDDEN], ["batch"]])


def inputs_of(time, lengths, dtype=DType.float32):
    batch = len(lengths)
    return random_array((time, batch, FEATURES), dtype), random_array((batch, HIDDEN), dtype), np.int32(lengths)


def test_one_lstm_serves_every_length_and_batch():
    parameters = parameters_of(ops.lstm)
    model = load(layer_graph(ops.lstm, parameters, reverse=True))
    for time, lengths in [(0, [0, 0]), (3, []), (1, [1]), (6, [6, 0, 2])]:
        x, start, lengths = inputs_of(time, lengths)
        expected = one_sequence_at_a_time(ops.lstm, x, parameters, start, lengths, reverse=True)
        for actual, wanted in zip(outputs(model, x, start, lengths), expected, strict=True):
            assert_same(actual, wanted, atol=1e-5)
    for bad in (7, -1):
        with pytest.raises(FusileError, match=r"lstm: index .* is out of range"):
            model.execute(x, start, np.int32([1, bad, 1]))


def test_a_fixed_length_of_zero_gives_the_initial_state():
    x, start, _ = inputs_of(0, [0, 0])
    every, last = run(lambda x, start: ops.gru(x, *parameters_of(ops.gru), initial=start), x, start)
    assert every.shape == (0, 2, HIDDEN)
    assert_same(last, start)


@pytest.mark.parametrize(("dtype", "tolerance"), [(DType.float64, 1e-12), (DType.float16, 2e-3)], ids=str)
@pytest.mark.parametrize("layer", LAYERS)
def test_each_layer(layer, dtype, tolerance):
    parameters, (x, start, lengths) = parameters_of(layer, dtype), inputs_of(5, [5, 3], dtype)
    results = interpreted(layer_graph(layer, parameters, reverse=False), x, start, lengths)
    for actual, wanted in zip(
        results, one_sequence_at_a_time(layer, x, parameters, start, lengths, False), strict=True
    ):
        assert_same(actual, wanted, tolerance, tolerance)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x, w, r: ops.gru(x[0], w, r), r"needs x as \[time, batch, features\]"),
        (lambda x, w, r: ops.lstm(x, w, r), "axis 0 of the input weights has size 15, but must have size 20"),
        (lambda x, w, r: ops.gru(x, w, r, w), r"the input bias must have the shape \[15\]"),
        (lambda x, w, r: ops.gru(x, w, r, initial=r), "axis 0 of the initial state has size 15"),
        (lambda x, w, r: ops.gru(x, w, r, lengths=[1.0, 2.0]), "needs integer operands"),
        (lambda x, w, r: ops.lstm(x, w, r, initial=r), "must be a pair"),
        (lambda x, w, r: ops.rnn(x, w, r, activation="relu"), "must be a function, such as ops.relu"),
    ],
)
def test_mistakes(forward, message):
    with pytest.raises(FusileError, match=message):
        graph_of(forward, random_array((4, 2, FEATURES)), *parameters_of(ops.gru)[:2])

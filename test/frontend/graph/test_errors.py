"""A mistake raises a FusileError that shows the user's line, with carets under the expression that made it."""

import re
import runpy

import numpy as np
import pytest

from fusile import DType, FusileError, Graph, TensorType, ops
from support import assert_same, load, outputs

SCRIPT = """\
import numpy as np
from fusile import BufferType, DType, Graph, TensorType, dim, ops
f32, other = DType.float32, Graph("other", input_types=[TensorType("float32", [])])
types = [TensorType(f32, [2, 3]), TensorType(f32, ["n"]), TensorType(f32, ["m"]), TensorType("int8", [3])]
with Graph("test", input_types=[*types, BufferType("int16", [3])]) as graph:
    x, s, r, i, buffer = graph.inputs
    n = s.shape[0]
    {}
"""

MISTAKES = {
    # Types
    "x + i": "float32 and int8 have no common type",
    "x * (x > 0)": "float32 and bool have no common type",
    "i.astype('uint64') + i": "uint64 and int8 have no common type",
    "i * 0.5": "0.5 cannot take the type int8",
    "i * [0.5, 1, 2]": "0.5 cannot take the type int8",
    "i + 200": "200 does not fit in int8",
    "i + [1, 2, 200]": "200",
    "i / 2": "needs float operands, but got int8",
    "ops.sin(i)": "sin: needs float operands",
    "ops.mean(i)": "mean: needs float operands",
    "ops.softmax(i)": "softmax: needs float operands",
    "x & x": "needs integer or bool operands",
    "ops.logical_not(i)": "needs bool operands",
    "ops.where(x, 1, 2)": "the condition must be bool",
    "x.astype('complex64')": "not a supported dtype",
    "x + None": "expected a tensor, an array or a number, but got None",
    "x + 'one'": "expected a tensor, an array or a number, but got 'one'",
    "x + {1: 2}": "but got dict",
    "x + 1j": "not a supported dtype",
    "x + [[1], [2, 3]]": "inhomogeneous",
    "x + 10**400": "an integer of 1329 bits does not fit in float32",
    "ops.constant(['a'], f32)": "not a supported dtype",
    # Shapes
    "x + x.T": "the shapes [2, 3] and [3, 2] do not broadcast",
    "s + r": "if n and m are equal, say so with ops.rebind",
    "x @ x": "the inner dimensions differ: [2, 3] @ [2, 3]",
    "x @ 2.0": "an operand has rank 0",
    "x.reshape(4, 2)": "cannot reshape [2, 3] to [4, 2]",
    "x.reshape(4, -1)": "cannot reshape [2, 3] to [4, -1]",
    "x.reshape(-1, -1)": "only one size can be -1",
    "x.reshape(2.0, 3)": "a size must be an integer",
    "x[:0].reshape(0, -1)": "-1 is ambiguous",
    "s.reshape(n + 1)": "cannot reshape [n] to [n + 1]",
    "ops.zeros([-2])": "a size cannot be negative",
    "ops.zeros(['k'])": "the size 'k' is not in the shape of any input",
    "ops.zeros([2**40, 2**40])": "too large",
    "ops.rebind(x, [2, 4])": "axis 1 has size 3, but must have size 4",
    "ops.rebind(x, [6])": "differ in rank",
    "ops.broadcast_to(x, [2, 6])": "[2, 3] does not broadcast to [2, 6]",
    "ops.concat([x, x.T])": "differ off axis 0",
    "ops.concat([x, s])": "the ranks differ",
    "ops.concat(x, x)": "needs a list",
    "ops.stack([])": "needs a list",
    "ops.split(x, 2, axis=1)": "does not cut into 2 equal parts",
    "ops.split(x, [1], axis=1)": "list sizes, not the places to cut at",
    "ops.squeeze(x, 0)": "axis 0 has size 2, not 1",
    "ops.pad(x, -1)": "a size cannot be negative",
    "ops.pad(x, [1, 2, 3])": "pad_width must be",
    "ops.pad(x, 1, 'mirror')": "unknown mode 'mirror'",
    "ops.tril(s)": "needs a matrix",
    "ops.arange(0, 5, 0)": "the step must be a number other than 0",
    "ops.layer_norm(x, x[:, 0])": "[2] does not broadcast to [2, 3]",
    # Axes and arguments
    "x.sum(2)": "axis 2 is out of range for a tensor of rank 2",
    "x.sum((0, -2))": "an axis is repeated",
    "x.sum(1.0)": "an axis must be an integer",
    "x.sum(i[0])": "an axis must be an integer",
    "x.sum(dim=0)": "unexpected keyword argument 'dim'",
    "x.argmax((0, 1))": "an axis must be an integer",
    "x[:0].argmax()": "needs an element to choose",
    "x.transpose(0)": "must name each of the 2 axes",
    "ops.add(x)": "missing 1 required positional argument",
    "ops.gelu(x, 'fast')": 'approximate must be "none" or "tanh"',
    "ops.custom('no_such_op', [x])": "no_such_op",
    # Indices
    "x[2]": "index 2 is out of range for an axis of size 2",
    "x[:, -4]": "index -4 is out of range for an axis of size 3",
    "x[[0, 5]]": "index 5 is out of range",
    "s[n]": "index n is out of range",
    "x[0, 0, 0]": "too many indices",
    "x[..., ...]": "only one ...",
    "x[1.0]": "an index must be an integer",
    "x[np.True_]": "an index must be an integer",
    "x[x]": "indices must be integers",
    "ops.take(x, x > 0, 0)": "use ops.compress to apply a mask",
    "x[::0]": "step must be a number other than 0",
    "s[::n]": "step must be a number other than 0",
    "x[0.5:]": "integer",
    "x[: i[0]]": "a slice cannot depend on a tensor's elements",
    "x[[0, 1], i]": "do not broadcast",
    "ops.take(x, i)": "needs an axis",
    "ops.take_along_axis(x, i)": "the indices have rank 1",
    # Writes
    "x[0] = 1": "a tensor is immutable",
    "ops.buffer_store(x, 1)": "declared as BufferType",
    "ops.buffer_load(x)": "declared as BufferType",
    "buffer[0] = 0.5": "0.5 cannot take the type int16",
    "buffer[0] = 10**6": "1000000",
    "buffer[:] = i.astype('int32')": "int32 does not fit in a buffer of int16",
    "buffer[1:] = i": "[3] does not broadcast to [2]",
    "buffer[i] = 0": "not through an index tensor",
    "buffer[3] = 0": "index 3 is out of range",
    # Values that Python cannot see
    "bool(x[0, 0])": "no elements until the model runs",
    "max(x, x)": "no elements until the model runs",
    "range(i[0])": "no elements until the model runs",
    "np.asarray(x)": "no elements until the model runs",
    "len(s)": "the size n is not known until the model runs",
    "ops.unstack(s)": "the size n is not known until the model runs",
    "len(x[0, 0])": "rank 0 has no length",
    # Graphs
    "x + other.inputs[0]": "belongs to another graph, 'other'",
    "graph.output([x, s])": "write graph.output(*values)",
    "graph.output(x, names=['a', 'b'])": "expected 1 names",
    "graph.output(x, s, names=['a', 'a'])": "the same name",
    "graph.output(x[(None,) * 7])": "has rank 9",
    "graph.save('unfinished.mlir')": "has no outputs yet",
    "Graph(lambda x: x)": "the first argument is the graph's name",
    "Graph('g', types)": "forward must be a function",
    "Graph('g', lambda x: x, types)": "forward cannot take the 4 inputs",
    "Graph('g', lambda: {'y': 1})": "but got dict",
    "Graph('g', input_types=types[0])": "input_types must be a list",
    "Graph('g', input_types=[TensorType(f32, [], 'a')] * 2)": "two inputs are named 'a'",
    "Graph('g', input_types=[TensorType(f32, [dim('a') * dim('b')])])": "Graph: ",
    "TensorType(f32, [-1, 3])": "use a name for an unknown one",
    "TensorType(f32, [None, 3])": "a size must be an integer",
}


def reason_for(code, folder):
    """Run the line in a script, and check where the error points."""
    (script := folder / "model.py").write_text(SCRIPT.format(code))
    with pytest.raises(FusileError) as raised:
        runpy.run_path(str(script))
    heading, *excerpt = str(raised.value).splitlines()
    assert heading.startswith("model.py:8: ")
    assert excerpt == [f"    {code}", "    " + "^" * len(code.split(" = ")[0])]
    return heading


@pytest.mark.parametrize("code", MISTAKES)
def test_a_mistake_is_reported_at_its_line(code, tmp_path):
    assert MISTAKES[code] in reason_for(code, tmp_path)


@pytest.mark.parametrize("code", ["n > 2", "int(n)", "range(n)", "n / 2", "1 / n", "n * 0.5", "n**-0.5", "n // 0"])
def test_python_cannot_compute_with_a_size(code, tmp_path):
    assert "size" in reason_for(code, tmp_path)


def test_ops_need_a_graph_that_is_open_and_unfinished():
    with Graph("done", input_types=[TensorType(DType.float32, [2])]) as graph:
        (x,) = graph.inputs
        graph.output(x)
        with pytest.raises(FusileError, match=r"test_errors.py:\d+: sin: the graph 'done' is finished"):
            ops.sin(x)
    with pytest.raises(FusileError, match=r"test_errors.py:\d+: sin: there is no graph"):
        ops.sin(x)


def test_a_graph_can_go_on_after_a_mistake():
    with Graph("retry", input_types=[TensorType(DType.float32, ["n"])]) as graph:
        (x,) = graph.inputs
        with pytest.raises(FusileError):
            x[5, "wrong"]
        with pytest.raises(FusileError):
            ops.take_along_axis(x, [[5]])
        graph.output(x * 2, x[:1])
    assert_same(outputs(load(graph), np.ones(2, np.float32))[0], np.full(2, 2, np.float32))


@pytest.mark.parametrize(
    ("forward", "good", "bad", "message"),
    [
        (
            lambda x, y: ops.rebind(x, y.shape) + y,
            (3, 3),
            (3, 4),
            "rebind: axis 0 has size 3 (n), but must have size 4",
        ),
        (lambda x, y: x[3], (4, 0), (3, 0), "getitem: index 3 is out of range for an axis of size 3"),
        (lambda x, y: x[-1], (1, 0), (0, 0), "getitem: index -1 is out of range for an axis of size 0"),
        (lambda x, y: x[y], (5, 5), (5, 6), "getitem: "),
        (lambda x, y: x[-y - 1], (5, 5), (5, 6), "getitem: "),
        (lambda x, y: x[y], (0, 0), (0, 1), "getitem: cannot index an axis of size 0"),
        (lambda x, y: x[y.astype("uint64") - 1], (1, 0), (5, 2), "getitem: "),
        (lambda x, y: x.reshape(-1, 2), (6, 0), (7, 0), "reshape: cannot reshape [n] to [-1, 2]"),
        (lambda x, y: x.argmax(), (1, 0), (0, 0), "argmax: needs an element to choose"),
        (lambda x, y: ops.zeros([x.size - 2]), (2, 0), (1, 0), "zeros: a size cannot be negative"),
        (lambda x, y: x + y[: x.size], (3, 5), (6, 5), "add: the size 6 (n) is more than the 5"),
        (lambda x, y: x + y[:1], (3, 5), (3, 0), "add: the size 0 (min(m, 1)) does not broadcast to 3"),
    ],
)
def test_what_depends_on_the_inputs_is_checked_when_the_model_runs(forward, good, bad, message):
    model = load(Graph("checked", forward, [TensorType(DType.int64, ["n"]), TensorType(DType.int64, ["m"])]))
    (before,) = outputs(model, *map(np.arange, good))
    with pytest.raises(FusileError, match=re.escape(f"test_errors.py:{forward.__code__.co_firstlineno}: {message}")):
        model.execute(*map(np.arange, bad))
    assert_same(outputs(model, *map(np.arange, good))[0], before)

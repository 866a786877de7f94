"""Valid models to mutate."""

import functools
import io
import re
from pathlib import Path

import numpy as np
import onnx
from xdsl.printer import Printer

from conformance.cases import all_cases
from fusile import BufferType, DType, Graph, TensorType, ops
from fusile.engine.sources import import_source
from fusile.ir.module import module_text, parse_module

TESTS = Path(__file__).parents[1]
WEIGHTS = np.arange(36, dtype=np.float32) / 36


def _update(x, indices, state):
    state[1:, ::2] = x[1:, ::2] + state[:-1, 1::2]
    return state * 2


def _image(x):
    return x.reshape(-1, 1, 2, 2)


_GRAPHS = [
    lambda x, indices, state: ops.softmax(x.T[::-1] * 2 + 1, axis=0),
    lambda x, indices, state: ops.relu(x @ WEIGHTS[:12].reshape(4, 3)),
    lambda x, indices, state: (ops.take(x, indices, axis=1), ops.argmax(x, axis=1)),
    lambda x, indices, state: ops.pad(x, [(1, 0), (2, 1)]).reshape(-1).astype(DType.int8) // 3,
    lambda x, indices, state: ops.conv(_image(x), WEIGHTS[:18].reshape(2, 1, 3, 3), padding=1, strides=2),
    lambda x, indices, state: ops.max_pool(_image(x), 2, padding=1),
    lambda x, indices, state: (ops.cumulative_sum(x, axis=1), ops.top_k(x, 2)[1]),
    lambda x, indices, state: ops.scatter_along_axis(x[0], indices, x[0, :3], axis=0, reduce="add"),
    lambda x, indices, state: x[x > 0] + 1,
    lambda x, indices, state: ops.cond(indices[0] > 0, lambda x: x + 1, lambda x: ops.concat([x, x]), x),
    lambda x, indices, state: ops.subgraph(ops.negative)(x) * x,
    _update,
]

_ONNX_TEXTS = [
    """g (float[n,4] x, bool c) => (float[n,4] y) {
      y = If(c) <then_branch = a () => (float[n,4] p) {p = Neg(x)}, else_branch = b () => (float[n,4] q) {q = Abs(x)}>
    }""",
    """g (float[2] x) => (float[m] y, float[3,2] rows) <int64 count = {3}, bool on = {1}> {
      y, rows = Loop(count, on, x) <body = b (int64 i, bool c, float[m] v) => (bool d, float[k] w, float[2] row) {
        d = Identity(c) w = Concat<axis=0>(v, x) row = Neg(x)
      }>
    }""",
    """g (float[n,2] x) => (float[2] y, float[n,2] rows) <float[2] zero = {0, 0}> {
      y, rows = Scan(zero, x) <num_scan_inputs = 1, body = b (float[2] s, float[2] v) => (float[2] t, float[2] row) {
        t = Add(s, v) row = Identity(t)
      }>
    }""",
    """g (float[n,4] x) => (float[n,4] y) {y = local.Scaled<by = 2.0>(x)}
    <domain: "local", opset_import: ["": 18]>
    Scaled <by> (a) => (b) {k = Constant<value_float: float = @by>() b = Mul(a, k)}""",
    """g (float[n,4] x) => (float[n,2] y, int64[n,2] i, float[n,4] z) <int64[1] k = {2}, int64 axis = {1}> {
      y, i = TopK(x, k) sums = CumSum(x, axis) z = ScatterElements<axis=1>(sums, i, y)
    }""",
    """g (float[1,1,h,4] x) => (float[1,1,a,b] y, int64[4,m] i) <float[4] scales = {1, 1, 2, 1.5}> {
      y = Resize<mode="linear">(x, "", scales) i = NonZero(x)
    }""",
]


@functools.cache
def own_onnx():
    header = '<ir_version: 10, opset_import: ["": 18, "local": 1]>\n'
    cases = [path.read_text("utf-8") for path in sorted(TESTS.glob("frontend/onnx/cases/*/model.onnxtxt"))]
    texts = [header + text for text in _ONNX_TEXTS] + [text for text in cases if '"location"' not in text]
    return [onnx.parser.parse_model(text) for text in texts]


@functools.cache
def node_tests():
    """By operator. Small integer inputs become initializers, since they often decide a shape."""
    models = {}
    for case in all_cases():
        model = onnx.load_model_from_string(case.model)
        for value, array in zip(list(model.graph.input), case.runs[0][0], strict=False):
            if array.size <= 8 and value is not model.graph.input[0] and (array.dtype == np.int64 or array.ndim < 2):
                model.graph.input.remove(value)
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
        if "_expanded" not in case.name:
            models.setdefault(case.operator, []).append(model)
    return list(models.values())


@functools.cache
def graph_ir():
    types = [TensorType(DType.float32, ["n", 4]), TensorType(DType.int32, [3]), BufferType(DType.float32, ["n", 4])]
    sources = [*(Graph("g", function, types) for function in _GRAPHS), *own_onnx()[:3]]
    return [module_text(import_source(source).module) for source in sources]


@functools.cache
def generic_ir():
    """MLIR's generic syntax lets any op have any operands and properties."""
    texts = []
    for text in graph_ir():
        Printer(stream := io.StringIO(), print_generic_format=True).print_op(parse_module(text))
        texts.append(stream.getvalue())
    return texts


@functools.cache
def inputs_of_passes():
    """Written by hand, so they have what no front end makes. Many are no whole model."""
    texts = [path.read_text("utf-8") for path in sorted(TESTS.glob("lit/*/*.mlir")) if "invalid" not in path.name]
    functions = [found for text in texts for found in re.findall(r"(?ms)^( *)(graph\.func .*?^\1})", text)]
    return [re.sub(r"(?m)^ *//.*\n", "", text) for _, text in functions if "graph.fusion" not in text]


@functools.cache
def any_ir():
    """Every op of every dialect is in one of these."""
    paths = sorted(TESTS.glob("lit/dialects/*.mlir"))
    return [path.read_text("utf-8") for path in paths if "invalid" not in path.name]

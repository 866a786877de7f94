import ast
import re

import numpy as np
import onnx
import onnxruntime
import pytest

from support import assert_same, interpreted, load, outputs


def _model_of(inputs, body, opset=18, **initializers):
    """A model from ONNX text. `$1`, `$0.5` and `$[0, -1]` are constants, and no other node uses an output."""

    def constant(match):
        array, name = np.array(ast.literal_eval(match[1])), f"constant{len(initializers)}"
        initializers[name] = array.astype(np.float32) if array.size and array.dtype == float else array.astype(np.int64)
        return name

    body = re.sub(r"\$(\[[^]]*\]|-?[0-9.]+)", constant, body)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> test ({inputs}) => () {{{body}}}')
    graph = model.graph
    graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in initializers.items())
    used = {name for node in graph.node for name in node.input}
    graph.output.extend(onnx.ValueInfoProto(name=x) for node in graph.node for x in node.output if x and x not in used)
    return model


def _matches_runtime(model, *feeds, tolerance=1e-5, interpret=False, **options):
    """Compile once, compare with ONNX Runtime on each dict of inputs, and give the compiled model.

    `interpret` spares the compile, for wide sweeps of attributes. The inputs must then be in the model's order.
    """
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 3
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    compiled = None if interpret else load(model, **options)
    assert feeds and model.graph.output
    for feed in feeds:
        results = interpreted(model, *feed.values()) if interpret else outputs(compiled, feed)
        pairs = zip(results, session.run(None, feed), strict=True)
        for name, (actual, expected) in zip([x.name for x in model.graph.output], pairs, strict=True):
            try:
                assert_same(actual, expected, tolerance, tolerance)
            except AssertionError as error:
                error.add_note(f"in output {name!r}, for inputs of shapes {[x.shape for x in feed.values()]}")
                raise
    return compiled


@pytest.fixture
def model_of():
    return _model_of


@pytest.fixture
def matches_runtime():
    return _matches_runtime

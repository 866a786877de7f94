"""The classic image networks that the onnx package ships without their weights."""

import math
from pathlib import Path

import numpy as np
import onnx
import onnx.backend.test
import onnxruntime
import pytest

from support import assert_same, load, outputs, random_array

FOLDER = Path(onnx.backend.test.__file__).parent / "data" / "light"
NAMES = "bvlc_alexnet densenet121 inception_v1 inception_v2 resnet50 shufflenet squeezenet vgg19 zfnet512"


def random_weight(shape, user, position, rng):
    """Sized so that activations neither die out nor blow up on their way through the network."""
    if user.op_type in ("Conv", "Gemm") and position == 1:
        fan_in = math.prod(shape) // next(size for size in shape if size > 1)
        return rng.standard_normal(shape, np.float32) * math.sqrt(1.5 / fan_in)
    is_factor = user.op_type == "Mul" or (user.op_type == "BatchNormalization" and position in (1, 4))
    return (rng.uniform(0.7, 1.2, shape) if is_factor else rng.uniform(-0.1, 0.1, shape)).astype(np.float32)


def with_random_weights(name):
    """The logits become an output too, because a softmax hides most of their errors."""
    model, rng = onnx.load(FOLDER / f"light_{name}.onnx"), np.random.default_rng(0)
    graph = model.graph
    users = {name: (node, position) for node in graph.node for position, name in enumerate(node.input)}
    stored = {tensor.name: tensor for tensor in graph.initializer}
    shapes = {name: list(x.dims) for name, x in stored.items() if x.data_type == x.FLOAT and name in users}
    for name in shapes:  # The few small weights that were kept suit only the real large ones.
        graph.initializer.remove(stored[name])
    for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
        shapes[node.output[0]] = onnx.numpy_helper.to_array(stored[node.input[0]]).tolist()
        graph.node.remove(node)
    for name, shape in shapes.items():
        user, position = users[name]
        if user.op_type in ("Unsqueeze", "Reshape"):
            user, position = users[user.output[0]]
        graph.initializer.append(onnx.numpy_helper.from_array(random_weight(shape, user, position, rng), name))
    initialized = {tensor.name for tensor in graph.initializer}
    for value in [value for value in graph.input if value.name in initialized]:
        graph.input.remove(value)
    model.ir_version = 4
    if graph.node[-1].op_type == "Softmax":
        graph.output.add(name=graph.node[-1].input[0])
    return model


@pytest.mark.long
@pytest.mark.cpu_only
@pytest.mark.parametrize("name", NAMES.split())
def test_a_light_model_matches_onnx_runtime(name):
    model, settings = with_random_weights(name), onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 3, 1
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    (image,) = session.get_inputs()
    feeds = [{image.name: random_array(image.shape, seed=seed) * (1 + seed)} for seed in range(2)]
    wanted = [session.run(None, feed) for feed in feeds]
    del session
    first, second = (results[-1] for results in wanted)
    assert 1e-2 < first.std() < 1e3 and np.abs(first - second).max() > 1e-2 * first.std()
    compiled = load(model, verify=False)
    for feed, results in zip(feeds, wanted, strict=True):
        for actual, expected in zip(outputs(compiled, feed), results, strict=True):
            assert_same(actual, expected, 1e-3, 1e-4 * np.abs(expected).max())

"""Conv and ConvTranspose against ONNX Runtime, over seeded attributes."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from support import assert_same, interpreted, load, outputs, random_array


def random_layer(operator, seed):
    """A model with symbolic sizes, and an input."""
    rng = np.random.default_rng(seed)
    rank, groups, inputs, filters = (int(number) for number in rng.integers(1, 4, 4))
    window, strides, dilations, pads = (rng.integers(1, most, rank * n) for most, n in [(5, 1), (4, 1), (3, 1), (3, 2)])
    space = rng.integers(7, 10, rank)
    attributes = {"group": groups, "strides": strides.tolist(), "kernel_shape": window.tolist()}
    mode = rng.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]).item()
    if mode == "NOTSET":
        attributes |= {"pads": (pads - 1).tolist(), "dilations": dilations.tolist()}
    else:
        attributes["auto_pad"] = mode
    shape = (groups * filters, inputs, *window)
    if operator == "ConvTranspose":
        shape = (groups * inputs, filters, *window)
        if mode.startswith("SAME"):  # Where a stride outruns the window, ONNX Runtime departs from the standard.
            attributes["strides"] = np.minimum(strides, window).tolist()
        elif mode == "VALID" and seed % 2:
            attributes["output_shape"] = ((space - 1) * strides + window - rng.integers(0, window)).tolist()
        else:
            attributes["output_padding"] = rng.integers(0, strides).tolist()
    constants = {"w": random_array(shape, seed=1), "b": random_array((groups * filters,), seed=2)}
    sizes = space.tolist() if "output_shape" in attributes else "dhw"[:rank]
    graph = helper.make_graph(
        [helper.make_node(operator, ["x", "w", "b"], ["y"], **attributes)],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", groups * inputs, *sizes])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model, random_array((2, groups * inputs, *space))


def expected(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_what_the_attributes_mean(operator):
    for seed in range(30):
        model, x = random_layer(operator, seed)
        assert_same(*interpreted(model, x), expected(model, x), atol=2e-5)


@pytest.mark.parametrize("seed", [3, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(4, 20))])
@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
def test_compiled(operator, seed):
    model, x = random_layer(operator, seed)
    assert_same(*outputs(load(model), x), expected(model, x), atol=2e-5)

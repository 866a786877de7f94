"""Loading an ordinary model does not import `ml_dtypes`, and leaves `onnx` whole."""

import subprocess
import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

SCRIPT = """
import sys, numpy as np, fusile
model = fusile.InferenceSession().load(sys.argv[1])
print(model.execute(np.ones(2, "f"))[0].to_numpy(), "ml_dtypes" in sys.modules)

import onnx, onnx.numpy_helper
from onnx import helper
print(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16), "from_array" in dir(onnx.numpy_helper))
print(onnx.numpy_helper.to_array(onnx.load(sys.argv[1]).graph.initializer[1]), onnx._mapping.__file__[-11:])
"""


def test_ml_dtypes_waits_until_it_is_needed(tmp_path):
    weights = [
        numpy_helper.from_array(np.float32([1, 2]), "a"),
        helper.make_tensor("b", TensorProto.FLOAT, [2], [3, 4]),
    ]
    nodes = [helper.make_node("Add", ["x", "a"], ["s"]), helper.make_node("Mul", ["s", "b"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights)), path := tmp_path / "model.onnx")
    finished = subprocess.run([sys.executable, "-c", SCRIPT, path], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("[ 6. 12.] False\nbfloat16 True\n[3. 4.] _mapping.py\n", "")

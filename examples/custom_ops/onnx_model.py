"""Run an ONNX model that has an operator outside the standard, by naming the file that defines it.

From a shell: fusile explain onnx_model.onnxtxt --custom-ops onnx_ops.py
"""

from pathlib import Path

import numpy as np

from fusile import InferenceSession

HERE = Path(__file__).parent


def main() -> None:
    model = InferenceSession().load(HERE / "onnx_model.onnxtxt", custom_ops_path=HERE / "onnx_ops.py")
    print("kernels:", [kernel.ops for kernel in model.kernels])
    print(model.execute({"scores": np.array([[1, -5, 3, 0]], np.float32)})[0].to_numpy().round(3))


if __name__ == "__main__":
    main()

"""all-MiniLM-L6-v2 on a GPU, against ONNX Runtime."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from support import gpu, load, outputs


def test_one_sentence_of_16_tokens():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    ids = np.random.default_rng(0).integers(0, 30522, (1, 16))
    inputs = {"input_ids": ids, "attention_mask": np.int64(np.arange(16) < 13)[None], "token_type_ids": ids % 2}
    model = load(path, device=gpu(), verify=False)
    (expected,) = onnxruntime.InferenceSession(path).run(None, inputs)
    np.testing.assert_allclose(outputs(model, inputs)[0], expected, rtol=0, atol=1e-4)
    assert len(model.kernels) <= 68

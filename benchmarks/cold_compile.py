"""Prints the seconds from a loaded library to MiniLM's first result. `run.py` starts it with empty caches."""

import importlib
import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download

INPUTS = {name: np.ones((1, 128), np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")}


def fusile_seconds(threads: int) -> float:
    """Includes importing the compiler and reading the file."""
    from fusile import InferenceSession

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    start = time.perf_counter()
    InferenceSession(num_threads=threads).load(path).execute(INPUTS)
    return time.perf_counter() - start


def torch_seconds(threads: int) -> float:
    """Leaves out importing PyTorch and loading the weights."""
    torch, transformers = map(importlib.import_module, ("torch", "transformers"))
    torch.set_num_threads(threads)
    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    start = time.perf_counter()
    with torch.no_grad():
        torch.compile(module)(**{name: torch.from_numpy(array) for name, array in INPUTS.items()})
    return time.perf_counter() - start


if __name__ == "__main__":
    print({"Fusile": fusile_seconds, "torch.compile": torch_seconds}[sys.argv[1]](int(sys.argv[2])))

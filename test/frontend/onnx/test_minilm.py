"""all-MiniLM-L6-v2 against ONNX Runtime. The first run downloads it."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

from fusile import FusileError, InferenceSession
from support import assert_same, outputs


def batch_of(rows, length):
    rng = np.random.default_rng(length)
    return {
        "input_ids": rng.integers(0, 30522, (rows, length)),
        "attention_mask": (np.arange(length) <= rng.integers(0, max(length, 1), (rows, 1))).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (rows, length)),
    }


def test_one_compilation_serves_every_size():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, peer = InferenceSession().load(path), onnxruntime.InferenceSession(path)
    assert len(model.kernels) <= 44
    assert model.input_names == ["input_ids", "attention_mask", "token_type_ids"]
    with pytest.raises(FusileError, match=r"size 513 \(sequence_length\) is more than the 512"):
        model.execute(batch_of(1, 513))
    with pytest.raises(FusileError, match=r"Gather '.*word_embeddings.*index 30522 is out of range"):
        model.execute(batch_of(2, 5) | {"input_ids": np.full((2, 5), 30522)})
    for size in [(1, 1), (5, 1), (1, 2), (3, 7), (2, 33), (1, 128), (8, 50), (1, 511), (2, 512)]:
        inputs = batch_of(*size)
        assert_same(*outputs(model, inputs), peer.run(None, inputs)[0], atol=1e-4)
    for size in [(0, 9), (2, 0)]:
        assert model.execute(batch_of(*size))[0].shape == (*size, 384)


@pytest.mark.long
def test_the_semantic_search_example_ranks_by_meaning():
    example = Path(__file__).parents[3] / "examples" / "semantic_search.py"
    command = [sys.executable, example, "What should I feed my puppy?"]
    best = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[0]
    assert "dogs" in best


@pytest.mark.long
def test_the_quantized_model_gives_the_same_embeddings():
    """One activation that rounds the other way grows through the layers, so elements cannot be compared."""
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    model, peer = InferenceSession().load(path), onnxruntime.InferenceSession(path)
    for size in [(1, 1), (3, 7), (2, 33), (1, 128), (8, 50)]:
        inputs = batch_of(*size)
        mask = inputs["attention_mask"][..., None]
        ours, theirs = ((tokens * mask).sum(1) for tokens in (*outputs(model, inputs), *peer.run(None, inputs)))
        assert np.all(np.vecdot(ours, theirs) > 0.99 * np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1))

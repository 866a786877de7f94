"""Pretrained models with their real weights, from Hugging Face. Run with `-s` to see the errors."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import support
from fusile import InferenceSession

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def real_models():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/real_models.py"))


@pytest.mark.parametrize("kind", ["pt2", "onnx", "torchscript-onnx"])
@pytest.mark.parametrize("name", ["RESNET_50", "VIT_BASE", "DISTILGPT2"])
def test_the_logits_match_pytorch(real_models, name, kind):
    real = real_models[name]
    model = InferenceSession([support.DEVICE]).load(real.file(kind))
    for x in (real.sample(1, length=33), real.sample(3, length=1)):
        with torch.no_grad():
            error = np.abs(model.execute(x)[0].to_numpy() - real.module(x).numpy()).max()
        print(f"{name} by {kind}, {tuple(x.shape)}: {error:.1e}")
        assert error < 1e-3

"""Whole pretrained networks against ONNX Runtime."""

import functools

import numpy as np
from peers import onnx_runtime
from real_models import DISTILGPT2, RESNET_50, VIT_BASE
from timing import median_times, report

from fusile import InferenceSession

NETWORKS = {"ResNet-50, batch 1": RESNET_50, "ViT-base, batch 1": VIT_BASE, "distilgpt2 1x128": DISTILGPT2}


def against_onnx_runtime(threads: int, rounds: int) -> None:
    for name, network in NETWORKS.items():
        path, inputs = str(network.file("onnx")), {"x": network.sample(1, 128).numpy()}
        model, peer = InferenceSession(num_threads=threads).load(path), onnx_runtime(path, threads)
        ours, theirs = functools.partial(model.execute, inputs), functools.partial(peer.run, None, inputs)
        np.testing.assert_allclose(ours()[0].to_numpy(), theirs()[0], rtol=0, atol=1e-3)
        times = median_times({"Fusile": ours, "ONNX Runtime": theirs}, rounds)
        report(name, times, f" ({len(model.kernels)} launches)")

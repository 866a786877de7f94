"""Whole pretrained networks. Fusile and ONNX Runtime read one ONNX file, and PyTorch runs the original module."""

import copy
import functools
from collections.abc import Mapping

import numpy as np
import onnx
import torch
from frameworks import ort, pytorch
from onnxruntime.transformers.optimizer import optimize_model
from real_models import DISTILGPT2, RESNET_50, VIT_BASE, minilm_file, minilm_module
from results import Result, report, report_mean
from timing import Contenders, check, median_times

from fusile import InferenceSession, Model

rng = np.random.default_rng(0)


def minilm(threads: int, rounds: int) -> None:
    path, module = minilm_file(), minilm_module()
    model, fused = InferenceSession(num_threads=threads).load(path), _with_fused_ops(path, "bert", module)
    results = []
    for shape in ((1, 16), (1, 128), (8, 128)):
        ids = rng.integers(0, 30522, shape)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        peers = {"ONNX Runtime": ort(path, inputs, threads), "ONNX Runtime (fused)": ort(fused, inputs, threads)}
        work = f"MiniLM {shape[0]}x{shape[1]}"
        results.append(_compare(work, model, module, peers, inputs, rounds, tolerance=1e-4, target=1.1))
    report_mean("MiniLM", results, target=1.3)


def larger(threads: int, rounds: int) -> None:
    for work, network, family, target in (
        ("ViT-base, batch 1", VIT_BASE, "vit", 1.2),
        ("distilgpt2 1x128", DISTILGPT2, "gpt2", 1.2),
        ("ResNet-50, batch 1", RESNET_50, None, 1.15),
    ):
        path, inputs = str(network.file("onnx")), {"x": network.sample(1, 128).numpy()}
        module, peers = network.module, {"ONNX Runtime": ort(path, inputs, threads)}
        if family:
            peers["ONNX Runtime (fused)"] = ort(_with_fused_ops(path, family, module), inputs, threads)
        else:
            module = copy.deepcopy(module).to(memory_format=torch.channels_last)
        model = InferenceSession(num_threads=threads).load(path)
        _compare(work, model, module, peers, inputs, rounds, tolerance=1e-3, target=target)


def _with_fused_ops(path: str, family: str, module: torch.nn.Module) -> onnx.ModelProto:
    """ONNX Runtime's offline optimiser for transformers finds fusions that a session does not."""
    config = module.model.config
    return optimize_model(path, family, config.num_attention_heads, config.hidden_size, opt_level=0).model


@torch.inference_mode()
def _compare(
    work: str,
    model: Model,
    module: torch.nn.Module,
    peers: Contenders,
    inputs: Mapping[str, np.ndarray],
    rounds: int,
    tolerance: float,
    target: float,
) -> Result:
    contenders = {"Fusile": functools.partial(model.execute, inputs), **peers, **pytorch(module, [*inputs.values()])}
    check(contenders, peers["ONNX Runtime"]()[0], tolerance)
    return report(work, median_times(contenders, rounds), f"{len(model.kernels)} launches", target=target)

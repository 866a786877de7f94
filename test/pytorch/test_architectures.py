"""Small models from transformers with random weights, exported with dynamic sizes and run by the interpreter."""

import pytest
import torch
import transformers

from pytorch_support import AUTO, Function, check, randn

pytestmark = pytest.mark.long

TOKENS = {"vocab_size": 99, "use_cache": False, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BLOCK = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
TEXT, VISION = TOKENS | BLOCK, BLOCK | {"image_size": 16, "patch_size": 8}
GROUPED = TEXT | {"num_key_value_heads": 1, "head_dim": 8}
HALVES = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
TWO_HALVES = TOKENS | {f"{half}_{name}": n for half in ("encoder", "decoder") for name, n in HALVES.items()}
TWO_HALVES |= {"d_model": 16, "decoder_start_token_id": 1}


def tokens(batch, length):
    return torch.randint(3, 99, (batch, length))


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[0, -2:] = 0
    return {"input_ids": tokens(batch, length), "attention_mask": mask}


def translation(batch, length):
    return text(batch, length) | {"decoder_input_ids": tokens(batch, length + 2)}


def speech(batch, length):
    return {"input_features": randn(batch, 8, 20), "decoder_input_ids": tokens(batch, length)}


def images(batch, _):
    return {"pixel_values": randn(batch, 3, 40, 40)}


MODELS = {
    "bert": (TEXT, text),
    "deberta-v2": (TEXT | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["c2p", "p2c"]}, text),
    "llama": (GROUPED, text),
    "gemma2": (GROUPED | {"sliding_window": 4}, text),
    "mixtral": (GROUPED | {"num_local_experts": 4, "experts_implementation": "batched_mm"}, text),
    "t5": (TOKENS | {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}, translation),
    "whisper": (TWO_HALVES | {"num_mel_bins": 8, "max_source_positions": 10}, speech),
    "dinov2": (VISION, images),
    "convnext": ({"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2}, images),
    "swin": ({"image_size": 40, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4}, images),
    "mobilenet_v2": ({"depth_multiplier": 0.25}, images),
    "efficientnet": ({"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}, images),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_matches_pytorch(name, tmp_path):
    settings, inputs = MODELS[name]
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **settings))
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:  # Without statistics that fit its weights, a deep network's results underflow.
        norm.reset_parameters()
        norm.momentum, norm.eps = 1.0, 1e-12
    if norms:
        model.train()(**inputs(32, 0))
    samples = [inputs(*sizes) for sizes in ((2, 7), (3, 9), (1, 5))]
    module = Function(lambda model, *args: model(**dict(zip(samples[0], args, strict=True)))[0], model).eval()
    assert module(*samples[0].values()).std() > 0.01
    dynamic = [{0: AUTO, 1: AUTO} if x.ndim == 2 else {0: AUTO} for x in samples[0].values()]
    check(module, *([*each.values()] for each in samples), dynamic=dynamic, tolerance=1e-4, file=tmp_path / "model.pt2")

"""A small random Llama as Hugging Face stores it, and what it computes, in NumPy."""

import importlib
import json
import runpy
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

ROOT = Path(__file__).parents[1]
TEMPLATE = "{{ bos_token }}{% for each in messages %}{{ each.role }}: {{ each.content }}\n{% endfor %}assistant:"
LLAMA_3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
CONFIG = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "vocab_size": 264,
    "max_position_embeddings": 700,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
    "rope_scaling": LLAMA_3,
    "tie_word_embeddings": False,
    "bos_token_id": 260,
    "eos_token_id": 261,
}


def example(name="llama"):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return importlib.import_module(name)


def write_folder(folder, **changes):
    config = CONFIG | changes
    folder.mkdir(exist_ok=True)
    settings = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    for name, content in {"config": config, "tokenizer": _tokenizer(), "tokenizer_config": settings}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    save_file(_weights(config), folder / "model.safetensors", {"format": "pt"})
    return folder


def write_gguf(folder, path, type_name, splitter="gpt-2"):
    runpy.run_path(str(ROOT / "benchmarks/to_gguf.py"))["convert"](folder, path, type_name, splitter=splitter)
    return path


def folder_weights(folder):
    """By GGUF's names."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, CONFIG["num_hidden_layers"])
    stored = load_file(folder / "model.safetensors")
    return {names.get_name(name.removesuffix(".weight")): array.astype(float) for name, array in stored.items()}


def gguf_weights(path):
    tensors = gguf.GGUFReader(path).tensors
    return {x.name.removesuffix(".weight"): gguf.dequantize(x.data, x.tensor_type).astype(float) for x in tensors}


def next_logits(weights, tokens, size=CONFIG["head_dim"]):
    """With no cache. Weights that have `rope_freqs` come from GGUF, which rotates neighbours together."""
    frequencies = CONFIG["rope_theta"] ** (-np.arange(0, size, 2) / size)
    smooth = np.clip((32 * frequencies / (2 * np.pi) - 1) / (4 - 1), 0, 1)
    turns = np.exp(1j * np.outer(np.arange(len(tokens)), frequencies * (smooth + (1 - smooth) / 8)))[:, None]

    def rotated(x):
        real, imaginary = (x[..., ::2], x[..., 1::2]) if "rope_freqs" in weights else np.split(x, 2, axis=-1)
        return (real + 1j * imaginary) * turns

    def norm(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + CONFIG["rms_norm_eps"]) * weight

    x = weights["token_embd"][tokens]
    for layer in range(sum(name.endswith("attn_norm") for name in weights)):
        w = {name.split(".")[2]: array for name, array in weights.items() if name.startswith(f"blk.{layer}.")}
        q, k, v = ((norm(x, w["attn_norm"]) @ w[f"attn_{name}"].T).reshape(len(x), -1, size) for name in "qkv")
        k, v = (y.repeat(q.shape[1] // y.shape[1], axis=1) for y in (k, v))
        scores = np.tril(np.exp((rotated(q).swapaxes(0, 1) @ rotated(k).conj().transpose(1, 2, 0)).real / size**0.5))
        attended = scores / scores.sum(-1, keepdims=True) @ v.swapaxes(0, 1)
        x = x + attended.swapaxes(0, 1).reshape(len(x), -1) @ w["attn_output"].T
        gate, up = (norm(x, w["ffn_norm"]) @ w[name].T for name in ("ffn_gate", "ffn_up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w["ffn_down"].T
    return norm(x[-1], weights["output_norm"]) @ weights.get("output", weights["token_embd"]).T


def _tokenizer():
    """The 256 bytes, four merged tokens and two special ones. The model has two tokens more, as padding."""
    merges = [["t", "h"], ["th", "e"], ["Ġ", "the"], ["i", "n"]]
    tokens = [*map(chr, [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144)]), *map("".join, merges)]
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": 260 + n, "content": text, **flags} for n, text in enumerate(["<s>", "</s>"])],
        "pre_tokenizer": byte_level,
        "post_processor": None,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {text: n for n, text in enumerate(tokens)}, "merges": merges},
    }


def _weights(config):
    width, inner, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    queries, keys = (config["head_dim"] * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    layer = {
        "input_layernorm": [width],
        "self_attn.q_proj": [queries, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, queries],
        "post_attention_layernorm": [width],
        "mlp.gate_proj": [inner, width],
        "mlp.up_proj": [inner, width],
        "mlp.down_proj": [width, inner],
    }
    shapes = {f"model.layers.{n}.{name}": layer[name] for n in range(config["num_hidden_layers"]) for name in layer}
    shapes |= {"model.embed_tokens": [vocabulary, width], "model.norm": [width]}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = [vocabulary, width]
    rng = np.random.default_rng(0)

    def random(shape):
        return rng.normal(0, 1.5 / shape[1] ** 0.5, shape) if len(shape) == 2 else rng.uniform(0.5, 1.5, shape)

    return {f"{name}.weight": random(shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()}

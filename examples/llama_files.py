"""Read a Llama model's settings, weights and tokenizer from Hugging Face, a folder or a GGUF file."""

import json
import math
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from llama_tokenizer import Tokenizer, gguf_tokenizer

from fusile import FusileError, Weight, Weights, load_weights

GGUF_NAMES = {
    "embed_tokens": "token_embd",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "norm": "output_norm",
    "lm_head": "output",
}


@dataclass(frozen=True)
class Config:
    layers: int
    width: int
    inner_width: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context_length: int
    epsilon: float
    tied_head: bool  # Whether the embedding gives the logits too.
    frequencies: np.ndarray  # Of the rotary embedding, in radians for each position.
    interleaved: bool  # Whether it turns neighbours together. GGUF orders the rows of q and k for that.


@dataclass(frozen=True)
class Checkpoint:
    config: Config
    weights: Weights
    tokenizer: Tokenizer
    stored_name: Callable[[str], str]

    def weight(self, name: str, *shape: int) -> Weight:
        return self.weights.require(self.stored_name(name), shape)

    @property
    def is_quantized(self) -> bool:
        return self.weight("layers.0.mlp.up_proj", self.config.inner_width, self.config.width).encoding is not None


class Settings:
    """A file's settings, checked as they are read."""

    def __init__(self, file: Path, values: Any, prefix: str = "") -> None:
        if not isinstance(values, Mapping):
            raise FusileError(f"{file}: expected an object of settings, but got {values!r:.60}")
        self.file, self.values, self.prefix = file, values, prefix

    def get(self, key: str, default: Any = None) -> Any:
        value = self.values.get(self.prefix + key)
        return default if value is None else value

    def positive(self, key: str, default: Any = None, kind: type = int) -> Any:
        value = self.get(key, default)
        if value is None:
            raise FusileError(f"{self.file}: {self.prefix}{key} is missing")
        if type(value) not in (int, kind) or not 0 < value < 2**31:
            raise FusileError(f"{self.file}: {self.prefix}{key} must be a positive {kind.__name__}, not {value!r:.60}")
        return value

    def one_of(self, key: str, *supported: Any) -> Any:
        """The first is the default."""
        if (value := self.get(key, supported[0])) not in supported:
            choices = " or ".join(map(repr, supported))
            raise FusileError(f"{self.file}: {self.prefix}{key} is {value!r:.60}, but only {choices} is supported")
        return value


def open_checkpoint(model: str) -> Checkpoint:
    path = Path(os.path.expanduser(model))  # Path's own method raises for an unknown user.
    if not model or not path.exists():
        path = _download(model)
    checkpoint = _open_folder(path) if path.is_dir() else _open_gguf(path)
    config = checkpoint.config
    if config.heads % config.kv_heads:
        raise FusileError(f"{path}: {config.heads} heads cannot share {config.kv_heads} key-value heads")
    if config.head_size % 2:
        raise FusileError(f"{path}: the rotary embedding needs an even head size, not {config.head_size}")
    if biases := [name for name in checkpoint.weights if name.endswith(".bias")]:
        raise FusileError(f"{path}: biases such as {biases[0]} are not supported")
    return checkpoint


def _download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or name.endswith(".gguf"):
        raise FusileError(f"{name!r} is no file or folder, nor a Hugging Face name, which has the form owner/model")
    from huggingface_hub import snapshot_download, utils  # It takes a while, and a local model does not need it.

    if not sys.stderr.isatty():
        utils.disable_progress_bars()
    try:
        return Path(snapshot_download(name, allow_patterns=["*.json", "*.jinja", "model*.safetensors"]))
    except Exception as error:  # Its HTTP client's errors have no base in common with its own.
        raise FusileError(f"{name!r} is no file or folder, and downloading it failed: {error}") from None


def _frequencies(base: float, head_size: int) -> np.ndarray:
    """Rounded step by step as PyTorch does, since the angles of late positions magnify the last bit."""
    exponents = np.arange(0, head_size, 2, dtype=np.float32) / np.float32(head_size)
    return 1 / (float(base) ** exponents.astype(np.float64)).astype(np.float32)


def _scaled_for_llama_3(frequencies: np.ndarray, rope: Settings) -> np.ndarray:
    """Slow down those that turned few times in the context of the first training, and blend into the others."""
    turns = frequencies * rope.positive("original_max_position_embeddings") / (2 * math.pi)
    few, many = (rope.positive(f"{end}_freq_factor", kind=float) for end in ("low", "high"))
    if few > many:
        raise FusileError(f"{rope.file}: low_freq_factor exceeds high_freq_factor")
    multipliers = np.interp(turns, [few, many], [1 / rope.positive("factor", kind=float), 1])
    return (frequencies * multipliers).astype(np.float32)


def _read(path: Path, *, optional: bool = False) -> Settings:
    if optional and not path.exists():
        return Settings(path, {})
    try:
        return Settings(path, json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise FusileError(f"{path.parent} is not a model's folder: it has no {path.name}") from None
    except (ValueError, RecursionError) as error:
        raise FusileError(f"{path} is not JSON: {error}") from None


def _open_folder(folder: Path) -> Checkpoint:
    given = _read(folder / "config.json")
    given.one_of("model_type", "llama")
    given.one_of("hidden_act", "silu", "swish")
    for key in ("attention_bias", "mlp_bias", "rope_interleaved"):
        given.one_of(key, False)
    given.one_of("quantization_config", None)
    width, heads = given.positive("hidden_size"), given.positive("num_attention_heads")
    head_size = given.positive("head_dim", width // heads)

    rope = Settings(given.file, given.get("rope_scaling") or given.get("rope_parameters", {}))
    for settings in (given, rope):
        settings.one_of("partial_rotary_factor", 1)
    frequencies = _frequencies(rope.positive("rope_theta", given.get("rope_theta", 10000), float), head_size)
    match rope.one_of("rope_type" if rope.get("rope_type") else "type", "default", "linear", "llama3"):
        case "linear":
            frequencies /= rope.positive("factor", kind=float)
        case "llama3":
            frequencies = _scaled_for_llama_3(frequencies, rope)

    config = Config(
        layers=given.positive("num_hidden_layers"),
        width=width,
        inner_width=given.positive("intermediate_size"),
        heads=heads,
        kv_heads=given.positive("num_key_value_heads", heads),
        head_size=head_size,
        vocabulary=given.positive("vocab_size"),
        context_length=given.positive("max_position_embeddings", 2048),
        epsilon=given.positive("rms_norm_eps", 1e-6, float),
        tied_head=given.one_of("tie_word_embeddings", False, True),
        frequencies=frequencies,
        interleaved=False,
    )
    return Checkpoint(config, load_weights(folder), _folder_tokenizer(folder, given), _safetensors_name)


def _safetensors_name(name: str) -> str:
    return "lm_head.weight" if name == "lm_head" else f"model.{name}.weight"


def _folder_tokenizer(folder: Path, config: Settings) -> Tokenizer:
    given = _read(folder / "tokenizer_config.json", optional=True)
    ends = []
    for settings in (config, _read(folder / "generation_config.json", optional=True)):
        ends += ids if isinstance(ids := settings.get("eos_token_id", []), list) else [ids]
        if not all(type(end) is int for end in ends):
            raise FusileError(f"{settings.file}: eos_token_id must be an int or a list of them, not {ids!r:.60}")
    marks = {key: given.get(key, "") for key in ("bos_token", "eos_token")}
    marks = {key: str(mark.get("content") if isinstance(mark, dict) else mark) for key, mark in marks.items()}
    template = given.get("chat_template")
    if (file := folder / "chat_template.jinja").exists():
        template = file.read_text("utf-8", errors="replace")
    elif isinstance(template, list):
        named = [Settings(given.file, each) for each in template]
        template = next((each.get("template") for each in named if each.get("name") == "default"), None)
    return Tokenizer(_read(folder / "tokenizer.json").values, template, ends, **marks)


def _open_gguf(path: Path) -> Checkpoint:
    weights = load_weights(path)
    if "general.architecture" not in weights.metadata:
        raise FusileError(f"{path} is not a GGUF model; for safetensors, give the folder that has config.json")
    Settings(path, weights.metadata).one_of("general.architecture", "llama")
    given = Settings(path, weights.metadata, "llama.")
    given.one_of("expert_count", 0)
    width, heads = given.positive("embedding_length"), given.positive("attention.head_count")
    head_size = given.positive("attention.key_length", width // heads)
    for key in ("attention.value_length", "rope.dimension_count"):
        given.one_of(key, head_size)

    frequencies = _frequencies(given.positive("rope.freq_base", 10000, float), head_size)
    if given.one_of("rope.scaling.type", "linear", "none") == "linear":
        frequencies /= given.positive("rope.scaling.factor", given.get("rope.scale_linear", 1), float)
    if "rope_freqs.weight" in weights:  # Llama 3's scaling, as a divisor for each frequency.
        frequencies /= weights.require("rope_freqs.weight", frequencies.shape).to_numpy()

    tokenizer = gguf_tokenizer(weights.metadata)
    config = Config(
        layers=given.positive("block_count"),
        width=width,
        inner_width=given.positive("feed_forward_length"),
        heads=heads,
        kv_heads=given.positive("attention.head_count_kv", heads),
        head_size=head_size,
        vocabulary=given.positive("vocab_size", len(weights.metadata["tokenizer.ggml.tokens"])),
        context_length=given.positive("context_length"),
        epsilon=given.positive("attention.layer_norm_rms_epsilon", kind=float),
        tied_head="output.weight" not in weights,
        frequencies=frequencies,
        interleaved=True,
    )
    return Checkpoint(config, weights, tokenizer, _gguf_name)


def _gguf_name(name: str) -> str:
    if name.startswith("layers."):
        _, layer, part = name.split(".", 2)
        return f"blk.{layer}.{GGUF_NAMES[part]}.weight"
    return f"{GGUF_NAMES[name]}.weight"

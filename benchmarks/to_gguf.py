"""Write a Llama model from Hugging Face as a GGUF file that llama.cpp runs, for the benchmarks and the tests.

python benchmarks/to_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct smollm2.gguf --type q8_0

It shares no code with examples/llama.py, so that each checks the other. The tokenizer must be a byte-level BPE.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  It gives NumPy the bfloat16 that safetensors asks for.
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0")


def convert(model: str | Path, path: str | Path, type_name: str, *, splitter: str = "smollm") -> None:
    """`splitter` is llama.cpp's name for the way that the tokenizer cuts text into words."""
    wanted = ["*.json", "*.jinja", "*.safetensors"]
    folder = Path(model if Path(model).is_dir() else snapshot_download(str(model), allow_patterns=wanted))
    config = _read(folder / "config.json")
    config["head_dim"] = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    _add_settings(writer, config)
    _add_tokenizer(writer, folder, config, splitter)
    _add_weights(writer, folder, config, type_name)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text("utf-8"))


def _add_settings(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    rope = config.get("rope_parameters") or {"rope_theta": config["rope_theta"], **(config.get("rope_scaling") or {})}
    size = config["head_dim"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(size)
    writer.add_value_length(size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_rope_dimension_count(size)
    writer.add_rope_freq_base(rope["rope_theta"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    if rope.get("rope_type") == "llama3":  # GGUF holds the scaling as a divisor for each frequency.
        wavelengths = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, size, 2) / size)
        turns = rope["original_max_position_embeddings"] / wavelengths
        multipliers = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [1 / rope["factor"], 1])
        writer.add_tensor("rope_freqs.weight", (1 / multipliers).astype(np.float32))


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any], splitter: str) -> None:
    tokenizer, settings = _read(folder / "tokenizer.json"), _read(folder / "tokenizer_config.json")
    tokens = [(f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(config["vocab_size"])]
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"], gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    texts, kinds = map(list, zip(*tokens, strict=True))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(texts.index(settings["bos_token"]))
    writer.add_eos_token_id(texts.index(settings["eos_token"]))
    writer.add_add_bos_token("SpecialToken" in json.dumps(tokenizer["post_processor"]))
    template = folder / "chat_template.jinja"
    if text := template.read_text("utf-8") if template.exists() else settings.get("chat_template"):
        writer.add_chat_template(text)


def _add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any], type_name: str) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head = "token_embd.weight" if config.get("tie_word_embeddings") else "output.weight"
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if type_name == "f32" else f"MOSTLY_{type_name.upper()}"])
    for shard in sorted(folder.glob("*.safetensors")):
        for old_name, stored in load_file(shard).items():
            name, array = names.get_name(old_name, try_suffixes=[".weight"]), stored.astype(np.float32)
            if ".attn_q." in name or ".attn_k." in name:
                # Hugging Face rotates element i of a head with element i + size / 2. GGUF makes those neighbours.
                array = (
                    array.reshape(-1, 2, config["head_dim"] // 2, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
                )
            # As llama.cpp's quantizer does, keep the norms exact and give the head more than 4 bits.
            chosen = "f32" if array.ndim == 1 else "q8_0" if (name, type_name) == (head, "q4_0") else type_name
            encoding = gguf.GGMLQuantizationType[chosen.upper()]
            writer.add_tensor(name, gguf.quantize(array, encoding), raw_dtype=encoding)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a Llama model as a GGUF file.")
    parser.add_argument("model", help="a Hugging Face name or a folder")
    parser.add_argument("path")
    parser.add_argument("--type", choices=TYPES, default="q8_0")
    parser.add_argument("--splitter", default="smollm", help="tokenizer.ggml.pre, such as llama-bpe for Llama 3")
    arguments = parser.parse_args()
    convert(arguments.model, arguments.path, arguments.type, splitter=arguments.splitter)


if __name__ == "__main__":
    main()

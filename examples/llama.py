"""Generate text with a Llama model. The first run downloads SmolLM2-135M-Instruct (270 MB).

pip install ".[examples]"
python examples/llama.py --prompt "Why is the sky blue?" [--model NAME|FOLDER|FILE.gguf] [--quantize q8_0]
"""

import argparse
import codecs
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fusile
from fusile import BufferType, BufferValue, DType, FusileError, Graph, Model, Tensor, TensorType, TensorValue, ops

try:
    from llama_files import Checkpoint, open_checkpoint
except ModuleNotFoundError as missing:
    sys.exit(f'This example needs {missing.name}. In the checkout, run: pip install ".[examples]"')

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEVICES = {"cpu": fusile.CPU, "cuda": fusile.Accelerator, "sim": fusile.Simulator}
CHUNK = 256  # The most tokens of a prompt that one call takes, which bounds the workspace.


class Llama:
    """The architecture. Its weights stay as narrow as they are stored, and its activations are float32."""

    def __init__(self, checkpoint: Checkpoint, quantize: str | None = None) -> None:
        self.checkpoint, self.config, self.quantize = checkpoint, checkpoint.config, quantize
        # A 16-bit cache is half the memory to read, and rounds far less than quantized weights do.
        self.cache_dtype = DType.float16 if quantize or checkpoint.is_quantized else DType.float32

    def graph(self) -> Graph:
        """One step: it appends any number of tokens to the `cached` ones, and picks the next."""
        inputs = [
            TensorType(DType.int32, ["count"], "tokens"),
            TensorType(DType.int32, [1], "cached"),
            BufferType(self.cache_dtype, self.cache_shape("capacity"), "cache"),
            TensorType(DType.float32, [], "temperature"),
            TensorType(DType.int32, [], "top_k"),
            TensorType(DType.float32, [], "top_p"),
            TensorType(DType.int64, [], "seed"),
        ]
        with Graph("llama", input_types=inputs) as graph:
            tokens, cached, cache, temperature, top_k, top_p, seed = graph.inputs
            logits = self.logits(tokens, cached, cache)
            position = cached[0].astype(DType.int64) + tokens.size  # Each one draws from a seed of its own.
            token = ops.sample(logits, seed ^ (position << 32), temperature=temperature, top_k=top_k, top_p=top_p)
            graph.output(token, logits, names=["token", "logits"])
        return graph

    def cache_shape(self, capacity: int | str) -> list[int | str]:
        """Keys and values for each layer, in one page, as there is one sequence."""
        return [self.config.layers, 2, 1, self.config.kv_heads, capacity, self.config.head_size]

    def logits(self, tokens: TensorValue, cached: TensorValue, cache: BufferValue) -> TensorValue:
        """Those of the token that follows the last."""
        config = self.config
        embedding = self.matrix("embed_tokens", config.vocabulary, config.width)
        x = embedding[tokens].astype(DType.float32)
        for layer in range(config.layers):
            x += self.attention(self.norm(x, f"layers.{layer}.input_layernorm"), layer, cached, cache)
            x += self.feed_forward(self.norm(x, f"layers.{layer}.post_attention_layernorm"), layer)
        head = embedding if config.tied_head else self.matrix("lm_head", config.vocabulary, config.width)
        return self.norm(x[-1][None], "norm") @ head.T

    def attention(self, x: TensorValue, layer: int, cached: TensorValue, cache: BufferValue) -> TensorValue:
        config, count, prefix = self.config, x.shape[0], f"layers.{layer}.self_attn"
        q, k, v = (
            self.linear(x, f"{prefix}.{name}", heads * config.head_size).reshape(count, heads, config.head_size)
            for name, heads in [("q_proj", config.heads), ("k_proj", config.kv_heads), ("v_proj", config.kv_heads)]
        )
        positions = cached + ops.arange(count, dtype=DType.int32)
        q, k = (ops.rotary_embedding(y, positions, config.frequencies, interleaved=config.interleaved) for y in (q, k))
        offsets = ops.arange(2, dtype=DType.int32) * count
        attended = ops.cached_attention(q, k, v, cache, layer=layer, offsets=offsets, lengths=cached)
        return self.linear(attended.reshape(count, config.heads * config.head_size), f"{prefix}.o_proj", config.width)

    def feed_forward(self, x: TensorValue, layer: int) -> TensorValue:
        gate = self.linear(x, f"layers.{layer}.mlp.gate_proj", self.config.inner_width)
        up = self.linear(x, f"layers.{layer}.mlp.up_proj", self.config.inner_width)
        return self.linear(ops.silu(gate) * up, f"layers.{layer}.mlp.down_proj", self.config.width)

    def norm(self, x: TensorValue, name: str) -> TensorValue:
        return ops.rms_norm(x, ops.constant(self.checkpoint.weight(name, self.config.width)), eps=self.config.epsilon)

    def linear(self, x: TensorValue, name: str, outputs: int) -> TensorValue:
        return x @ self.matrix(name, outputs, x.shape[-1]).T

    def matrix(self, name: str, rows: int, columns: int) -> TensorValue:
        weight = self.checkpoint.weight(name, rows, columns)
        if self.quantize:
            is_head = name == ("embed_tokens" if self.config.tied_head else "lm_head")
            weight = weight.quantize("q8_0" if is_head else self.quantize)  # The head suffers most from 4 bits.
        return ops.constant(weight)


class Sampling(NamedTuple):
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0


class Generator:
    """One sequence of up to `capacity` tokens, and its cache."""

    def __init__(self, llama: Llama, model: Model, capacity: int, sampling: Sampling | None = None) -> None:
        self.model, self.cached, self.capacity = model, 0, min(capacity, llama.config.context_length)
        cache = np.zeros(llama.cache_shape(self.capacity), llama.cache_dtype.numpy)
        settings = map(np.array, sampling or Sampling(), (np.float32, np.int32, np.float32, np.int64))
        self.state = [Tensor.from_numpy(array).to(model.device) for array in (cache, *settings)]

    def step(self, tokens: Sequence[int]) -> tuple[int, Tensor]:
        """Append tokens, and give the next one with the logits that it was picked from."""
        if self.cached + len(tokens) > self.capacity:
            raise FusileError(
                f"the cache is full: {self.cached + len(tokens)} tokens exceed a context of {self.capacity}"
            )
        for start in range(0, len(tokens) or 1, CHUNK):
            chunk = np.array(tokens[start : start + CHUNK], np.int32)
            token, logits = self.model.execute(chunk, np.array([self.cached], np.int32), *self.state)
            self.cached += len(chunk)
        return token.to_numpy().item(), logits

    def generate(self, prompt: Sequence[int], count: int) -> Iterator[int]:
        for _ in range(count):
            token, _ = self.step(prompt)
            yield token
            prompt = [token]


def stream(tokens: Iterator[int], checkpoint: Checkpoint, prompt_length: int) -> None:
    """Print text as it comes, until an end token, and then the speed."""
    characters = codecs.getincrementaldecoder("utf-8")(errors="replace")  # A token may end inside a character.
    times = [time.perf_counter()]
    try:
        for token in tokens:
            times.append(time.perf_counter())
            if token in checkpoint.tokenizer.end_tokens:
                break
            print(characters.decode(checkpoint.tokenizer.piece(token)), end="", flush=True)
    finally:
        print(characters.decode(b"", final=True), flush=True)
    for what, count, span in [("prompt", prompt_length, times[:2]), ("decoding", len(times) - 2, times[1:])]:
        if len(span) > 1:
            print(f"{what}: {count} tokens, {count / (span[-1] - span[0]):.1f} tokens/s", file=sys.stderr)


def export(llama: Llama, model: Model, folder: Path) -> None:
    """The library and its header, and a header of what else the program in llama_c needs to know."""
    config, tokenizer, dtype = llama.config, llama.checkpoint.tokenizer, np.dtype(llama.cache_dtype.numpy)
    pieces = [tokenizer.piece(token) for token in range(config.vocabulary)]
    folder.mkdir(parents=True, exist_ok=True)
    model.export(folder / "libnet.so")
    (folder / "net_facts.h").write_text(
        f"enum {{ LAYERS = {config.layers}, KV_HEADS = {config.kv_heads}, HEAD_SIZE = {config.head_size} }};\n"
        f"enum {{ CONTEXT_LENGTH = {config.context_length}, VOCABULARY = {config.vocabulary}, CHUNK = {CHUNK} }};\n"
        f"enum {{ CACHE_DTYPE = FUSILE_{dtype.name.upper()}, CACHE_ELEMENT_BYTES = {dtype.itemsize} }};\n"
        f"#define END_TOKENS {', '.join(map(str, [*sorted(tokenizer.end_tokens), -1]))}\n"
        f"#define PIECE_STARTS {','.join(map(str, np.cumsum([0, *map(len, pieces)])))}\n"
        f"#define PIECE_BYTES {','.join(map(str, b''.join(pieces)))}\n"
    )


def run(arguments: argparse.Namespace) -> None:
    session = fusile.InferenceSession([DEVICES[arguments.device]()])
    checkpoint = open_checkpoint(arguments.model)
    llama, limit = Llama(checkpoint, arguments.quantize), checkpoint.config.context_length
    if arguments.export:
        return export(llama, session.load(llama.graph()), arguments.export)
    prompt = checkpoint.tokenizer.encode(arguments.prompt, raw=arguments.raw)
    if len(prompt) > limit:
        raise FusileError(f"the prompt has {len(prompt)} tokens, but the model's context length is {limit}")
    if arguments.tokenize:
        return print(*prompt, flush=True)
    sampling = Sampling(arguments.temperature, arguments.top_k, arguments.top_p, arguments.seed)
    generator = Generator(llama, session.load(llama.graph()), len(prompt) + arguments.max_tokens, sampling)
    stream(generator.generate(prompt, arguments.max_tokens), checkpoint, len(prompt))


def within(kind: type, lowest: float, highest: float = math.inf) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not lowest <= kind(text) <= highest:
            raise argparse.ArgumentTypeError(f"{text} is not between {lowest} and {highest}")
        return kind(text)

    return number


def main(command_line: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("llama.py", description="Generate text with a Llama model.")
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, help="a Hugging Face name, a folder or a GGUF file (default: %(default)s)")
    add("--prompt", default="Why is the sky blue?")
    add("--raw", action="store_true", help="continue the prompt as it is, without the chat template")
    add("--max-tokens", type=within(int, 0), default=256, help="the most to generate (default: %(default)s)")
    add("--temperature", type=within(float, 0, 1e30), default=0.0, help="0, the default, takes the likeliest token")
    add("--top-k", type=within(int, 0, 2**31 - 1), default=0, help="sample among this many tokens (default: all)")
    add("--top-p", type=within(float, 0, 1), default=1.0, help="sample among the likeliest, of this total probability")
    add("--seed", type=within(int, 0, 2**32 - 1), default=0)
    add("--quantize", choices=["q8_0", "q4_0"], help="quantize the weights when they are loaded")
    add("--device", choices=DEVICES, default="cpu")
    add("--export", type=Path, metavar="FOLDER", help="only write a library and headers, for examples/llama_c")
    add("--tokenize", action="store_true", help="only print the prompt's tokens, for examples/llama_c")
    arguments = parser.parse_args(command_line)
    try:
        run(arguments)
    except BrokenPipeError:  # As after `| head`. Python would complain again when it closes the stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except (FusileError, OSError, MemoryError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="replace")  # For a terminal that is not in UTF-8.
    sys.exit(main())

"""Generate text with a Llama model. The first run downloads SmolLM2-135M-Instruct (270 MB).

pip install ".[examples]"
python examples/llama.py --prompt "Why is the sky blue?" [--model NAME|FOLDER|FILE.gguf] [--quantize q8_0]

Under `mpiexec -n 2` each rank has a share of every layer: see docs/distributed.md.
"""

import argparse
import codecs
import contextlib
import io
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fusile
from fusile import (
    BufferType,
    BufferValue,
    DType,
    FusileError,
    Graph,
    Model,
    Tensor,
    TensorType,
    TensorValue,
    Weight,
    distributed,
    ops,
)

try:
    from llama_files import Checkpoint, open_checkpoint
except ModuleNotFoundError as missing:
    sys.exit(f'This example needs {missing.name}. In the checkout, run: pip install ".[examples]"')

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEVICES = {"cpu": fusile.CPU, "cuda": fusile.Accelerator, "sim": fusile.Simulator}
CHUNK = 256  # The most tokens of a prompt that one call takes, which bounds the workspace.


class Llama:
    """The architecture. Its weights stay as narrow as they are stored, and its activations are float32."""

    def __init__(self, checkpoint: Checkpoint, quantize: str | None = None, *, parallel: bool = False) -> None:
        """With `parallel`, this rank has only some of the key-value heads, and some of the feed-forward's width."""
        self.checkpoint, self.config, self.quantize, self.parallel = checkpoint, checkpoint.config, quantize, parallel
        share = distributed.share if parallel else lambda count, unit=1: range(count)
        block = math.gcd(self.config.inner_width, 256)  # A cut there splits no quantized block.
        self.kv_heads, self.inner = share(self.config.kv_heads), share(self.config.inner_width, block)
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
            token = ops.broadcast(token) if self.parallel else token  # Ranks on unlike CPUs might round apart.
            graph.output(token, logits, names=["token", "logits"])
        return graph

    def cache_shape(self, capacity: int | str) -> list[int | str]:
        """Keys and values for each layer, in one page, as there is one sequence."""
        return [self.config.layers, 2, 1, len(self.kv_heads), capacity, self.config.head_size]

    def logits(self, tokens: TensorValue, cached: TensorValue, cache: BufferValue) -> TensorValue:
        """Those of the token that follows the last."""
        config = self.config
        embedding = self.table("embed_tokens")
        x = embedding[tokens].astype(DType.float32)
        for layer in range(config.layers):
            x += self.summed(self.attention(self.norm(x, f"layers.{layer}.input_layernorm"), layer, cached, cache))
            x += self.summed(self.feed_forward(self.norm(x, f"layers.{layer}.post_attention_layernorm"), layer))
        head = embedding if config.tied_head else self.table("lm_head")
        return self.norm(x[-1][None], "norm") @ head.T

    def attention(self, x: TensorValue, layer: int, cached: TensorValue, cache: BufferValue) -> TensorValue:
        config, count, prefix = self.config, x.shape[0], f"layers.{layer}.self_attn"
        if not self.kv_heads:  # There are more ranks than key-value heads.
            return ops.zeros_like(x)

        def columns(heads: int) -> tuple[int, range]:
            """Of so many heads: all their columns, and those that go with this rank's key-value heads."""
            width = heads // config.kv_heads * config.head_size
            return config.kv_heads * width, range(self.kv_heads.start * width, self.kv_heads.stop * width)

        q, k, v = (
            self.spread(x, f"{prefix}.{name}", *columns(heads)).reshape(count, -1, config.head_size)
            for name, heads in [("q_proj", config.heads), ("k_proj", config.kv_heads), ("v_proj", config.kv_heads)]
        )
        positions = cached + ops.arange(count, dtype=DType.int32)
        q, k = (ops.rotary_embedding(y, positions, config.frequencies, interleaved=config.interleaved) for y in (q, k))
        offsets = ops.arange(2, dtype=DType.int32) * count
        attended = ops.cached_attention(q, k, v, cache, layer=layer, offsets=offsets, lengths=cached)
        joined = attended.reshape(count, q.shape[1] * config.head_size)
        return self.collect(joined, f"{prefix}.o_proj", *columns(config.heads))

    def feed_forward(self, x: TensorValue, layer: int) -> TensorValue:
        inner = self.config.inner_width, self.inner
        gate, up = (self.spread(x, f"layers.{layer}.mlp.{name}", *inner) for name in ("gate_proj", "up_proj"))
        return self.collect(ops.silu(gate) * up, f"layers.{layer}.mlp.down_proj", *inner)

    def norm(self, x: TensorValue, name: str) -> TensorValue:
        return ops.rms_norm(x, ops.constant(self.checkpoint.weight(name, self.config.width)), eps=self.config.epsilon)

    def spread(self, x: TensorValue, name: str, outputs: int, own: range) -> TensorValue:
        """Some outputs of a linear layer."""
        return x @ self.matrix(name, self.checkpoint.weight(name, outputs, self.config.width).shard(0, own)).T

    def collect(self, x: TensorValue, name: str, inputs: int, own: range) -> TensorValue:
        """What some inputs of a linear layer add to its result."""
        return x @ self.matrix(name, self.checkpoint.weight(name, self.config.width, inputs).shard(1, own)).T

    def summed(self, x: TensorValue) -> TensorValue:
        return ops.all_reduce(x) if self.parallel else x

    def table(self, name: str) -> TensorValue:
        return self.matrix(name, self.checkpoint.weight(name, self.config.vocabulary, self.config.width))

    def matrix(self, name: str, weight: Weight) -> TensorValue:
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


def is_under_mpiexec() -> bool:
    """MPICH's launcher, Open MPI's and Slurm's each leave a sign. Without one, MPI need not even be installed."""
    return any(name in os.environ for name in ("PMI_SIZE", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE"))


def open_session(device: str, parallel: bool) -> fusile.InferenceSession:
    """A machine's ranks take a GPU each, or share out the cores unless the launcher has."""
    if not parallel:
        return fusile.InferenceSession([DEVICES[device]()])
    own = fusile.Accelerator(distributed.local_rank()) if device == "cuda" else DEVICES[device]()
    share = max((os.cpu_count() or 1) // distributed.local_size(), 1)
    return fusile.InferenceSession([own], num_threads=min(share, len(os.sched_getaffinity(0))))


def run(arguments: argparse.Namespace, parallel: bool) -> None:
    session = open_session(arguments.device, parallel)
    checkpoint = open_checkpoint(arguments.model)
    llama, limit = Llama(checkpoint, arguments.quantize, parallel=parallel), checkpoint.config.context_length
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
        parallel = is_under_mpiexec() and distributed.size() > 1
        with contextlib.ExitStack() as silence:
            if parallel and distributed.rank() > 0:  # All ranks have the same text.
                silence.enter_context(contextlib.redirect_stdout(io.StringIO()))
                silence.enter_context(contextlib.redirect_stderr(io.StringIO()))
            run(arguments, parallel)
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

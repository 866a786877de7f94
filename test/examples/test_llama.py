"""examples/llama.py on a small random model, against NumPy. test/pytorch has the real one, against transformers."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file, save_file

import support
import tiny_llama
from fusile import FusileError, InferenceSession
from tiny_llama import ROOT, folder_weights, gguf_weights, next_logits, write_folder, write_gguf

llama = tiny_llama.example()
PROMPT = "the thing in the é"
# llama.cpp's quantizer made it from `write_folder`'s model, with a width of 256, a tied head and one layer.
K_QUANTS = Path(__file__).with_name("tiny-q4_k_m.gguf")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("llama"))


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    """These tests share a compile cache, as the runs of a user do."""
    monkeypatch.setenv("FUSILE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "llama-cache"))


@pytest.fixture
def command(capsys):
    def run(model, *flags):
        return llama.main(["--model", str(model), "--prompt", PROMPT, *map(str, flags)]), *capsys.readouterr()

    return run


def greedy(folder, text, count):
    """The tokens that follow, and their text."""
    tokenizer, weights = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")), folder_weights(folder)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    tokens = [*map(int, tokenizer.encode(text).ids)]
    for _ in range(count):
        tokens.append(int(next_logits(weights, tokens).argmax()))
    return tokens[-count:], tokenizer.decode(tokens[-count:])


def generator_of(model, capacity, quantize=None):
    network = llama.Llama(llama.open_checkpoint(str(model)), quantize)
    return llama.Generator(network, InferenceSession([support.DEVICE]).load(network.graph()), capacity)


def changed(folder, tmp_path, **changes):
    """It links to the other files, so that the compile cache knows the weights."""
    copy = shutil.copytree(folder, tmp_path / "model", copy_function=os.symlink)
    replace(copy / "config.json", json.dumps(tiny_llama.CONFIG | changes))
    return copy


def replace(file, content):
    file.unlink(missing_ok=True)
    if content is not None:
        file.write_text(content)


def test_it_prints_only_the_new_text_and_then_the_speed(command, folder):
    status, out, err = command(folder, "--max-tokens", 24)
    assert (status, out) == (0, greedy(folder, f"<s>user: {PROMPT}\nassistant:", 24)[1] + "\n")
    assert re.fullmatch(r"prompt: \d+ tokens, [\d.]+ tokens/s\ndecoding: 23 tokens, [\d.]+ tokens/s\n", err)
    assert command(folder, "--max-tokens", 24, "--raw")[1] == greedy(folder, PROMPT, 24)[1] + "\n"
    assert command(folder, "--max-tokens", 0) == (0, "\n", "")


def test_a_gguf_file_on_the_simulator(command, folder, tmp_path):
    file = write_gguf(folder, tmp_path / "model.gguf", "bf16")
    status, out, _ = command(file, "--max-tokens", 6, "--device", "sim")
    assert (status, out) == (0, greedy(folder, f"<s>user: {PROMPT}\nassistant:", 6)[1] + "\n")


def test_it_stops_at_any_end_token(command, folder, tmp_path):
    tokens, _ = greedy(folder, PROMPT, 8)
    model = changed(folder, tmp_path)
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [261, tokens[-1]]}))
    assert command(model, "--raw")[:2] == (0, greedy(folder, PROMPT, tokens.index(tokens[-1]))[1] + "\n")


def test_a_character_is_printed_once_it_is_whole(folder, capsys):
    checkpoint = llama.open_checkpoint(str(folder))
    printed = []

    def tokens():
        for token in checkpoint.tokenizer.encode("aé世", raw=True):
            yield token
            printed.append(capsys.readouterr().out)

    llama.stream(tokens(), checkpoint, 1)
    assert printed == ["a", "", "é", "", "", "世"]


def test_sampling_follows_the_seed_and_its_limits(command, folder):
    def text(*flags):
        return command(folder, "--max-tokens", 16, *flags)[1]

    assert len({text(), text("--temperature", 1), text("--temperature", 1, "--seed", 1)}) == 3
    assert text("--temperature", 1, "--seed", 1) == text("--temperature", 1, "--seed", 1)
    assert text("--temperature", 1, "--top-k", 1) == text("--temperature", 1, "--top-p", 1e-6) == text()


def test_a_long_prompt_goes_in_chunks_and_a_full_cache_stays_usable(folder):
    tokens = np.random.default_rng(0).integers(0, 264, llama.CHUNK + 40).tolist()
    generator, weights = generator_of(folder, len(tokens)), folder_weights(folder)
    logits = generator.step(tokens[:-1])[1].to_numpy()
    np.testing.assert_allclose(logits[0], next_logits(weights, tokens[:-1]), atol=1e-4)
    with pytest.raises(FusileError, match="the cache is full"):
        generator.step([1, 2])
    with pytest.raises(FusileError, match="cache"):  # The graph checks too.
        generator.model.execute(np.int32([1, 2]), np.int32([generator.cached]), *generator.state)
    np.testing.assert_allclose(generator.step(tokens[-1:])[1].to_numpy()[0], next_logits(weights, tokens), atol=1e-4)


def assert_close_when_quantized(generator, weights, size):
    """The activations are rounded to 8 bits, and the cache to 16."""
    tokens = list(range(100, 124))
    for start, end in [(0, 22), (22, 23), (23, 24)]:
        logits, expected = generator.step(tokens[start:end])[1].to_numpy(), next_logits(weights, tokens[:end], size)
        assert np.linalg.norm(logits - expected) < 0.05 * np.linalg.norm(expected)


def test_a_file_of_llama_cpps_quantizer():
    assert_close_when_quantized(generator_of(K_QUANTS, 24), gguf_weights(K_QUANTS), 64)


@pytest.mark.long
@pytest.mark.parametrize("type_name", ["q8_0", "q4_0"])
def test_quantizing_on_loading_gives_what_the_file_holds(folder, tmp_path, type_name):
    weights = gguf_weights(file := write_gguf(folder, tmp_path / "model.gguf", type_name))
    assert_close_when_quantized(generator_of(file, 24), weights, 16)
    assert_close_when_quantized(generator_of(folder, 24, type_name), weights, 16)


@pytest.mark.cpu_only
def test_the_c_program(folder, tmp_path):
    make = ["make", "--silent", f"PYTHON={sys.executable}", f"BUILD={tmp_path}", f"FLAGS=--model {folder} --raw"]
    assert llama.main(["--model", str(folder), "--export", str(tmp_path)]) == 0
    built = subprocess.run([*make, tmp_path / "generate"], cwd=ROOT / "examples/llama_c", capture_output=True)
    assert (built.returncode, built.stderr) == (0, b"")

    def generate(*arguments):
        finished = subprocess.run([tmp_path / "generate", *map(str, arguments)], capture_output=True)
        return finished.returncode, finished.stdout.decode(errors="replace"), finished.stderr.decode()

    prompt = llama.open_checkpoint(str(folder)).tokenizer.encode(PROMPT, raw=True)
    assert generate("-n", 24, *prompt)[:2] == (0, greedy(folder, PROMPT, 24)[1] + "\n")
    for arguments, message in [([5] * 701, "context length"), ([5] * 700, "cache"), ([264], "out of range")]:
        status, _, err = generate(*arguments)
        assert status == 1 and message in err
    assert generate()[0] == generate("hello")[0] == generate("-n", 1.5, 1)[0] == 2


def test_a_closed_pipe_is_quiet_and_nothing_imports_torch(folder):
    command = [sys.executable, "-X", "importtime", ROOT / "examples/llama.py", "--model", folder, "--raw"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        lines = process.stderr.read().splitlines()
    assert process.returncode == 0 and all(line.startswith("import time:") for line in lines)
    assert {line.split()[-1] for line in lines} & {"jinja2", "torch", "transformers"} == {"jinja2"}


def test_an_interrupt_is_quiet(command, folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(llama.Generator, "step", interrupt)
    assert command(folder) == (130, "\n", "")


def assert_fails(result, message):
    status, out, err = result
    assert (status, out) == (1, "") and re.fullmatch(f"error: .*{message}.*\n", err, re.DOTALL), err


def test_what_fits_is_printed_before_the_cache_is_full(command, folder, tmp_path):
    status, out, err = command(changed(folder, tmp_path, max_position_embeddings=8), "--raw", "--prompt", "abcde")
    assert (status, out) == (1, greedy(folder, "abcde", 4)[1] + "\n")
    assert err == "error: the cache is full: 9 tokens exceed a context of 8\n"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_position_embeddings": 8}, r"the prompt has \d+ tokens, but the model's context length is 8"),
        ({"num_hidden_layers": 3}, r"model\.layers\.2\.input_layernorm\.weight"),
        ({"intermediate_size": 128}, r"model\.layers\.0\.mlp\.\w+\.weight.*128"),
        ({"model_type": "qwen2"}, "model_type is 'qwen2', but only 'llama' is supported"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"attention_bias": True}, "attention_bias is True"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config is .*awq"),
        ({"rope_scaling": {"type": "yarn"}}, "type is 'yarn'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "original_max_position_embeddings is missing"),
        ({"rope_scaling": 2}, "expected an object of settings"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_attention_heads": 0}, "num_attention_heads must be a positive int, not 0"),
        ({"rms_norm_eps": "small"}, "rms_norm_eps must be a positive float, not 'small'"),
        ({"num_key_value_heads": 3}, "8 heads cannot share 3 key-value heads"),
    ],
)
def test_a_config_that_does_not_fit(command, folder, tmp_path, changes, message):
    assert_fails(command(changed(folder, tmp_path, **changes)), message)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "it has no config.json"),
        ("config.json", "{", "config.json is not JSON"),
        ("generation_config.json", '{"eos_token_id": [261, "5"]}', "eos_token_id must be an int"),
        ("tokenizer.json", None, "it has no tokenizer.json"),
        ("tokenizer.json", "{}", "cannot read the model's tokenizer"),
        ("model.safetensors", None, "safetensors"),
        ("model.safetensors", "cut short", "model.safetensors"),
        ("chat_template.jinja", "{{ raise_exception('no users') }}", "chat template failed: no users"),
        ("chat_template.jinja", "{{ messages.__class__.__mro__ }}", "chat template failed: .*unsafe"),
    ],
)
def test_a_broken_folder(command, folder, tmp_path, name, content, message):
    replace(file := changed(folder, tmp_path) / name, content)
    assert_fails(command(file.parent), message)


def test_a_bias_is_not_ignored(command, folder, tmp_path):
    replace(file := changed(folder, tmp_path) / "model.safetensors", None)
    save_file(load_file(folder / file.name) | {"model.layers.0.mlp.up_proj.bias": np.ones(96, np.float32)}, file)
    assert_fails(command(file.parent), "biases such as model.layers.0.mlp.up_proj.bias are not supported")


def test_a_gguf_file_that_is_not_supported(command, folder, tmp_path):
    content = write_gguf(folder, file := tmp_path / "model.gguf", "f32").read_bytes()
    for old, new, message in [
        (b"\5\0\0\0\0\0\0\0llama", b"\5\0\0\0\0\0\0\0mamba", "general.architecture is 'mamba'"),
        (b"gpt-2", b"gpt-9", "tokenizer.ggml.pre is 'gpt-9'"),
        (b"ggml.merges", b"ggml.mergez", "has no tokenizer.ggml.merges"),
        (b"blk.1.ffn_up", b"blk.7.ffn_up", "blk.1.ffn_up.weight"),
        (content[-1000:], b"", "model.gguf"),
    ]:
        file.write_bytes(content.replace(old, new))
        assert_fails(command(file), message)
    for number, message in [(gguf.GGMLQuantizationType.IQ4_NL, "(?i:iq4_nl)"), (999, "999")]:
        file.write_bytes(content)
        gguf.GGUFReader(file, "r+").tensors[-2].field.parts[4][0] = number
        assert_fails(command(file), message)


def test_bad_arguments(command, folder, tmp_path):
    assert_fails(command(folder, "--prompt", ""), "the prompt is empty")
    assert_fails(command(folder, "--prompt", "\udcff"), "not valid UTF-8")
    assert_fails(command(tmp_path / "absent"), "is no file or folder")
    assert_fails(command("~no-such-user/model"), "is no file or folder")
    assert_fails(command(folder / "model.safetensors"), "give the folder")
    for flags in (["--quantize", "q3_x"], ["--max-tokens", -1], ["--temperature", "nan"], ["--top-p", 2]):
        with pytest.raises(SystemExit, match="2"):
            command(folder, *flags)


def test_a_sentencepiece_vocabulary():
    """llama.cpp gives these tokens."""
    words = ["▁", "a", "b", "c", "bc", "ab", "▁a", "▁ab", "▁▁"]
    metadata = {
        "model": "llama",
        "tokens": ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *words],
        "token_type": [2, 3, 3, *[6] * 256, *[1] * len(words)],
        "scores": [0.0] * 259 + [-float(rank) for rank in range(len(words))],
    }
    read = tiny_llama.example("llama_tokenizer").gguf_tokenizer
    tokenizer = read({f"tokenizer.ggml.{key}": value for key, value in metadata.items()})
    tokens = tokenizer.encode("abc  abé</s>c", raw=True)
    assert tokens == [1, 265, 263, 259, 266, 198, 172, 2, 259, 262]
    assert b"".join(map(tokenizer.piece, tokens)).decode() == " abc  abé c"
    assert tokenizer.end_tokens == {2}

"""examples/llama.py against transformers. Run with `-s` to see the perplexities."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import support
import tiny_llama
from fusile import InferenceSession

llama = tiny_llama.example()
PROMPTS = ["Write a long story about a lighthouse keeper.", "Explain in detail how 12 × 34 is computed by hand."]  # noqa: RUF001
# Abraham Lincoln's address at Gettysburg, which is in the public domain.
TEXT = """Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in \
Liberty, and dedicated to the proposition that all men are created equal.
Now we are engaged in a great civil war, testing whether that nation, or any nation so conceived and so dedicated, \
can long endure. We are met on a great battle-field of that war. We have come to dedicate a portion of that field, as \
a final resting place for those who here gave their lives that that nation might live. It is altogether fitting and \
proper that we should do this.
But, in a larger sense, we can not dedicate, we can not consecrate, we can not hallow this ground. The brave men, \
living and dead, who struggled here, have consecrated it, far above our poor power to add or detract. The world will \
little note, nor long remember what we say here, but it can never forget what they did here. It is for us the living, \
rather, to be dedicated here to the unfinished work which they who fought here have thus far so nobly advanced. It is \
rather for us to be here dedicated to the great task remaining before us, that from these honored dead we take \
increased devotion to that cause for which they gave the last full measure of devotion, that we here highly resolve \
that these dead shall not have died in vain, that this nation, under God, shall have a new birth of freedom, and that \
government of the people, by the people, for the people, shall not perish from the earth."""


def compiled(model, quantize=None):
    network = llama.Llama(llama.open_checkpoint(str(model)), quantize)
    return network, InferenceSession([support.DEVICE]).load(network.graph())


def from_transformers(model):
    return transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)


def test_smollm2_gives_the_same_tokens_from_python_and_from_c(tmp_path):
    network, model = compiled(llama.DEFAULT_MODEL)
    peer, tokenizer = (
        from_transformers(llama.DEFAULT_MODEL),
        transformers.AutoTokenizer.from_pretrained(llama.DEFAULT_MODEL),
    )
    llama.export(network, model, tmp_path)
    make = ["make", "--silent", f"PYTHON={sys.executable}", f"BUILD={tmp_path}", tmp_path / "generate"]
    subprocess.run(make, cwd=tiny_llama.ROOT / "examples/llama_c", check=True)
    for text in PROMPTS:
        chat = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
        prompt = network.checkpoint.tokenizer.encode(text)
        assert prompt == chat["input_ids"]
        expected = peer.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False)[0, len(prompt) :].tolist()
        assert len(expected) == 64
        assert list(llama.Generator(network, model, len(prompt) + 64).generate(prompt, 64)) == expected
        printed = subprocess.check_output([tmp_path / "generate", "-n", "64", *map(str, prompt)], encoding="utf-8")
        assert printed == tokenizer.decode(expected) + "\n"


def perplexity(logits, tokens):
    return torch.nn.functional.cross_entropy(torch.as_tensor(logits), torch.tensor(tokens[1:])).exp().item()


@pytest.mark.parametrize("as_file", [False, pytest.param(True, marks=pytest.mark.long)])
def test_q8_0_keeps_the_perplexity_within_a_percent(tmp_path, as_file):
    if as_file:
        network, model = compiled(tiny_llama.write_gguf(llama.DEFAULT_MODEL, tmp_path / "m.gguf", "q8_0", "smollm"))
    else:
        network, model = compiled(llama.DEFAULT_MODEL, "q8_0")
    tokens = network.checkpoint.tokenizer.encode(TEXT, raw=True)
    generator = llama.Generator(network, model, len(tokens))
    ours = perplexity(np.concatenate([generator.step([token])[1].to_numpy() for token in tokens[:-1]]), tokens)
    with torch.no_grad():
        exact = perplexity(from_transformers(llama.DEFAULT_MODEL)(torch.tensor([tokens[:-1]])).logits[0], tokens)
    print(f"{len(tokens)} tokens: {exact:.4f} in float32, {ours:.4f} with Q8_0")
    assert ours == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(
    ("changes", "as_file"),
    [
        ({}, False),
        ({}, True),
        ({"tie_word_embeddings": True, "rope_scaling": {"rope_type": "linear", "factor": 4.0}}, False),
    ],
    ids=["llama3", "llama3-gguf", "linear-tied"],
)
def test_a_random_model_with_scaled_rotations(tmp_path, changes, as_file):
    folder = tiny_llama.write_folder(tmp_path, **changes)
    peer = from_transformers(folder)
    peer.config.save_pretrained(folder)  # In today's form, which has `rope_parameters`.
    generator = llama.Generator(
        *compiled(tiny_llama.write_gguf(folder, folder / "m.gguf", "f16") if as_file else folder), 80
    )
    tokens = torch.randint(264, [80]).tolist()
    with torch.no_grad():
        expected = peer(torch.tensor([tokens])).logits[0].numpy()
    for end in (1, 50, 51, 52, 80):
        logits = generator.step(tokens[generator.cached : end])[1].to_numpy()
        np.testing.assert_allclose(logits[0], expected[end - 1], atol=1e-4)

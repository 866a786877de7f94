"""examples/llama.py against transformers. Run with `-s` to see the perplexities."""

import subprocess
import sys

import gguf
import numpy as np
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

import support
import tiny_llama
from fusile import InferenceSession

llama = tiny_llama.example()
Q8_0 = gguf.GGMLQuantizationType.Q8_0
PROMPTS = ["Write a long story about a lighthouse keeper.", "Explain in detail how 12 times 34 is computed by hand."]
GETTYSBURG = """Four score and seven years ago our fathers brought forth on this continent, a new nation, conceived in \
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
FERRY = """The ferry left the harbour a little after six, when the lamps along the quay were still burning. There were \
only a few passengers on board: a nurse on her way to the island's clinic, two students with bicycles, and an old man \
who carried a wooden box of tomato plants. The captain had made the same crossing for twenty years, and he could tell \
from the colour of the water that the wind would rise before noon.
The island has about four hundred people. Most of them once lived by fishing, but the catches grew smaller every \
year, and the cannery closed when the last of the large boats was sold. Today the main source of income is tourism. \
In summer the population doubles, and fresh water has to be brought from the mainland, because the wells cannot supply \
enough. The council has discussed building a plant that would take the salt out of sea water, but such a plant needs \
a great deal of electricity, and the only cable is already close to its limit.
Last spring an engineer came to study the problem. She measured the rainfall, inspected the pipes, and found that \
nearly a third of the water leaked away before it reached a tap. Her report said that repairing the pipes would cost \
less than a tenth as much as the new plant. Some people were disappointed, since they had hoped for new jobs, but the \
work began in September and was finished by the end of the winter. This year, for the first time that anyone can \
remember, the tanker has not been needed."""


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


@pytest.mark.parametrize("as_file", [False, pytest.param(True, marks=pytest.mark.long)])
def test_q8_0_keeps_the_perplexity_within_a_percent(tmp_path, as_file):
    if as_file:
        network, model = compiled(tiny_llama.write_gguf(llama.DEFAULT_MODEL, tmp_path / "m.gguf", "q8_0", "smollm"))
    else:
        network, model = compiled(llama.DEFAULT_MODEL, "q8_0")
    texts = [network.checkpoint.tokenizer.encode(text, raw=True) for text in (GETTYSBURG, FERRY)]
    peer = from_transformers(llama.DEFAULT_MODEL)

    def stepped(tokens):
        generator = llama.Generator(network, model, len(tokens))
        return torch.tensor(np.concatenate([generator.step([x])[1].to_numpy() for x in tokens]))

    def losses(logits_of):
        return [cross_entropy(logits_of(text[:-1]), torch.tensor(text[1:]), reduction="none") for text in texts]

    found = {"ours": losses(stepped)}
    with torch.no_grad():
        found["float32"] = losses(lambda tokens: peer(torch.tensor([tokens])).logits[0])
        for matrix in (each.detach().numpy() for each in peer.parameters() if each.ndim == 2):
            matrix[...] = gguf.dequantize(gguf.quantize(matrix, Q8_0), Q8_0)
        found["rounded weights"] = losses(lambda tokens: peer(torch.tensor([tokens])).logits[0])
    perplexity = {name: [x.mean().exp().item() for x in (torch.cat(each), *each)] for name, each in found.items()}
    print("Of both texts, and of each:", perplexity)
    assert perplexity["ours"][0] == pytest.approx(perplexity["float32"][0], rel=0.01)
    # What is lost is lost in the weights, and not in the kernels or the 16-bit cache.
    assert perplexity["ours"] == pytest.approx(perplexity["rounded weights"], rel=0.001)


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

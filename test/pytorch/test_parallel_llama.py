"""SmolLM2 on two ranks."""

import json

from launching import mpiexec
from tiny_llama import ROOT

SCRIPT = f"""
import json, sys
sys.path.insert(0, {str(ROOT / "examples")!r})
import llama
from fusile import InferenceSession, distributed

network = llama.Llama(llama.open_checkpoint(llama.DEFAULT_MODEL), parallel=distributed.size() > 1)
model, config = InferenceSession(num_threads=1).load(network.graph()), network.config
prompt = network.checkpoint.tokenizer.encode("Why is the sky blue?")
tokens = list(llama.Generator(network, model, len(prompt) + 64).generate(prompt, 64))
layers = sum(each.nbytes for each in model._artifact.constants if each.size < config.vocabulary * config.width)
with open(f"{{sys.argv[1]}}/{{distributed.rank()}} of {{distributed.size()}}", "w") as file:
    json.dump([tokens, layers], file)
"""


def test_the_same_tokens_from_about_half_of_the_layers_weights_each(tmp_path):
    for ranks in (1, 2):
        finished = mpiexec(ranks, "-P", "-c", SCRIPT, tmp_path)
        assert finished.returncode == 0, finished.stdout
    (expected, whole), *halves = (json.loads((tmp_path / x).read_text()) for x in ("0 of 1", "0 of 2", "1 of 2"))
    print([f"{held / whole:.3f}" for _, held in halves], whole)
    assert all(tokens == expected and 0.45 < held / whole < 0.55 for tokens, held in halves)

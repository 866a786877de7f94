"""`ops.sample` and `ops.rotary_embedding` against transformers."""

import numpy as np
import torch
import transformers
from transformers.models.gptj import modeling_gptj
from transformers.models.llama import modeling_llama

from fusile import ops
from support import assert_same, graph_of, interpreted, load, outputs, random_array


def test_the_tokens_that_are_drawn_are_those_that_the_warpers_keep():
    logits = np.tile(random_array(700), (3000, 1))
    settings = np.array(1, np.float32), np.array(1), np.array(1, np.float32)
    graph = graph_of(lambda x, t, k, p: ops.sample(x, 0, temperature=t, top_k=k, top_p=p), logits, *settings)
    model = load(graph)
    for temperature, top_k, top_p in [(1.0, 1, 1.0), (1.0, 40, 1.0), (0.7, 700, 0.5), (2.0, 60, 0.8), (1.0, 700, 0.0)]:
        warpers = transformers.LogitsProcessorList(
            [
                transformers.TemperatureLogitsWarper(temperature),
                transformers.TopKLogitsWarper(top_k),
                transformers.TopPLogitsWarper(top_p),
            ]
        )
        kept = warpers(None, torch.from_numpy(logits[:1].copy()))[0].isfinite().numpy()
        settings = np.array(temperature, np.float32), np.array(top_k), np.array(top_p, np.float32)
        assert_same(np.unique(outputs(model, logits, *settings)[0]), np.flatnonzero(kept))


def test_rotary_embeddings_are_those_of_llama_and_gpt_j():
    x, positions = random_array((1, 9, 3, 16)), np.arange(9)
    frequencies = 10000.0 ** -(np.arange(8) / 8)
    graph = graph_of(
        lambda x: [ops.rotary_embedding(x, positions, frequencies, interleaved=i) for i in (False, True)], x
    )
    halves, interleaved = interpreted(graph, x)
    angles, tensor = torch.from_numpy(positions[None, :, None] * frequencies).float(), torch.from_numpy(x)
    twice = torch.cat([angles, angles], -1)
    llama, _ = modeling_llama.apply_rotary_pos_emb(tensor, tensor, twice.cos(), twice.sin(), unsqueeze_dim=2)
    assert_same(halves, llama.numpy(), atol=1e-5)
    assert_same(interleaved, modeling_gptj.apply_rotary_pos_emb(tensor, angles.sin(), angles.cos()).numpy(), atol=1e-5)

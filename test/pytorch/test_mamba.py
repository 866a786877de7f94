"""The Mamba block of docs/state-space.md against transformers' own."""

import re
from pathlib import Path

import numpy as np
import torch
from transformers import MambaConfig
from transformers.models.mamba.modeling_mamba import MambaMixer

from fusile import ops
from support import assert_same, run


def documented_block():
    page = (Path(__file__).parents[2] / "docs" / "state-space.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names := {})
    return names["mamba"]


def test_whole_sequences_ragged_ones_and_steps():
    torch.manual_seed(0)
    mixer = MambaMixer(MambaConfig(hidden_size=48, state_size=16, conv_kernel=4), layer_idx=0).eval()
    with torch.no_grad():
        for parameter in mixer.parameters():
            parameter.normal_(std=0.3)
        hidden = torch.randn(2, 9, 48)
        expected = mixer(hidden).numpy()
    weights, mamba = {name: x.numpy() for name, x in mixer.state_dict().items()}, documented_block()

    def forms(hidden):
        _, *states = mamba(weights, hidden[:, :8])
        ragged, *_ = mamba(weights, ops.concat([hidden[0, :2], hidden[1]]), offsets=[0, 2, 2, 11])
        return mamba(weights, hidden)[0], mamba(weights, hidden[:, 8], *states)[0], ragged

    whole, step, ragged = run(forms, hidden.numpy())
    tolerance = 1e-5 * abs(expected).max()
    assert_same(whole, expected, atol=tolerance)
    assert_same(step, expected[:, 8], atol=tolerance)
    assert_same(ragged, np.concatenate([expected[0, :2], expected[1]]), atol=tolerance)

"""A rank's part of a weight, and of a language model."""

import re

import numpy as np
import pytest
from safetensors.numpy import save_file

from fusile import FusileError, Weight, load_weights
from fusile.base.mapped_file import MappedFile
from launching import mpiexec
from support import assert_same, random_array, run
from tiny_llama import ROOT, write_folder

W = random_array((6, 96))


def test_rows_stay_in_their_file_and_columns_are_copied_alone(tmp_path):
    save_file({"w": W}, tmp_path / "w.safetensors")
    whole = load_weights(tmp_path / "w.safetensors")["w"]
    rows, columns = whole.shard(0, range(2, 5)).to_numpy(), whole.shard(np.int8(-1), range(10, 30)).to_numpy()
    assert_same(rows, W[2:5])
    assert_same(columns, W[:, 10:30])
    assert MappedFile.place_of(rows) and columns.flags.c_contiguous


@pytest.mark.parametrize("part", [range(32, 96), range(32, 32)])
def test_quantized_columns_are_cut_between_blocks(part):
    whole, x = Weight.from_numpy(W).quantize("q8_0"), random_array((3, len(part)))
    shard, exact = whole.shard(1, part), whole.to_numpy()[:, part.start : part.stop]
    assert (shard.encoding, shard.shape) == ("q8_0", exact.shape)
    assert_same(run(lambda x: x @ shard.T, x), x @ exact.T, atol=5e-3)


@pytest.mark.parametrize(
    ("axis", "part", "message"),
    [
        (2, range(1), "no axis 2"),
        (0, range(7), "a range within 6"),
        (0, slice(1), "a range within 6"),
        (1, range(48), "cuts a block of 32 columns"),
    ],
)
def test_mistakes(axis, part, message):
    with pytest.raises(FusileError, match=message):
        Weight.from_numpy(W).quantize("q8_0").shard(axis, part)


def test_a_language_model_says_the_same_on_more_ranks_than_it_has_key_value_heads(tmp_path):
    command = ROOT / "examples/llama.py", "--model", write_folder(tmp_path), "--raw", "--max-tokens", 12
    alone, shared = (mpiexec(ranks, *command) for ranks in (1, 3))
    assert alone.returncode == shared.returncode == 0, shared.stdout
    texts = [re.sub(r"[\d.]+ tokens/s", "", each.stdout) for each in (alone, shared)]
    assert sorted(texts[0].splitlines()) == sorted(texts[1].splitlines()) and "decoding: 11 tokens" in texts[1]

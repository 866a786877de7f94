"""`ops.attention` against PyTorch's own."""

import numpy as np
import torch
from torch.nn.functional import scaled_dot_product_attention

from fusile import ops
from support import assert_same, random_array, run


def test_masks_scales_and_grouped_heads_mean_what_they_do_in_pytorch():
    q, k, v = (random_array((2, heads, 40, 16), seed=seed) for seed, heads in enumerate((6, 2, 2)))
    keep = random_array((40, 40), seed=3) > 0
    keep[7] = False

    def ours(q, k, v, keep):
        return ops.attention(q, k, v, causal=True), ops.attention(q, k, v, mask=keep, scale=0.4)

    def theirs(**options):
        tensors = (torch.from_numpy(x).double() for x in (q, k, v))
        return scaled_dot_product_attention(*tensors, enable_gqa=True, **options).numpy().astype(np.float32)

    causal, masked = run(ours, q, k, v, keep)
    assert_same(causal, theirs(is_causal=True), rtol=3e-6, atol=3e-6)
    assert_same(masked, theirs(attn_mask=torch.from_numpy(keep), scale=0.4), rtol=3e-6, atol=3e-6)

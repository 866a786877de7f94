"""Random quantized weights, with what an independent decoder makes of them."""

import gguf
import numpy as np

from fusile.base.encodings import Encoding

GGUF_ENCODINGS = ["q8_0", "q4_0", "q4_k", "q6_k"]
ENCODINGS = [*GGUF_ENCODINGS, "int4_g64", "int8_g96"]
_HALVES_AT = {"q8_0": [0], "q4_0": [0], "q4_k": [0, 2], "q6_k": [208]}


def random_blocks(name, shape, seed=0):
    """Blocks for weights of a shape, with every bit random but for sane scales, and their float32 elements."""
    rng, encoding = np.random.default_rng(seed), Encoding.named(name)
    *leading, width = shape
    counts = (*leading, width // encoding.block_size)
    blocks = rng.integers(0, 256, (*counts, encoding.block_bytes), np.uint8)
    row_bytes = (*leading, encoding.bytes_for(width))
    if name in GGUF_ENCODINGS:
        for at in _HALVES_AT[name]:
            blocks[..., at : at + 2] = (rng.standard_normal((*counts, 1)) / 100).astype(np.float16).view(np.uint8)
        blocks = blocks.reshape(row_bytes)
        return blocks, decoded_by_gguf(blocks, name) if blocks.size else np.zeros(shape, np.float32)
    scales = rng.standard_normal((*counts, 1), np.float32)
    zero_points = rng.integers(-20, 20, (*counts, 1), np.int16)
    blocks[..., :4], blocks[..., 4:6] = scales.view(np.uint8), zero_points.view(np.uint8)
    codes = blocks[..., 6:].view(np.int8)
    if name.startswith("int4"):
        runs = blocks[..., 6:].reshape(*counts, encoding.block_size // 32, 16)
        codes = np.concatenate([runs % 16, runs // 16], axis=-1).reshape(*counts, encoding.block_size)
    return blocks.reshape(row_bytes), (scales * (codes - zero_points).astype(np.float32)).reshape(shape)


def decoded_by_gguf(blocks, name):
    with np.errstate(all="ignore"):
        return gguf.quants.dequantize(blocks, gguf.GGMLQuantizationType[name.upper()])


def assert_is_product(actual, x, weights):
    """Within the documented bound: each element of `x` is off by up to 2^-15 of the largest in its group of 32."""
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    peaks = np.abs(x).reshape(*x.shape[:-1], x.shape[-1] // 32, 32).max(-1, initial=0).repeat(32, -1)
    expected = x @ weights.T
    assert (actual.dtype, actual.shape) == (np.float32, expected.shape)
    assert (np.abs(actual - expected) <= 2.0**-15 * (peaks @ np.abs(weights).T)).all()

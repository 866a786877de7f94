"""Quantized blocks in NumPy, against the `gguf` package."""

import gguf
import numpy as np
import pytest

from fusile import FusileError
from fusile.base.encodings import Encoding
from quantized import ENCODINGS, GGUF_ENCODINGS, decoded_by_gguf, random_blocks
from support import random_array


@pytest.mark.parametrize("name", ENCODINGS)
def test_decoding_is_bit_exact(name):
    blocks, expected = random_blocks(name, (3, 50, 768))
    assert Encoding.named(name).decode(blocks).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", GGUF_ENCODINGS)
def test_any_bytes_decode_as_gguf_decodes_them(name):
    encoding = Encoding.named(name.upper())
    assert (encoding.block_size, encoding.block_bytes) == gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
    blocks = np.random.default_rng(1).integers(0, 256, (2000, encoding.block_bytes), np.uint8)
    np.testing.assert_array_equal(encoding.decode(blocks), decoded_by_gguf(blocks, name))


@pytest.mark.parametrize("name", ["q8_0", "q4_0"])
def test_encoding_gives_the_bytes_that_gguf_gives(name):
    values = random_array((300, 256))
    values[0], values[1, :32], values[2] = 0, np.arange(32) * 8 - 127, np.arange(256) % 32 - 15.5
    values[1, 1:5] = 0.5, 1.5, -2.5, np.nextafter(np.float32(0.5), np.float32(0))
    expected = gguf.quants.quantize(values, gguf.GGMLQuantizationType[name.upper()])
    np.testing.assert_array_equal(Encoding.named(name).encode(values), expected)


@pytest.mark.parametrize(("name", "steps"), [("int4_g32", 15), ("int8_g128", 255)])
def test_grouped_integers_are_within_half_a_step_and_keep_zero(name, steps):
    encoding, values = Encoding.named(name), random_array((40, 256))
    values[0], values[1], values[2], values[3:, ::7] = 0, abs(values[1]) + 1, -abs(values[2]), 0
    decoded = encoding.decode(encoding.encode(values))
    groups = values.reshape(40, -1, encoding.block_size)
    ranges = (groups.max(-1, initial=0) - groups.min(-1, initial=0)).repeat(encoding.block_size, -1)
    assert (abs(decoded - values) <= 0.5001 * ranges / steps).all()
    assert (decoded[values == 0] == 0).all()


@pytest.mark.parametrize("name", ["q5_k", "int4_g48", "int4_g0", "int3_g32", "", None, 8])
def test_an_unknown_type_is_named_with_the_known_ones(name):
    with pytest.raises(FusileError, match=f"unknown quantization type {name!r}; the types are q8_0, q4_0"):
        Encoding.named(name)


@pytest.mark.parametrize(
    ("name", "values", "message"),
    [
        ("q4_k", np.ones((1, 256)), "q4_k can be read but not made"),
        ("q8_0", np.ones((1, 48)), "blocks of 32, which do not divide a row of 48"),
        ("q8_0", np.full((1, 32), 1e8), "cannot hold NaN, infinity, or a number as large"),
        ("q4_0", np.full((1, 32), np.nan), "cannot hold NaN"),
        ("int8_g32", np.full((1, 32), np.inf), "cannot hold NaN"),
    ],
)
def test_what_cannot_be_encoded_is_an_error(name, values, message):
    with pytest.raises(FusileError, match=message):
        Encoding.named(name).encode(values)

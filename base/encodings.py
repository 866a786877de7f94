"""The encodings of quantized weights: how a row of numbers is stored as blocks of bytes.

Every block is some scales, then small integers called codes. `docs/quantization.md` gives the bytes.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array
from .errors import FusileError

KNOWN_ENCODINGS = "q8_0, q4_0, q4_k, q6_k, and int4_gN and int8_gN for groups of N = 32, 64, 96, ..."
# So many elements are converted at a time, which keeps the intermediates in the cache.
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Encoding:
    name: str
    block_size: int  # In elements.
    block_bytes: int

    @staticmethod
    def named(name: Any) -> Encoding:
        spelled = name.lower() if isinstance(name, str) else ""
        if spelled in _GGUF_BLOCKS:
            return Encoding(spelled, *_GGUF_BLOCKS[spelled])
        if (grouped := re.fullmatch(r"int([48])_g([1-9][0-9]{1,6})", spelled)) and int(grouped[2]) % 32 == 0:
            return Encoding(spelled, int(grouped[2]), 6 + int(grouped[2]) * int(grouped[1]) // 8)
        raise FusileError(f"unknown quantization type {name!r}; the types are {KNOWN_ENCODINGS}")

    @property
    def family(self) -> str:
        """The name without a group's size."""
        return self.name.partition("_g")[0]

    def bytes_for(self, elements: int) -> int:
        if elements % self.block_size:
            raise FusileError(f"{self.name} has blocks of {self.block_size}, which do not divide a row of {elements}")
        return elements // self.block_size * self.block_bytes

    def elements_in(self, size: int) -> int:
        if size % self.block_bytes:
            raise FusileError(f"{self.name} has blocks of {self.block_bytes} bytes, which do not fill a row of {size}")
        return size // self.block_bytes * self.block_size

    def decode(self, blocks: Array) -> Array:
        """From uint8 `[..., bytes]` to float32 `[..., elements]`."""
        elements = np.empty((*blocks.shape[:-1], self.elements_in(blocks.shape[-1])), np.float32)
        self._convert(
            _DECODERS[self.family], blocks.reshape(-1, self.block_bytes), elements.reshape(-1, self.block_size)
        )
        return elements

    def encode(self, elements: Array) -> Array:
        """From floats `[..., elements]` to the nearest uint8 `[..., bytes]`."""
        if self.family not in _ENCODERS:
            raise FusileError(f"{self.name} can be read but not made; quantize to q8_0, q4_0, int4_gN or int8_gN")

        def encode_finite(values: Array) -> Array:
            encoded = _ENCODERS[self.family](values.astype(np.float32))
            scales = _field(encoded, 0, "<f2" if self.name in _GGUF_BLOCKS else "<f4")
            if not (np.isfinite(scales).all() and np.isfinite(values).all()):
                raise FusileError(f"{self.name} cannot hold NaN, infinity, or a number as large as one of these")
            return encoded

        blocks = np.empty((*elements.shape[:-1], self.bytes_for(elements.shape[-1])), np.uint8)
        self._convert(encode_finite, elements.reshape(-1, self.block_size), blocks.reshape(-1, self.block_bytes))
        return blocks

    def _convert(self, convert: Callable[[Array], Array], source: Array, target: Array) -> None:
        step = max(_CHUNK // self.block_size, 1)
        with np.errstate(all="ignore"):
            for start in range(0, len(source), step):
                target[start : start + step] = convert(source[start : start + step])


def grouped_blocks(bits: int, codes: Array, scales: Array, zero_points: Array) -> Array:
    """The blocks of `int4_gN` or `int8_gN`, from codes `[count, N]`, and scales and zero points `[count, 1]`."""
    packed = _packed_nibbles(codes) if bits == 4 else codes.astype(np.int8)
    return _joined(scales.astype("<f4"), zero_points.astype("<i2"), packed)


def _joined(*fields: Array) -> Array:
    return np.concatenate([np.ascontiguousarray(field).view(np.uint8) for field in fields], axis=1)


def _field(blocks: Array, start: int, dtype: str) -> Array:
    """One number of each block, as a float32 column."""
    return np.ascontiguousarray(blocks[:, start : start + np.dtype(dtype).itemsize]).view(dtype).astype(np.float32)


def _bit_fields(data: Array, run: int, bits: int) -> Array:
    """Each `run` of bytes holds that many codes in its lowest bits, the next as many in the bits above, and so on."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    return ((data.reshape(len(data), -1, 1, run) >> shifts) & ((1 << bits) - 1)).reshape(len(data), -1)


def _packed_nibbles(codes: Array) -> Array:
    halves = codes.astype(np.uint8).reshape(len(codes), -1, 2, 16)
    return (halves[:, :, 0] | halves[:, :, 1] << 4).reshape(len(codes), -1)


def _decode_q4_k(blocks: Array) -> Array:
    first, second, rest = blocks[:, 4:8], blocks[:, 8:12], blocks[:, 12:16]
    scales = _field(blocks, 0, "<f2") * np.concatenate([first & 63, rest & 15 | first >> 6 << 4], axis=1)
    minima = _field(blocks, 2, "<f2") * np.concatenate([second & 63, rest >> 4 | second >> 6 << 4], axis=1)
    return scales.repeat(32, axis=1) * _bit_fields(blocks[:, 16:], 32, 4) - minima.repeat(32, axis=1)


def _decode_q6_k(blocks: Array) -> Array:
    codes = _bit_fields(blocks[:, :128], 64, 4) | _bit_fields(blocks[:, 128:192], 32, 2) << 4
    scales = _field(blocks, 208, "<f2") * blocks[:, 192:208].view(np.int8)
    return scales.repeat(16, axis=1) * (codes - np.float32(32))


def _reciprocal(scales: Array) -> Array:
    return np.nan_to_num(1 / scales, posinf=0, neginf=0)


def _encode_q8_0(values: Array) -> Array:
    scales = np.abs(values).max(axis=1, keepdims=True) / 127
    scaled = values * _reciprocal(scales)
    halves_away_from_zero = np.trunc(scaled + np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), scaled))
    return _joined(scales.astype("<f2"), halves_away_from_zero.astype(np.int8))


def _encode_q4_0(values: Array) -> Array:
    """The element that is farthest from zero gets the code for -8, since there is none for +8."""
    scales = np.take_along_axis(values, np.abs(values).argmax(axis=1, keepdims=True), axis=1) / -8
    codes = np.minimum(values * _reciprocal(scales) + np.float32(8.5), 15)
    return _joined(scales.astype("<f2"), _packed_nibbles(codes))


def _encode_grouped(values: Array, bits: int, lowest_code: int) -> Array:
    """The codes span each group's range, which is widened to hold zero exactly."""
    low, high = values.min(axis=1, keepdims=True, initial=0), values.max(axis=1, keepdims=True, initial=0)
    steps = (1 << bits) - 1
    scales = high / steps - low / steps
    zero_points = lowest_code - np.round(low * _reciprocal(scales))
    codes = np.clip(np.round(values * _reciprocal(scales)) + zero_points, lowest_code, lowest_code + steps)
    return grouped_blocks(bits, codes, scales, zero_points)


_GGUF_BLOCKS = {"q8_0": (32, 34), "q4_0": (32, 18), "q4_k": (256, 144), "q6_k": (256, 210)}
_DECODERS: dict[str, Callable[[Array], Array]] = {
    "q8_0": lambda blocks: _field(blocks, 0, "<f2") * blocks[:, 2:].view(np.int8),
    "q4_0": lambda blocks: _field(blocks, 0, "<f2") * (_bit_fields(blocks[:, 2:], 16, 4) - np.float32(8)),
    "q4_k": _decode_q4_k,
    "q6_k": _decode_q6_k,
    "int8": lambda blocks: _field(blocks, 0, "<f4") * (blocks[:, 6:].view(np.int8) - _field(blocks, 4, "<i2")),
    "int4": lambda blocks: _field(blocks, 0, "<f4") * (_bit_fields(blocks[:, 6:], 16, 4) - _field(blocks, 4, "<i2")),
}
_ENCODERS: dict[str, Callable[[Array], Array]] = {
    "q8_0": _encode_q8_0,
    "q4_0": _encode_q4_0,
    "int8": lambda values: _encode_grouped(values, 8, -128),
    "int4": lambda values: _encode_grouped(values, 4, 0),
}

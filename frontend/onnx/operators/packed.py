"""DequantizePacked, for GGUF's block formats. Each format is a function from `[blocks, bytes]` to its numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ....base.dtypes import DType, integer_type
from ....base.errors import FusileError
from ....ir.expr import product
from ...graph.creation import arange, constant
from ...graph.elementwise import ANY, astype, elementwise, where
from ...graph.indexing import take
from ...graph.primitives import require, require_sizes
from ...graph.value import TensorValue
from ...graph.views import concat, expand_dims, rebind, reshape
from ..node import Node, dtype_of, operator

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _float(block: TensorValue, start: int, dtype: DType = DType.float16) -> TensorValue:
    word = astype(0, integer_type(dtype.bits, signed=False))
    for byte in range(dtype.itemsize):
        word |= astype(block[:, start + byte, None], word.dtype) << 8 * byte
    return astype(elementwise(lambda bits: bits.bitcast(dtype), word, kinds=ANY), DType.float32)


def _runs(field: TensorValue, run: int) -> TensorValue:
    return reshape(field, [field.shape[0], field.shape[1] // run, 1, run])


def _joined(x: TensorValue) -> TensorValue:
    return reshape(x, [x.shape[0], x.shape[1] * x.shape[2] * x.shape[3]])


def _bits(field: TensorValue, width: int, run: int) -> TensorValue:
    """Numbers of `width` bits, as int8. Each `run` bytes give their lowest numbers, then their next, and so on."""
    shifts = expand_dims(arange(0, 8, width, dtype=DType.uint8), 1)
    return astype(_joined((_runs(field, run) >> shifts) & (2**width - 1)), DType.int8)


def _trits(field: TensorValue, count: int) -> TensorValue:
    """Each byte is a fraction of 256, and these are its first digits in base 3."""
    moved = _runs(field, int(field.shape[1])) * (3 ** np.arange(count, dtype=np.uint8))[:, None]
    return _joined((astype(moved, DType.int16) * 3) >> 8)


def _looked_up(table: object, codes: TensorValue) -> TensorValue:
    return take(constant(np.asarray(table, np.float32)), codes)


def _scaled(numbers: TensorValue, scales: TensorValue, offsets: TensorValue | None = None) -> TensorValue:
    """The block's numbers fall into as many equal parts as there are scales."""
    parts = reshape(astype(numbers, DType.float32), [*scales.shape, numbers.shape[1] // scales.shape[1]])
    values = parts * scales[..., None]
    return reshape(values if offsets is None else values + offsets[..., None], numbers.shape)


def _signed(field: TensorValue) -> TensorValue:
    return astype(field, DType.int8)


def _q5(b: TensorValue) -> TensorValue:
    return _bits(b[:, 4:], 4, 16) | _bits(b[:, :4], 1, 1) << 4


def _q2_k(b: TensorValue) -> TensorValue:
    scales, offsets = _scaled(b[:, :16] & 15, _float(b, 80)), _scaled(b[:, :16] >> 4, _float(b, 82))
    return _scaled(_bits(b[:, 16:80], 2, 32), scales, -offsets)


def _q3_k(b: TensorValue) -> TensorValue:
    scales = (_bits(b[:, 96:104], 4, 8) | _bits(b[:, 104:108], 2, 4) << 4) - 32
    return _scaled((_bits(b[:, 32:96], 2, 32) | _bits(b[:, :32], 1, 32) << 2) - 4, _scaled(scales, _float(b, 108)))


def _with_six_bit_scales(b: TensorValue, numbers: TensorValue) -> TensorValue:
    def unpacked(first: TensorValue, nibbles: TensorValue) -> TensorValue:
        return concat([first & 63, nibbles | (first >> 6) << 4], axis=1)

    scales, offsets = unpacked(b[:, 4:8], b[:, 12:16] & 15), unpacked(b[:, 8:12], b[:, 12:16] >> 4)
    return _scaled(numbers, _scaled(scales, _float(b, 0)), -_scaled(offsets, _float(b, 2)))


def _q6_k(b: TensorValue) -> TensorValue:
    numbers = (_bits(b[:, :128], 4, 64) | _bits(b[:, 128:192], 2, 32) << 4) - 32
    return _scaled(numbers, _scaled(_signed(b[:, 192:208]), _float(b, 208)))


def _iq4_xs(b: TensorValue) -> TensorValue:
    scales = (_bits(b[:, 4:8], 4, 1) | _bits(b[:, 2:4], 2, 1) << 4) - 32
    return _scaled(_looked_up(_NONLINEAR, _bits(b[:, 8:], 4, 16)), _scaled(scales, _float(b, 0)))


def _tq1_0(b: TensorValue) -> TensorValue:
    digits = concat([_trits(b[:, :32], 5), _trits(b[:, 32:48], 5), _trits(b[:, 48:52], 4)], axis=1)
    return _scaled(digits - 1, _float(b, 52))


def _mxfp4(b: TensorValue) -> TensorValue:
    halved_scales = _looked_up(np.exp2(np.arange(256) - 128.0), b[:, :1])
    return _scaled(_looked_up(_DOUBLED_E2M1, _bits(b[:, 1:], 4, 16)), halved_scales)


def _nvfp4(b: TensorValue) -> TensorValue:
    exponent, mantissa = np.divmod(np.arange(256) % 128, 8)
    e4m3 = (mantissa + 8 * (exponent > 0)) * np.exp2(np.maximum(exponent, 1) - 10.0)
    halved_scales = where(b[:, :4] == 127, 0, _looked_up(e4m3 / 2, b[:, :4]))  # That code would be NaN.
    return _scaled(_looked_up(_DOUBLED_E2M1, _bits(b[:, 4:], 4, 8)), halved_scales)


# A block's numbers and bytes, and how to decode it.
_FORMATS: dict[str, tuple[int, int, Callable[[TensorValue], TensorValue]]] = {
    "gguf:q1_0": (128, 18, lambda b: _scaled(2 * _bits(b[:, 2:], 1, 1) - 1, _float(b, 0))),
    "gguf:q2_0": (64, 18, lambda b: _scaled(_bits(b[:, 2:], 2, 1) - 1, _float(b, 0))),
    "gguf:q4_0": (32, 18, lambda b: _scaled(_bits(b[:, 2:], 4, 16) - 8, _float(b, 0))),
    "gguf:q4_1": (32, 20, lambda b: _scaled(_bits(b[:, 4:], 4, 16), _float(b, 0), _float(b, 2))),
    "gguf:q5_0": (32, 22, lambda b: _scaled(_q5(b[:, 2:]) - 16, _float(b, 0))),
    "gguf:q5_1": (32, 24, lambda b: _scaled(_q5(b[:, 4:]), _float(b, 0), _float(b, 2))),
    "gguf:q8_0": (32, 34, lambda b: _scaled(_signed(b[:, 2:]), _float(b, 0))),
    "gguf:q8_1": (32, 36, lambda b: _scaled(_signed(b[:, 4:]), _float(b, 0))),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b: _with_six_bit_scales(b, _bits(b[:, 16:], 4, 32))),
    "gguf:q5_k": (
        256,
        176,
        lambda b: _with_six_bit_scales(b, _bits(b[:, 48:], 4, 32) | _bits(b[:, 16:48], 1, 32) << 4),
    ),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b: _scaled(_signed(b[:, 4:260]), _float(b, 0, DType.float32))),
    "gguf:iq4_nl": (32, 18, lambda b: _scaled(_looked_up(_NONLINEAR, _bits(b[:, 2:], 4, 16)), _float(b, 0))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b: _scaled(_bits(b[:, :64], 2, 32) - 1, _float(b, 64))),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@operator("DequantizePacked")
def dequantize_packed(node: Node) -> TensorValue:
    name, shape, dtype = node.get("format"), node.get("shape"), dtype_of(node.get("output_dtype", 1))
    if name not in _FORMATS:
        raise FusileError(f"the format {name!r} is not supported; the formats are {', '.join(_FORMATS)}")
    numbers, size, decode = _FORMATS[name]
    require_sizes(shape)
    if not shape or shape[-1] % numbers or not dtype.is_float:
        raise FusileError(f"{name} decodes to floats in rows of a multiple of {numbers}, not to {dtype}{shape}")
    blocks = product(shape) // numbers
    require(node[0].size, "==", blocks * size, f"the shape {shape} takes {blocks * size} bytes, not {{}}", node[0].size)
    return astype(reshape(decode(reshape(rebind(node[0], [blocks * size]), [blocks, size])), shape), dtype)
